## Codes for the filters: how they are made, and the bound that they give.
<%namespace name="sizes" file="/common/sizes.mako"/>
<%namespace name="lanes" file="/common/lanes.mako"/>
<%! from codegen.dots import lead_of %>

<%def name="constants(p, words=None)">\
${sizes.define(p)}
#define FEATURES ${p.components or "D"}  // numbers of a vector that are coded
% if p.components:
#define LEAD ${lead_of(p.components)}  // the first features, which hold the strongest directions
#define WORDS ${p.words}  // of a vector's codes, ${p.dot.per_word} to a word, and one more for the lead's test
% else:
#define WORDS ${words or f"((FEATURES + 3) / 4{f' * {4 // p.dot.per_word}' * (p.dot.bits > 8)})"}  // of a vector's codes, ${p.dot.per_word} to a word
% endif
#define REACH ${p.dot.reach}  // codes lie in -REACH..REACH
#define OFFSET ${p.dot.offset}  // is added to a query's codes
#define HALF_RANGE ${2 ** (p.dot.sum_bits - 1)}L  // scores are exact from -HALF_RANGE to below HALF_RANGE
#define EPSILON 0x1p-24f

## A GPU faults on a misaligned vector, and only vload is sure to be split by every compiler.
% if p.dot.width > 1:
${lanes.loose("float4", "float8", f"float{p.width}", *[f"char{p.width}", f"int{p.dot.width}"] * bool(p.sketched_from))}
% endif

// How a vector became codes.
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

// A pair's score is floor(|cy|^2 / 2) - cx.cy - shift, computed in integers, which is
//     floor((|cx - cy|^2 - |cx|^2) / 2) - shift  >=  -|cx|^2 / 2 - 1 - shift.
// If that lowest score is in range, the query fits. A sum that wraps round was then too
// high, so it may pass by mistake, but no score within the limit is ever missed.
static inline bool fits(Summary query, int shift)
{
    return query.error < INFINITY && query.norm < UINT_MAX
        && query.norm / 2 + 2L + shift < HALF_RANGE;
}

// The highest score of a point within `radius`. INT_MAX lets every point pass.
static inline int limit_for(float radius, uint norm, int shift)
{
% if p.dot.bits == 32:
    // Float sums are exact below 2^24. Within the radius |cy| <= |cx| + radius, and the
    // partial sums of a score stay below 1.5 (|cx| + radius)^2.
    if (!(radius + sqrt((float)norm) < 3300.0f))
        return INT_MAX;
% else:
    if (!(radius < 0x1p20f))
        return INT_MAX;
% endif
    const long limit = ((long)(radius * radius) + 1 - norm >> 1) - shift;
    return limit < HALF_RANGE - 1 ? limit${" * 65536" if p.dot.sum_bits == 16 else ""} : INT_MAX;
}\
</%def>

<%def name="projection(p)">\
<%
    w = p.width
    rows, vectors = range(p.encoded_together), range(2)
%>\
#define BLOCK 128  // dimensions summed at a time, which keeps rounding small
#define FLOOR 32.0f

// The features of z = (x - centre) scale: Pz, for a basis P of norm at most 1, and then
// the residual sqrt(|z|^2 - |Pz|^2), which is |Mz| for M^2 = I - P'P. As z -> (Pz, Mz)
// keeps distances and | |a| - |b| | <= |a - b|, the features only shorten them.
//
// Rounding moves each sum by at most gamma |z|, so Pz by drift = sqrt(FEATURES) gamma |z|,
// and the residual's square by less than doubt = 3 drift |z|. A root then moves by at most
// doubt / root. Adding FLOOR^2 under it keeps that small, and shortens differences once
// more. The total is returned in `errors`.
__attribute__((noinline))
static void project(${takes}const global float **x, const global float *centre, float scale,
                    const global float${w} *basis, float (*features)[FEATURES], float *errors)
{
    float z[TOGETHER][BLOCK], squares[TOGETHER] = {0};
    for (int r = 0; r < TOGETHER; r++)
        for (int f = 0; f < FEATURES; f++)
            features[r][f] = 0.0f;

    for (int begin = 0; begin < D; begin += BLOCK) {
        const int size = min(BLOCK, D - begin);
        for (int r = 0; r < TOGETHER; r++) {
            float8 s = 0.0f;
            int j = 0;
            for (; j + 8 <= size; j += 8) {
                const float8 v = (GLOBAL(float8, x[r] + begin + j) - GLOBAL(float8, centre + begin + j)) * scale;
                PRIVATE(float8, z[r] + j) = v;
                s = fma(v, v, s);
            }
            for (; j < size; j++) {
                z[r][j] = (x[r][begin + j] - centre[begin + j]) * scale;
                s.x = fma(z[r][j], z[r][j], s.x);
            }
            squares[r] += dot(s.lo + s.hi, 1.0f);
        }
        for (int f = 0; f < FEATURES; f += ${2 * w}) {
            const global float${w} *column = basis + ((long)f * D + begin * ${2 * w}) / ${w};
% for r in rows:
            float${w} s${r}_0 = 0.0f, s${r}_1 = 0.0f;
% endfor
            for (int j = 0; j < size; j++, column += 2) {
% for r in rows:
                s${r}_0 = fma((float${w})z[${r}][j], column[0], s${r}_0);
                s${r}_1 = fma((float${w})z[${r}][j], column[1], s${r}_1);
% endfor
            }
% for r in rows:
  % for v in vectors:
            PRIVATE(float${w}, features[${r}] + f + ${v * w}) += s${r}_${v};
  % endfor
% endfor
        }
    }

    const float gamma = (BLOCK + D / BLOCK + 8) * EPSILON;
    for (int r = 0; r < TOGETHER; r++) {
        float4 kept = 0.0f;
        for (int f = 0; f < FEATURES / 4; f++)
            kept = fma(vload4(f, features[r]), vload4(f, features[r]), kept);
        const float length = sqrt(squares[r]) + FLOOR;
        const float drift = sqrt((float)FEATURES) * gamma * length, doubt = 3.0f * drift * length;
        const float residual = sqrt(max(squares[r] - dot(kept, 1.0f), 0.0f) + FLOOR * FLOOR);
        errors[r] = drift + doubt / residual;
        features[r][FEATURES - 1] = residual - centre[D];  // the basis leaves this place free
    }
}\
</%def>

<%def name="encoder(p)">\
<%
    dot = p.dot
    stored = {8: "char4", 16: "short4", 32: "float4"}[dot.bits]
    per_four = 4 // dot.per_word
    source = "const global float *x, const global float *centre, float scale"
    source = "const float *features, float drift" if p.components else source
%>\
#define TOGETHER ${p.encoded_together}  // vectors that a work-item encodes
#define AHEAD ${"TOGETHER" if p.components else "max(2, 256 / (D + 16))"}  // vectors by which fetching runs ahead

% if p.components:
${projection(p)}
% elif dot.bits > 8:
// After its D values, `centre` has integers: how many columns are coded, and which.
// Leaving out the narrow ones only shortens distances, and the scan with them.
#define CODED(centre) as_int((centre)[D])

// Features f to f + 3 of a vector, padded with zeros.
static inline float4 four_features(${takes}const global float *x, const global float *centre,
                                   float scale, int f)
{
    const global int *columns = (const global int *)centre + D + 1 + f;
    const int left = CODED(centre) - f;
#define FEATURE(i) (i < left ? x[columns[i]] - centre[columns[i]] : 0.0f)
    return scale * (float4)(FEATURE(0), FEATURE(1), FEATURE(2), FEATURE(3));
}
% else:
// Features f to f + 3 of a vector, padded with zeros.
static inline float4 four_features(${takes}const global float *x, const global float *centre,
                                   float scale, int f)
{
    if (D % 4 && f + 4 > D)
        return scale * (float4)(x[f] - centre[f], D % 4 > 1 ? x[f + 1] - centre[f + 1] : 0.0f,
                                D % 4 > 2 ? x[f + 2] - centre[f + 2] : 0.0f, 0.0f);
  % if dot.width > 1:
    return scale * (GLOBAL(float4, x + f) - GLOBAL(float4, centre + f));
  % else:
    return scale * (vload4(0, x + f) - vload4(0, centre + f));
  % endif
}
% endif

// The word with which a point's scores begin, from the squared length and the sum of its codes.
// The queries' OFFSET adds -OFFSET times that sum to a score.
static inline int first_word(long norm, int4 total, int shift)
{
    const long start = norm / 2 + (long)OFFSET * (total.x + total.y + total.z + total.w) - shift;
    return ${"as_int((float)start)" if dot.bits == 32 else "(ushort)start" if dot.sum_bits == 16 else "(uint)start"};
}

// Writes a vector's words, `group` apart. The first is the start of its scores, which only
// points use; its codes follow. A point's codes are negated, so that products can be added.
% if p.components:
// A point's last word is the start of its lead's scores. A query's is how much higher than its
// limit the lead's limit is: half of what the other codes add to its norm, rounded up.
% endif
static inline Summary write_codes(${takes}${source},
                                  int shift, bool is_query, global int *words, int group)
{
    float4 changed = 0.0f, clamped = 0.0f;
    long4 squares = 0;
    int4 total = 0;
% if p.components:
    long lead_norm = 0;
    int4 lead_total = 0;
% endif
    for (int f = 0; f < FEATURES; f += 4) {
        const float4 exact = ${"vload4(0, features + f)" if p.components else f"four_features({gives}x, centre, scale, f)"};
        float4 u = exact > -REACH ? exact : -REACH;
        u = u < REACH ? u : REACH;
        clamped = fma(exact - u, exact - u, clamped);
        const int4 c = convert_int4(u + (REACH + 0.5f)) - REACH;
        changed = fma(u - convert_float4(c), u - convert_float4(c), changed);
        squares += convert_long4(c * c);
        total += c;
% if p.components:
        if (f + 4 == LEAD)
            lead_norm = squares.x + squares.y + squares.z + squares.w, lead_total = total;
% endif

        const ${stored} stored = convert_${stored}(is_query ? c + OFFSET : -c);
% if per_four == 1:
        words[(f / 4 + 1L) * group] = as_int(stored);
% else:
  % for i in range(per_four):
        words[(f / ${dot.per_word} + ${i + 1}L) * group] = as_int${per_four}(stored).s${i};
  % endfor
% endif
    }

    // Computing a feature rounded it twice, and summing `changed` rounded too.
    float error = sqrt(dot(changed, 1.0f)) * (1.0f + (FEATURES + 32) * EPSILON)
                + sqrt((float)FEATURES) * (4 * REACH * EPSILON)${" + drift" if p.components else ""};
    const long norm = squares.x + squares.y + squares.z + squares.w;
    words[0] = first_word(norm, total, shift);
% if p.components:
    words[WORDS * group] = is_query ? (norm - lead_norm + 1) / 2 : first_word(lead_norm, lead_total, shift);
    if (!(error < sqrt((float)FEATURES))) {  // an outlier gets scores that pass any limit
        error = INFINITY;
        for (int w = 1; w < WORDS; w++)
            words[w * group] = 0;
        words[0] = words[WORDS * group] = first_word(-2 * HALF_RANGE, 0, 0);
    }
% endif
    return (Summary){error, sqrt(dot(clamped, 1.0f)), min(norm, (long)UINT_MAX)};
}

// Codes the vectors that `rows` lists, interleaved in groups of `group`.
kernel void encode(${takes}const global float *vectors, const global int *rows, int first, int last,
                   int group, int are_queries, const global float *centre, float scale, int shift,
                   const global float *basis, global int *codes, global Summary *summaries)
{
    const long begin = first + get_global_id(0) * TOGETHER;
    if (begin >= last)
        return;
    const global float *x[TOGETHER];
    for (int r = 0; r < TOGETHER; r++)
        x[r] = vectors + (long)rows[min(begin + r, last - 1L)] * D;
% if p.components:
    float features[TOGETHER][FEATURES], errors[TOGETHER];
    project(${gives}x, centre, scale, (const global float${p.width} *)basis, features, errors);
% endif

    for (int r = 0; r < TOGETHER && begin + r < last; r++) {
        const int place = begin + r;
        fetch(vectors + (long)rows[min(place + AHEAD, last - 1)] * D, min(4 * D, 1024));
        global int *words = codes + (long)(place / group) * group * (WORDS + 1) + place % group;
        summaries[are_queries ? rows[place] : place] =
            write_codes(${gives}${"features[r], errors[r]" if p.components else "x[r], centre, scale"}, shift, are_queries, words, group);
    }
}\
</%def>
