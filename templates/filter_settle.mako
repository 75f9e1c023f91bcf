## What the CPU's filter does with the candidates that its scan lets through.
<%namespace name="distance" file="distance.mako"/>
<%namespace name="quickselect" file="partition.mako"/>

<%def name="settling(p)">\
<%
    d, w = p.shape.d, 8
    at = "at" if d % 4 else "j"

    def weave(one, other, run, first):
        """In each group of four lanes, `run` from one vector and `run` from the other, in turn."""
        picks = [g + first + i + side + r for g in range(0, w, 4) for i in range(0, 2, run) for side in (0, w) for r in range(run)]
        return f"(float{w})({', '.join(f'{other if i >= w else one}.s{i % w}' for i in picks)})"
    unit = " / 65536" if p.dot.sum_bits == 16 else ""
%>\
${distance.accumulate(p.shape, w)}

${quickselect.partition("global")}

// What is the same for all queries.
typedef struct {
    const global float *points, *centre;
    const global int *rows;  // of each place
    const global char *sketches;
    float scale, error;  // `error` covers every point
    int shift;
} Corpus;

// One query's search. Its list holds `found` neighbours, in no order, and then candidates,
// each a score above a place, up to `count`.
typedef struct {
    const global float *x;
    global long *list;
    int found, count;
    Summary summary;
    float threshold;  // points that are farther than this may have been discarded
    long measured;  // the work so far, in points
} Query;

// The high half of the rank-th smallest key. The smaller ones end up before it.
static inline int select_rank(global long *keys, int size, int rank)
{
    partition(keys, size, rank);
    int highest = INT_MIN;
    for (int i = 0; i < rank; i++)
        highest = max(highest, (int)(keys[i] >> 32));
    return highest;
}

% if p.sketched:
// Keeps the candidates that their sketches do not rule out, and counts them.
__attribute__((noinline))
static int screen(const Corpus *corpus, const Query *query, global long *candidates, int count)
{
    const float radius = radius_for(query->threshold, 1.0f, 0.0f);
    const global Sketch *sketches = (const global Sketch *)corpus->sketches;
    int kept = 0;
    for (int i = -4; i < count; i++) {
        if (i + 4 < count)
            fetch(sketches + (int)candidates[i + 4], sizeof(Sketch));
        if (i >= 0) {
            const long candidate = candidates[kept] = candidates[i];
            kept += may_be_within(query->x, corpus->centre, sketches + (int)candidate, radius);
        }
    }
    return kept;
}

% endif
// The formula for ${w} candidates, one to a lane. Their coordinates are read four at a time
// and transposed.
static inline float${w} distances(const global float *x, const global float **y)
{
    float${w} s = 0.0f;
% if d >= 4:
    for (int j = 0; j < D; j += 4) {
  % if d % 4:
        const int at = min(j, D - 4);  // the last four overlap those before
  % endif
  % for i in range(4):
        const float${w} r${i} = (float${w})(${", ".join(f"GLOBAL(float4, y[{c + i}] + {at})" for c in range(0, w, 4))});
  % endfor
        const float${w} a = ${weave("r0", "r1", 1, 0)}, b = ${weave("r2", "r3", 1, 0)};
        const float${w} c = ${weave("r0", "r1", 1, 2)}, e = ${weave("r2", "r3", 1, 2)};
  % for i, (one, other) in enumerate(["ab", "ab", "ce", "ce"]):
    % if d % 4 and i < -d % 4:
        if (at == j)
    ${"    " * 2}\
    % else:
${"    " * 2}\
    % endif
s = accumulate${w}(s, (float${w})x[${at} + ${i}], ${weave(one, other, 2, i % 2 * 2)});
  % endfor
    }
% else:
    for (int j = 0; j < D; j++)
        s = accumulate${w}(s, (float${w})x[j], (float${w})(${", ".join(f"y[{c}][j]" for c in range(w))}));
% endif
    return s;
}

// Gives the formula the first `count` candidates. Those within the threshold become
// neighbours, in place.
__attribute__((noinline))
static void measure(const Corpus *corpus, Query *query, int count)
{
    global long *candidates = query->list + query->found;
    for (int i = 0; i < count; i++)
        candidates[i] = corpus->rows[(int)candidates[i]];
    query->measured += count;
% if p.sketched:
    count = screen(corpus, query, candidates, count);
    query->measured += 3L * count;
% endif
    for (int i = 0, fetched = 0; i < count; i += ${w}) {
        for (; fetched < min(i + ${2 * w}, count); fetched++)
            fetch(corpus->points + (long)(int)candidates[fetched] * D, min(4 * D, 512));
        const global float *y[${w}];
        for (int c = 0; c < ${w}; c++)
            y[c] = corpus->points + (long)(int)candidates[min(i + c, count - 1)] * D;
        const float${w} s = distances(query->x, y);
        for (int c = 0; c < min(${w}, count - i); c++) {
            const float distance = ((const float *)&s)[c];
            query->list[query->found] = neighbour(distance, candidates[i + c]);
            query->found += distance <= query->threshold;
        }
    }
}

// Keeps the candidates from `first` on that the threshold allows, and returns its limit.
static inline int prune(const Corpus *corpus, Query *query, int first)
{
    const float radius = radius_for(query->threshold, corpus->scale, corpus->error + query->summary.error);
    const int limit = limit_for(radius, query->summary.norm, corpus->shift);
    global long *list = query->list;
    int kept = query->found;
    for (int i = first; i < query->count; i++) {
        const long candidate = list[kept] = list[i];
        kept += candidate >> 32 <= limit;
    }
    query->count = kept;
    return limit;
}

% if not p.components:
// Guesses the distance of the rank-th candidate from its score alone, which reads no point.
static inline void estimate(const Corpus *corpus, Query *query, int rank)
{
    global long *candidates = query->list + query->found;
    const int count = query->count - query->found;
    const long zero = -(long)(query->summary.norm / 2) - 1 - corpus->shift;  // the query's own score
  % if p.dot.sum_bits == 16:
    for (int i = 0; i < count; i++)
        rank += (candidates[i] >> 48) < zero;  // wrapped round
  % endif
    if (rank > count)
        return;
    const float squared = 2.0f * max(select_rank(candidates, count, rank)${unit} - zero, 0L);
    const float distance = (sqrt(squared) + 1.5f + query->summary.clamped) / corpus->scale;
    query->threshold = min(query->threshold, distance * distance);
}

% endif
// Lowers the threshold to the distance of the rank-th nearest, and returns the new limit.
// The most promising candidates are measured, in growing batches, until `room` holds the rest.
__attribute__((noinline))
static int settle(const Corpus *corpus, Query *query, int rank, int room, bool guess)
{
% if not p.components:
    if (guess) {
        estimate(corpus, query, rank);
        const int limit = prune(corpus, query, query->found);
        if (query->count - query->found <= room)
            return limit;
    }
% endif
    for (long batch = ${"2 * rank + 4" if p.components else "(rank + 7) / 8 * 8"};; batch = 4 * batch + 16) {
        const int waiting = query->count - query->found, taken = min(batch, (long)waiting);
        const int rest = query->found + taken;
        partition(query->list + query->found, waiting, taken);
        measure(corpus, query, taken);
        if (query->found > K) {
            partition(query->list, query->found, K);
            query->found = K;
        }
        if (query->found >= rank)
            query->threshold = min(query->threshold, as_float(select_rank(query->list, query->found, rank)));
        const int limit = prune(corpus, query, rest);
        if (query->count - query->found <= room)
            return limit;
    }
}

// How many of a query's K nearest can be among a random `share` of the points, but for
// about one query in ten thousand.
static inline int likely_rank(float share)
{
    const float mean = K * share;
    return min(K, (int)(mean + 3.5f * sqrt(mean * (1.0f - share))) + 3);
}\
</%def>
