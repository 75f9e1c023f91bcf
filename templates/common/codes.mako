## Codes, which are quantised vectors: how the filters make them, and the bound that they give.
<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="sizes" file="/common/sizes.mako"/>
<%namespace name="lanes" file="/common/lanes.mako"/>

<%def name="constants(p, words=None)">\
${sizes.define(p)}
#define WORDS ${words or f"((D + 3) / 4{f' * {4 // p.dot.per_word}' * (p.dot.bits > 8)})"}  // of a vector's codes, ${p.dot.per_word} to a word
#define REACH ${p.dot.reach}  // codes lie in -REACH..REACH
#define OFFSET ${p.dot.offset}  // is added to a query's codes
#define EPSILON 0x1p-24f

## A GPU faults on a misaligned vector, and only vload is sure to be split by every compiler.
% if p.dot.width > 1:
${lanes.loose("float4", "float8", f"float{p.width}")}
% endif

${stored.reader(4, 8, p.width) if p.dot.width > 1 else stored.reader(4, is_loose=False)}

// The errors and the norm of one vector's quantisation.
typedef struct {
    float error;  // at least the length of what rounding changed; infinite if that is too much
    float clamped;  // about the length of what clamping changed
    uint norm;  // the codes' squared length, saturated
} Summary;

${lanes.fetch()}\
</%def>

<%def name="bound(p)">\
// The bound. Let u be a vector's features, clamped to -REACH..REACH, and c its codes. Both
// steps to u only shorten distances, so for a query x and a point y
//     |cx - cy| <= scale |x - y| + error(x) + error(y).
// The formula's value s is at least |x - y|^2 (1 - (D + 3) EPSILON), less what underflows.
// So s <= threshold gives |cx - cy| <= radius, where `errors` covers both vectors:
static inline float radius_for(${takes}float threshold, float scale, float errors)
{
    const float distance = sqrt((threshold + D * FLT_MIN) / (1.0f - (D + 3) * EPSILON));
    return (scale * distance + errors) * (1.0f + 32 * EPSILON);  // for this function's rounding
}

${limits(p.dot)}\
</%def>

## `name` is a suffix for the functions, in a program with two kinds of codes.
<%def name="limits(dot, name='')">\
#define HALF_RANGE${name.upper()} ${2 ** (dot.sum_bits - 1)}L  // scores are exact from minus this to below it

// A pair's score is floor(|cy|^2 / 2) - cx.cy - shift, computed in integers, which is
//     floor((|cx - cy|^2 - |cx|^2) / 2) - shift  >=  -|cx|^2 / 2 - 1 - shift.
// If that lowest score is in range, the query fits. A sum that wraps round was then too
// high, so it may pass by mistake, but no score within the limit is ever missed.
static inline bool fits${name}(Summary query, int shift)
{
    return query.error < INFINITY && query.norm < UINT_MAX
        && query.norm / 2 + 2L + shift < HALF_RANGE${name.upper()};
}

// The highest score of a point within `radius`. INT_MAX lets every point pass.
static inline int limit_for${name}(float radius, uint norm, int shift)
{
% if dot.bits == 32:
    // Float sums are exact below 2^24. Within the radius |cy| <= |cx| + radius, and the
    // partial sums of a score stay below 1.5 (|cx| + radius)^2.
    if (!(radius + sqrt((float)norm) < 3300.0f))
        return INT_MAX;
% else:
    if (!(radius < 0x1p20f))
        return INT_MAX;
% endif
    const long limit = (((long)(radius * radius) + 1 - norm) >> 1) - shift;
    return limit < HALF_RANGE${name.upper()} - 1 ? limit${" * 65536" if dot.sum_bits == 16 else ""} : INT_MAX;
}\
</%def>

## The body of a function that quantises `count` features, `w` at a time. `exact` is the C
## expression for the features from f on. The function has the parameters shift, is_query, words and
## group, and the body leaves a Summary in `summary`. `place` is the index of the features' word. By
## default, words lie `group` apart.
<%def name="coding(dot, w, count, exact, place=None)">\
<%
    code = {8: "char", 16: "short", 32: "float"}[dot.bits]
    per_step = w // dot.per_word
    wide = "uint" if dot.bits == 8 else "long"
%>\
    float${w} changed = 0.0f, clamped = 0.0f;
    ${wide}${w} squares = 0;
    int${w} total = 0;
% if not place:
    global int *word = words + group;
% endif
    for (int f = 0; f < ${count}; f += ${w}) {
        const float${w} exact = ${exact};
        float${w} u = exact > -REACH ? exact : -REACH;
        u = u < REACH ? u : REACH;
        clamped = fma(exact - u, exact - u, clamped);
        const int${w} c = convert_int${w}(u + (REACH + 0.5f)) - REACH;
        changed = fma(u - convert_float${w}(c), u - convert_float${w}(c), changed);
        squares += convert_${wide}${w}(c * c);
        total += c;

        const ${code}${w} codes = convert_${code}${w}(is_query ? c + OFFSET : -c);
% if place:
        words[${place}] = as_int(codes);
% elif per_step == 1:
        *word = as_int(codes), word += group;
% else:
  % for i in range(per_step):
    % if i and dot.bits == 8:
        if (f + ${4 * i} < ${count})
    \
    % endif
        *word = as_int${per_step}(codes).s${i}, word += group;
  % endfor
% endif
    }

    Summary summary = {0.0f, 0.0f, 0};
    long norm = 0, sum = 0;
    #pragma unroll
    for (int lane = 0; lane < ${w}; lane++) {
        summary.error += ((float *)&changed)[lane];
        summary.clamped += ((float *)&clamped)[lane];
        norm += ((${wide} *)&squares)[lane], sum += ((int *)&total)[lane];
    }
    // Computing a feature rounded it twice, and summing `changed` rounded too.
    summary.error = sqrt(summary.error) * (1.0f + (${count} + 32) * EPSILON)
                  + sqrt((float)${count}) * (4 * REACH * EPSILON);
    summary.clamped = sqrt(summary.clamped);
    summary.norm = min(norm, (long)UINT_MAX);

    // The queries' OFFSET adds -OFFSET times the sum of a point's codes to its scores.
    const long start = norm / 2 + OFFSET * sum - shift;
    words[0] = ${"as_int((float)start)" if dot.bits == 32 else "(ushort)start" if dot.sum_bits == 16 else "(uint)start"};\
</%def>

## With `in_fragments`, the program's `fragment_word` says where each word of codes goes.
<%def name="encoder(p, in_fragments=False)">\
<%
    dot, is_loose = p.dot, p.dot.width > 1
    w = p.width if dot.bits == 8 else 4
%>\
#define TOGETHER ${p.encoded_together}  // vectors that a work-item encodes
#define AHEAD max(2, 256 / (D + 16))  // how many vectors ahead it prefetches

// Features f to f + ${w - 1} of a vector, padded with zeros.
__attribute__((always_inline))
static inline float${w} features_of(${takes}${stored.kind()}x, const global float *centre, float scale, int f)
{
    if (f + ${w} <= ${stored.columns()})
        return scale * (${stored.values(w, "x", "f", is_loose)} - ${f"GLOBAL(float{w}, centre + f)" if is_loose else "vload4(0, centre + f)"});
#define FEATURE(i) (f + i < D ? ${stored.value("x", "f + i")} - centre[f + i] : 0.0f)
    return scale * (float${w})(${", ".join(f"FEATURE({i})" for i in range(w))});
}

// Writes a vector's words${"" if in_fragments else ", `group` apart"}. The first is the start of its scores, which only
// points use; its codes follow. A point's codes are negated, so that products can be added.
static inline Summary write_codes(${takes}${stored.kind()}x, const global float *centre, float scale,
                                  int shift, bool is_query, global int *words, int group${", int lane" * in_fragments})
{
${coding(dot, w, "D", f"features_of({gives}x, centre, scale, f)", in_fragments and "fragment_word(lane, f / 4, group, is_query) - lane")}
    return summary;
}

// Codes the vectors that `rows` lists, interleaved in groups of `group`.
kernel void encode(${takes}${stored.parameters("vectors", or_floats=True)},
                   const global int *rows, int first, int last, int group, int are_queries,
                   const global float *centre, float scale, int shift,
                   global int *codes, global Summary *summaries)
{
    const long begin = first + get_global_id(0) * TOGETHER;
    for (long place = begin; place < min(begin + TOGETHER, (long)last); place++) {
        ${stored.kind()}later = ${stored.row("rows[min(place + AHEAD, last - 1L)]", "vectors", are_floats="are_floats")};
        ${stored.fetch("later", 2048)};
        ${stored.kind()}x = ${stored.row("rows[place]", "vectors", are_floats="are_floats")};
        const int lane = (int)place % group;
        global int *words = codes + (place - lane) * (WORDS + 1) + lane;
        summaries[are_queries ? rows[place] : place] =
            write_codes(${gives}x, centre, scale, shift, are_queries, words, group${", lane" * in_fragments});
    }
}\
</%def>
