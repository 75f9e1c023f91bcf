<%namespace name="codes" file="/common/codes.mako"/>
<%namespace name="dots" file="/common/dots.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="gpu" file="/gpu/gpu.mako"/>
<%namespace name="product" file="/gpu/product.mako"/>
// filter-gpu: a matrix product of 8-bit codes, with ${p.shape.in_words}.
//
// A word holds four dimensions, so a row takes a quarter of the loads that floats would.
% if p.dot.instruction == "dp4a":
// One instruction, dp4a, multiplies all four.
% endif
// The codes only rule points out. The rest are marked, and the kernel `merge` lets the
// formula decide among them.
//
// A work-group takes ${p.query_panel} queries by ${p.point_panel} points, and a work-item 8 by 8 of them in registers.

${codes.constants(p, words="(SLABS * DEPTH)")}

${product.constants(p, "(D + 3) / 4")}

${codes.encoder(p)}

${codes.bound(p)}

${topk.keys()}

${product.staging("int")}

${dots.multiply_add(p.dot)}

// Adds four dimensions to the scores of a query and 8 points.
static inline uint8 add_line(uint8 s, int x, int8 y)
{
% for i in range(8):
    s.s${i} = add_products(s.s${i}, x, y.s${i});
% endfor
    return s;
}

${product.survivors("int", "uint")}

// A work-group takes one panel of the points from `begin` and one of queries. No point's
// codes are off by more than `error`. A query has `pitch` bits of marks.
${gpu.group_kernel()}
void mark(${takes}const global int4 *restrict point_codes, const global int4 *restrict query_codes,
          const global Summary *restrict summaries, float scale, float error, int shift,
          int begin, int q, const global long *restrict keys,
          global uchar *restrict marks, int pitch)
{
<%product:mark p="${p}" word="int" sums="uint" points="point_codes" queries="query_codes">\
        const Summary summary = summaries[query];
        const float radius = radius_for(${gives}worst, scale, summary.error + error);
        limits[i] = fits(summary, shift) ? limit_for(radius, summary.norm, shift) : INT_MAX;
</%product:mark>
}
