<%namespace name="scanning" file="/cpu/filter_scan.mako"/>
<% dot = p.dot %>
// filter: a lower bound discards nearly every point, with ${p.shape.in_words}.
// The bound comes from ${dot.bits}-bit codes of the coordinates, multiplied with ${dot.instruction}.
//
// The scan is brute force on the codes, with a query in each lane. Points whose score is
// within the query's limit wait in a list. Whenever the share of points seen has grown
// enough, the most promising of them tighten the limit. The formula sees those left.
% if p.components:
//
// Here the scan is on a PCA prefix, the `lead`: codes of the strongest principal components and of
// the residual's norm. Only the pairs that pass its bound are scored on their whole codes.
% endif
//
// The points come shuffled, so the first ones are a sample, from which the final k-th
// distance can be guessed early. The guess is checked at the end: if the k nearest that
// were found lie within it, nothing that was discarded could have been among them.

${scanning.functions(p)}

// Each work-item takes blocks of queries from `first` to `last` until none is left, so that
// it needs only one share of `scratch`. `rows` says which point has each place.
// A query that is on course to measure more points than `budget` is left to brute force.
${scanning.opening(p)}

    for (int base; (base = first + atomic_inc(blocks_taken) * per_block) < last;) {
        const int size = min(per_block, last - base);
        int active = 0;
        for (int i = 0; i < QUERIES; i++)
            limit[i] = INT_MIN;
        for (int i = 0; i < size; i++) {
${scanning.start(p)}\
            if (fits(summaries[id], shift)) {
                limit[i] = prune(${gives}&corpus, &block[i], 0);
                active++;
            }
        }

        // Stages end at ..., ${"n / 8, n / 4" if p.components else "n / 32, n / 8"}, n / 2 and n. The first has 16 to 64 points.
        // Queries that come with the best so far as their threshold need only one.
        int halvings = guess || fillers[base] == NO_NEIGHBOUR ? max(26 - (int)clz(n), 0) | 1 : 0;
        for (int begin = 0, end; begin < n && active > 0; begin = end) {
            const int stage_end = min(((n >> max(halvings, 0)) / ROWS + 1) * ROWS, n);
            end = min(begin + CHUNK, stage_end);
${scanning.chunk(p)}
            if (end < stage_end && !crowded)
                continue;

            halvings -= end == stage_end ? ${1 if p.components else 2} : 0;
            const bool early = guess && end < n;
            const int rank = early ? likely_rank(${gives}(float)end / n) : K;
            const float allowed = 1024 + 32.0f * K + budget * sqrt((float)end / n);
            for (int i = 0; i < size; i++) {
                if (limit[i] == INT_MIN || (end < stage_end && block[i].count <= K + BACKLOG))
                    continue;
                limit[i] = measure_best(${gives}&corpus, &block[i], rank, end < n ? BACKLOG / 2 : 0, early);
                if (block[i].measured > allowed && end < n) {
                    limit[i] = INT_MIN;
                    active--;
                }
            }
        }

        for (int i = 0; i < size; i++) {
            const long id = base + i;
            outcomes[id] = conclude(${gives}&block[i], guess, limit[i] == INT_MIN, fillers[id], keys + id * K);
        }
    }
}
