## What the CPU's filter does with the candidates that its scan lets through.
<%namespace name="distance" file="distance.mako"/>
<%namespace name="quickselect" file="partition.mako"/>

<%def name="settling(p)">\
<%
    from codegen.selection import stays_sorted
    w, chains = p.width, range(8)
    screened = p.shape.d >= 192
%>\
${distance.accumulate(p.shape)}

${quickselect.partition("global")}

// What is the same for all queries.
typedef struct {
    const global float *points;
    const global Summary *summaries;
    float scale, error;  // `error` covers every point
    int shift;
} Corpus;

// One query's search.
typedef struct {
    const global float *x;
    global long *best, *waiting;  // keys by distance, and candidates by score
    Summary summary;
    float threshold;  // points that are farther than this may have been discarded
    int measured;  // the work so far, in points
} Query;

% if screened:
// Whether the formula may give at most `threshold`. Summing in vector order is several
// times faster, and like the formula it is within (D + 3) EPSILON of the true sum.
static inline bool may_be_within(const global float *x, const global float *y, float threshold)
{
    const float ceiling = (threshold + 2 * D * FLT_MIN) * (1.0f + (3 * D + 64) * EPSILON);
    float16 s0 = 0.0f, s1 = 0.0f;
    for (int j = 0; j + 32 <= D;) {
        for (const int end = min(j + 192, D / 32 * 32); j < end; j += 32) {
            const float16 t0 = vload16(0, x + j) - vload16(0, y + j);
            const float16 t1 = vload16(1, x + j) - vload16(1, y + j);
            s0 = fma(t0, t0, s0);
            s1 = fma(t1, t1, s1);
        }
        const float8 s = (s0 + s1).lo + (s0 + s1).hi;
        if (dot(s.lo + s.hi, 1.0f) > ceiling)
            return false;
    }
    return true;
}

% endif
// Gives the formula some candidates, eight at a time, since each sum is a serial chain.
__attribute__((noinline))
static void measure(const Corpus *corpus, Query *query, global long *candidates, int count)
{
    const global float *x = query->x;
    query->measured += count;
% if screened:
    int kept = 0;
    for (int i = 0; i < count; i++) {
        const long row = (int)candidates[i];
        candidates[kept] = row;
        kept += may_be_within(x, corpus->points + row * D, query->threshold);
    }
    count = kept;
% endif
    for (int i = 0; i < count; i += 8) {
% for c in chains:
        const global float *y${c} = corpus->points + (long)(int)candidates[min(i + ${c}, count - 1)] * D;
% endfor
        float ${", ".join(f"s{c} = 0.0f" for c in chains)};
        for (int j = 0; j < D; j++) {
% for c in chains:
            s${c} = accumulate(s${c}, x[j], y${c}[j]);
% endfor
        }
        const float s[] = {${", ".join(f"s{c}" for c in chains)}};
        for (int c = 0; c < min(8, count - i); c++) {
            const long key = neighbour(s[c], candidates[i + c]);
            if (key < worst(query->best))
                insert(query->best, key);
        }
    }
}

// Lowers the threshold to the distance of the best `rank` points so far.
static inline int tighten(const Corpus *corpus, Query *query, int rank)
{
% if stays_sorted(p.shape.k):
    const long key = query->best[rank - 1];
% else:
    const long key = worst(query->best);  // a heap knows no other rank
% endif
    if (key != NO_NEIGHBOUR)
        query->threshold = min(query->threshold, as_float(distance_bits(key)));
    const float errors = corpus->error + query->summary.error;
    return limit_for(radius_for(query->threshold, corpus->scale, errors), query->summary.norm,
                     corpus->shift);
}

// Measures the `rank` most promising candidates, and drops those that the new threshold
// rules out. The others wait for a tighter one, unless more than `room` are left.
__attribute__((noinline))
static void settle(const Corpus *corpus, Query *query, int rank, int room, int *count, int *limit)
{
    global long *waiting = query->waiting;
    const int taken = min(rank, *count);
    partition(waiting, *count, taken);
    measure(corpus, query, waiting, taken);
    *limit = tighten(corpus, query, rank);

    int kept = 0;
    for (int i = taken; i < *count; i++) {
        const long candidate = waiting[kept] = waiting[i];
        kept += candidate >> 32 <= *limit;
    }
    *count = kept;
    if (kept <= room)
        return;

    // A point's own error is smaller than the one that covers all.
    const float radius = radius_for(query->threshold, corpus->scale, query->summary.error);
    kept = 0;
    for (int i = 0; i < *count; i++) {
        const long candidate = waiting[kept] = waiting[i];
        const float own = (radius + corpus->summaries[(int)candidate].error) * (1.0f + 8 * EPSILON);
        kept += candidate >> 32 <= limit_for(own, query->summary.norm, corpus->shift);
    }
    measure(corpus, query, waiting, kept);
    *limit = tighten(corpus, query, rank);
    *count = 0;
}

// How many of a query's K nearest can be among a random `share` of the points, but for
// about one query in ten thousand.
static inline int likely_rank(float share)
{
% if stays_sorted(p.shape.k):
    const float mean = K * share;
    return min(K, (int)(mean + 3.5f * sqrt(mean * (1.0f - share))) + 3);
% else:
    return K;
% endif
}\
</%def>
