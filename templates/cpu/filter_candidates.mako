## What the CPU's filter does with the candidates that its scan lets through.
<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="measuring" file="/cpu/measuring.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="lanes" file="/common/lanes.mako"/>
<%namespace name="select" file="/cpu/select.mako"/>

<%def name="functions(p)">\
<%
    step = 65536 if p.dot.sum_bits == 16 else 1  # between scores
%>\
${lanes.mask(p.dot.width)}

${select.selection(p.dot.width)}

${topk.allowed()}

// The data that all queries share.
typedef struct {
    ${capture(stored.parameters).replace(",", ";\n   ")};
    const global float *centre;
    const global int *rows;  // of each place
    const global uchar *allowed;
    float scale, error;  // `error` covers every point
    int shift;
} Corpus;

// One query's search. Its list holds `found` neighbours, in no order, and then candidates up to
// `count`. A candidate is a key with a score in its upper half and a place in its lower.
typedef struct {
    const global float *x;
    global long *list;
    int found, count;
    Summary summary;
    float threshold;  // points that are farther than this may have been discarded
    long measured;  // the work so far, in points
} Query;

${measuring.functions(p)}

// Keeps the candidates from `first` on that the threshold allows, and returns its limit.
static inline int prune(${takes}const Corpus *corpus, Query *query, int first)
{
    const float radius = radius_for(${gives}query->threshold, corpus->scale, corpus->error + query->summary.error);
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

// Drops the candidates that `allowed` excludes, before they can affect the threshold.
static inline void drop_excluded(const Corpus *corpus, Query *query)
{
    int kept = query->found;
    for (int i = kept; i < query->count; i++) {
        const long candidate = query->list[kept] = query->list[i];
        kept += is_allowed(corpus->allowed, corpus->rows[(int)candidate]);
    }
    query->count = kept;
}

// Guesses the distance of the rank-th candidate from its score alone, which reads no point.
static inline void estimate(${takes}const Corpus *corpus, Query *query, int rank)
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
    const float squared = 2.0f * max(select_rank(candidates, count, rank, ${step})${f" / {step}" * (step > 1)} - zero, 0L);
    const float distance = (sqrt(squared) + 1.25f + 0.5f * query->summary.clamped) / corpus->scale;
    query->threshold = min(query->threshold, distance * distance);
}

// Lowers the threshold to the distance of the rank-th nearest, and returns the new limit. It
// measures the most promising candidates, in growing batches, until at most `room` are left.
__attribute__((noinline))
static int measure_best(${takes}const Corpus *corpus, Query *query, int rank, int room, bool guess)
{
    if (corpus->allowed)
        drop_excluded(corpus, query);
    if (guess) {
        estimate(${gives}corpus, query, rank);
        const int limit = prune(${gives}corpus, query, query->found);
        if (query->count - query->found <= room)
            return limit;
    }
    for (long batch = (rank + 7) / 8 * 8;; batch = 4 * batch + 16) {
        global long *candidates = query->list + query->found;
        int taken = query->count - query->found;
        if (taken > batch)
            taken = to_front(candidates, taken, select_rank(candidates, taken, batch, ${step}));
        const int rest = query->found + taken;
        measure(${gives}corpus, query, taken);
        if (query->found >= K) {
            query->threshold = min(query->threshold, as_float(keep_nearest(query->list, query->found, K)));
            query->found = K;
        }
        if (query->found >= rank && rank < K)
            query->threshold = min(query->threshold, as_float(select_rank(query->list, query->found, rank, 1)));
        const int limit = prune(${gives}corpus, query, rest);
        if (query->count - query->found <= room)
            return limit;
    }
}

enum { FOUND, GUESSED_TOO_LOW, GAVE_UP };  // what became of a query

// Writes a query's keys, and returns its outcome. The result is exact if K keys lie within the
// guessed threshold, since no discarded point could then be among them, or if nothing was guessed.
static inline char conclude(${takes}const Query *query, bool guess, bool gave_up, long sentinel,
                            global long *keys)
{
    bool within = query->found == K;
    for (int slot = 0; slot < K; slot++) {
        keys[slot] = slot < query->found ? query->list[slot] : sentinel;
        within &= distance_bits(keys[slot]) <= as_int(query->threshold);
    }
    within |= query->threshold == threshold_of(sentinel);
    return gave_up ? GAVE_UP : within || !guess ? FOUND : GUESSED_TOO_LOW;
}

// An upper estimate of how many of a query's K nearest are in a random `share` of the points. It is
// too low for about one query in a thousand.
static inline int likely_rank(${takes}float share)
{
    const float mean = K * share;
    return min(K, (int)(mean + 3.0f * sqrt(mean * (1.0f - share))) + 2);
}\
</%def>
