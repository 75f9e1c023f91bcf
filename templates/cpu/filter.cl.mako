<%namespace name="codes" file="/common/codes.mako"/>
<%namespace name="dots" file="/common/dots.mako"/>
<%namespace name="candidates" file="/cpu/filter_settle.mako"/>
<%namespace name="sketch" file="/cpu/sketch.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="lanes" file="/common/lanes.mako"/>
<%! from codegen.families.filter import CHUNK_BYTES, CHUNK_POINTS %>
<%
    dot = p.dot
    w, vectors, rows = dot.width, range(p.vectors), range(p.rows)
    sums = f"float{w}" if dot.bits == 32 else f"uint{w}"
    first_stage = 7 if p.components else 4
    source = f"{p.components - 1} principal components and the residual norm" if p.components else "the coordinates"
%>
// filter: a lower bound discards nearly every point, with ${p.shape.in_words}.
// The bound comes from ${dot.bits}-bit codes of ${source}, multiplied with ${dot.instruction}.
//
// The scan is brute force on the codes, with a query in each lane. Points whose score is
// within the query's limit wait in a list. Whenever the share of points seen has grown
// enough, the most promising of them tighten the limit. The formula sees those left.
//
// The points come shuffled, so the first ones are a sample, from which the final k-th
// distance can be guessed early. The guess is checked at the end: if the k nearest that
// were found lie within it, nothing that was discarded could have been among them.

${codes.constants(p)}

#define VECTORS ${p.vectors}  // vectors of queries in a tile
#define PANEL ${p.query_panel}  // queries in a tile
#define ROWS ${p.rows}  // points in a tile
#define QUERIES ${p.queries_per_item}  // that a work-item takes at a time, at most
% if p.shape.general:
#define CHUNK ((clamp(${CHUNK_BYTES // 4} / WORDS, ${CHUNK_POINTS[0]}, ${CHUNK_POINTS[1]}) + ROWS - 1) / ROWS * ROWS)  // points that stay in cache
#define TILES ${-(-CHUNK_POINTS[1] // p.rows)}  // in a chunk, at most
% else:
#define CHUNK ${p.chunk}  // points that stay in cache while all panels pass over them
#define TILES (CHUNK / ROWS)
% endif
#define BACKLOG (1000 + 4 * K)  // candidates that may wait after a chunk
#define CAPACITY ((long)K + BACKLOG + CHUNK)  // of a query's list

${codes.encoder(p)}

${codes.bound(p)}

${topk.keys()}

% if p.sketched_from and (p.shape.general or p.sketched):
${sketch.sketches(p)}
% endif

${candidates.settling(p)}

${lanes.mask(w)}

${dots.multiply_add(dot)}

${dots.least_score(dot, p.rows)}

// A vector of queries against a tile of points, in which some query has a candidate.
typedef struct {
    ${sums} sums[ROWS];
    int place, query;  // the first of each
    uint lanes;  // those with candidates
} Hit;

// One panel over the points at the places begin..end-1. Returns the end of its hits.
// A hit is only written down, since sorting it out here would cost several wrong guesses of
// the branch predictor. A vector without candidates is overwritten by the next.
__attribute__((noinline${dots.attribute(dot)}))
static Hit *scan(${takes}const global int *tile, int begin, int end, const global int${w} *panel,
                 const int${w} *limit, Hit *hit)
{
    for (int place = begin; place < end; place += ROWS, tile += (WORDS + 1) * ROWS) {
% for r in rows:
        ${sums} ${", ".join(f"s{r}_{v} = as_{sums[:-len(str(w))]}(tile[{r}])" for v in vectors)};
% endfor
        #pragma unroll${" 2" if p.shape.general or p.words > 8 else ""}
        for (int i = 1; i <= (FEATURES + ${dot.per_word - 1}) / ${dot.per_word}; i++) {
% for v in vectors:
            const int${w} x${v} = panel[i * VECTORS + ${v}];
% endfor
% for r in rows:
  % for v in vectors:
            s${r}_${v} = add_products(s${r}_${v}, x${v}, tile[i * ROWS + ${r}]);
  % endfor
% endfor
        }

% for v in vectors:
        const uint lanes${v} = lane_mask(least_score(${", ".join(f"s{r}_{v}" for r in rows)}) <= limit[${v}]);
% endfor
        if (!(${" | ".join(f"lanes{v}" for v in vectors)}))
            continue;
% for v in vectors:
  % for r in rows:
        hit->sums[${r}] = s${r}_${v};
  % endfor
        hit->place = place, hit->query = ${v * w}, hit->lanes = lanes${v};
        hit += lanes${v} != 0;
% endfor
    }
    return hit;
}

// Adds the hits' candidates to their queries' lists, and says whether one is past its backlog.
// A query with the limit INT_MIN takes no part.
__attribute__((noinline))
static bool collect(${takes}const Hit *hit, const Hit *last, int end, const int *limit, Query *queries)
{
    int longest = 0;
    for (; hit < last; hit++) {
% if dot.sum_bits == 32:
        const int *scores = (const int *)hit->sums;
% else:
        const int${w} vectors[] = {${", ".join(f"score(hit->sums[{r}])" for r in rows)}};
        const int *scores = (const int *)vectors;
% endif
        const int place = hit->place;
        for (uint lanes = hit->lanes; lanes; lanes &= lanes - 1) {
            const int lane = first_lane(lanes), own = limit[hit->query + lane];
            Query *query = &queries[hit->query + lane];
            if (own == INT_MIN)
                continue;
            global long *list = query->list;
            int count = query->count;
            for (int r = 0; r < min(ROWS, end - place); r++) {
                list[count] = upsample(scores[r * ${w} + lane], (uint)(place + r));
                count += scores[r * ${w} + lane] <= own;
            }
            longest = max(longest, query->count = count);
        }
    }
    return longest > K + BACKLOG;
}

// Each work-item takes blocks of queries from `first` to `last` until none is left, so that
// it needs only one share of `scratch`. `order` and `rows` say which vector has each place.
// A query that is on course to measure more points than `budget` is left to brute force.
kernel void search(${takes}const global float *points, const global int *point_codes,
                   const global int *rows, int n, const global char *sketches,
                   const global float *centre, float scale, float error, int shift,
                   const global float *queries, const global int *query_codes,
                   const global int *order, const global Summary *summaries, int first, int last,
                   int per_block, int guess, int budget, volatile global int *blocks_taken,
                   global long *scratch, const global long *fillers, global long *keys,
                   global char *outcomes)
{
    const Corpus corpus = {points, centre, rows, sketches, scale, error, shift};
    scratch += get_global_id(0) * min(per_block, last - first) * CAPACITY;
    Hit hits[TILES * VECTORS];
    Query block[QUERIES];
    int limit[QUERIES] __attribute__((aligned(64)));

    for (int base; (base = first + atomic_inc(blocks_taken) * per_block) < last;) {
        const int size = min(per_block, last - base);
        int active = 0;
        for (int i = 0; i < QUERIES; i++)
            limit[i] = INT_MIN;
        for (int i = 0; i < size; i++) {
            const long id = order[base + i];
            block[i] = (Query){queries + id * D, scratch + i * CAPACITY, 0, 0, summaries[id], threshold_of(fillers[id]), 0};
            if (fits(summaries[id], shift)) {
                limit[i] = prune(${gives}&corpus, &block[i], 0);
                active++;
            }
        }

        // Stages end at ..., n / 32, n / 8, n / 2 and n. The first has ${2 ** first_stage} to ${2 ** (first_stage + 2)} points.
        // Queries that come with a threshold need only one.
        int halvings = fillers[order[base]] == NO_NEIGHBOUR ? max(${30 - first_stage} - (int)clz(n), 0) | 1 : 0;
        for (int begin = 0, end; begin < n && active > 0; begin = end) {
            const int stage_end = min(((n >> max(halvings, 0)) / ROWS + 1) * ROWS, n);
            end = min(begin + CHUNK, stage_end);
            bool crowded = false;
            for (int i = 0; i < size; i += PANEL) {
                const global int *panel = query_codes + (long)(base + i) * (WORDS + 1);
                const Hit *last_hit = scan(${gives}point_codes + (long)begin * (WORDS + 1), begin, end,
                                           (const global int${w} *)panel, (int${w} *)(limit + i), hits);
                crowded |= collect(${gives}hits, last_hit, end, limit + i, block + i);
            }
            if (end < stage_end && !crowded)
                continue;

            halvings -= end == stage_end ? 2 : 0;
            const bool early = guess && end < n;
            const int rank = early ? likely_rank(${gives}(float)end / n) : K;
            const float allowed = 1024 + 32.0f * K + budget * sqrt((float)end / n);
            for (int i = 0; i < size; i++) {
                if (limit[i] == INT_MIN || (end < stage_end && block[i].count <= K + BACKLOG))
                    continue;
                limit[i] = settle(${gives}&corpus, &block[i], rank, end < n ? BACKLOG / 2 : 0, early);
                if (block[i].measured > allowed && end < n) {
                    limit[i] = INT_MIN;
                    active--;
                }
            }
        }

        for (int i = 0; i < size; i++) {
            const long id = order[base + i];
            outcomes[id] = conclude(${gives}&block[i], guess, limit[i] == INT_MIN, fillers[id], keys + id * K);
        }
    }
}
