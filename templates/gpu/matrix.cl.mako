<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="sizes" file="/common/sizes.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="gpu" file="/gpu/gpu.mako"/>
<%namespace name="product" file="/gpu/product.mako"/>
// matrix: brute force for a GPU as a matrix product, with ${p.shape.in_words}.
//
// |x - y|^2 = |x|^2 + |y|^2 - 2 x.y takes one instruction a dimension, where the formula takes
// two. It rounds differently, so it only rules points out. The rest are marked, and the
// kernel `merge` lets the formula decide among them. No distance is ever stored.
//
// A work-group takes ${p.query_panel} queries by ${p.point_panel} points, and a work-item 8 by 8 of them in registers:
// four 128-bit loads from local memory feed 64 multiply-adds.

${sizes.define(p)}
${product.constants(p, "D")}

${topk.keys()}

// The bound. Let a and b be a query and a point less the centre, as rounded, and let
// N = |a|^2 + |b|^2, u = 2^-24, and g = 1.07 (D + 1) u, which bounds D + 1 roundings in a row
// for D up to a million. F is the formula's value. First suppose that nothing underflows.
//
// 1. Centring moves a - b by at most u (|a| + |b|), so the true squared distance is at least
//    |a - b|^2 - 4uN. The formula loses at most (D + 2) u of it, and |a - b|^2 <= 2N. So
//        F >= N - 2 a.b - (2D + 8) uN.
// 2. half_norm gives h(a) <= (1 - SLACK) (1 + g) |a|^2 / 2, and h(b) likewise.
// 3. The sum s starts at h(b) and takes away a.b. Its terms' sizes add up to at most N, so
//        s <= h(b) - a.b + gN.
// 4. Hence 2 (h(a) + s) <= N - 2 a.b - (SLACK - 3g) N <= F, as SLACK >= 3g + (2D + 9) u.
// 5. A point is dropped if s > fma(1/2, limit, -h(a)). Rounding is monotonic and s is a float,
//    so s exceeds the unrounded value too, and F > limit: the point is no neighbour.
//
// Underflow, gradual or flushed, adds at most e = 2^-126 to an operation's error. In centring
// that costs less than uN + e, for which step 4 has one u to spare. In the two norms, the sum,
// the formula and the threshold it costs less than 8 (D + 1) e, and FLOOR takes off more than that.
//
// Overflow can only raise F. Nothing else overflows while both norms are below 2^120, and a
// larger one becomes NaN, which fails the comparison in step 5: the point is marked.
//
// The slack grows with N, which is why rows are centred: N then reflects the data's spread, and
// not its distance from the origin. An outlier loosens only its own bounds.
#define SLACK ((6 * D + 16) * 0x1p-24f)
#define FLOOR ((D + 1) * 0x1p-123f)

static inline float half_norm(${takes}float norm)
{
    return norm < 0x1p120f ? fma(0.5f - 0.5f * SLACK, norm, -FLOOR) : NAN;
}

${gpu.row_at()}

${stored.reader()}

// Lays centred rows out as [panel][line][row in panel], padded with zeros. The first line
// holds their half norms.
kernel void arrange(${takes}${stored.parameters("rows", restrict=True, or_floats=True)}, int count, int stride,
                    const global float *restrict centre, global float *restrict panels)
{
    const int place = get_global_id(0), i = place % PANEL;
    if (place - i >= count)
        return;
    ${stored.kind()}row = ${stored.row("row_at(place, stride, count)", "rows", are_floats="are_floats")};
    global float *column = panels + (long)(place - i) * HEIGHT + i;

    float norm = 0.0f;
    for (int j = 0; j < SLABS * DEPTH; j++) {
        const float a = place < count && j < D ? ${stored.value("row", "j")} - centre[j] : 0.0f;
        column[(1 + j) * PANEL] = a;
        norm = fma(a, a, norm);
    }
    column[0] = half_norm(${gives}norm);
}

${product.staging("float")}

// Takes one dimension's share of the dot products of a query and 8 points from their sums.
static inline float8 add_line(float8 s, float x, float8 y)
{
    return fma((float8)-x, y, s);
}

${product.survivors("float", "float")}

// A work-group takes one panel of the points from `begin` and one of queries, so a few queries
// are enough to fill the device. A query has `pitch` bits of marks.
${gpu.group_kernel()}
void mark(${takes}const global float4 *restrict point_panels,
          const global float4 *restrict query_panels,
          int begin, int q, const global long *restrict keys,
          global uchar *restrict marks, int pitch)
{
<%product:mark p="${p}" word="float" sums="float" points="point_panels" queries="query_panels">\
        limits[i] = fma(0.5f, worst, -((const global float *)x)[i]);
</%product:mark>
}
