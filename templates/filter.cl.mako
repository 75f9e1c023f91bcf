<%namespace name="codes" file="codes.mako"/>
<%namespace name="dots" file="dots.mako"/>
<%namespace name="candidates" file="filter_settle.mako"/>
<%namespace name="sketch" file="sketch.mako"/>
<%namespace name="topk" file="topk.mako"/>
<%namespace name="lanes" file="lanes.mako"/>
<%
    dot = p.dot
    w, vectors, rows = dot.width, range(p.vectors), range(p.rows)
    sums = f"float{w}" if dot.bits == 32 else f"uint{w}"
    source = f"{p.components - 1} principal components and the residual norm" if p.components else "the coordinates"
%>
// filter: a lower bound discards nearly every point, with d = ${p.shape.d} and k = ${p.shape.k}.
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
#define PANEL ${p.panel}  // queries in a tile
#define ROWS ${p.rows}  // points in a tile
#define QUERIES ${p.queries_per_item}  // that a work-item takes at a time, at most
#define CHUNK ${p.chunk}  // points that stay in cache while all panels pass over them
#define BACKLOG ${p.backlog}  // candidates that may wait after a chunk
#define CAPACITY ((long)K + BACKLOG + CHUNK)  // of a query's list

enum { FOUND, GUESSED_TOO_LOW, GAVE_UP };  // what became of a query

${codes.encoder(p)}

${codes.bound(p)}

${topk.keys()}

% if p.sketched:
${sketch.sketches(p)}
% endif

${candidates.settling(p)}

${lanes.mask(w)}

${dots.multiply_add(dot)}

${dots.least_score(dot, p.rows)}

// One panel over the points at the places begin..end-1. A query with the limit INT_MIN
// takes no part. Says whether some list has grown past its backlog.
__attribute__((noinline${dots.attribute(dot)}))
static bool scan(const global int *tile, const global int *rows, int begin, int end,
                 const global int${w} *panel, const int${w} *limit, Query *queries)
{
    int longest = 0;
    for (int place = begin; place < end; place += ROWS) {
% for r in rows:
        ${sums} ${", ".join(f"s{r}_{v} = as_{sums[:-len(str(w))]}(tile[{r}])" for v in vectors)};
% endfor
        #pragma unroll${"" if p.words <= 8 else " 2"}
        for (int i = 1; i <= ${-(-p.features // dot.per_word)}; i++) {
% for v in vectors:
            const int${w} x${v} = panel[i * VECTORS + ${v}];
% endfor
% for r in rows:
  % for v in vectors:
            s${r}_${v} = add_products(s${r}_${v}, x${v}, tile[i * ROWS + ${r}]);
  % endfor
% endfor
        }
        tile += (WORDS + 1) * ROWS;

        int${w} beyond = -1;
% for v in vectors:
        beyond &= least_score(${", ".join(f"s{r}_{v}" for r in rows)}) > limit[${v}];
% endfor
        if (lane_mask(beyond) == ${hex(2**w - 1)})
            continue;

        const int${w} scores[] = {
% for r in rows:
            ${", ".join(f"score(s{r}_{v})" for v in vectors)},
% endfor
        };
        #pragma unroll
        for (int first = 0; first < ROWS * VECTORS; first += ${64 // w}) {
            ulong hits = 0;
            #pragma unroll
            for (int v = first; v < min(first + ${64 // w}, ROWS * VECTORS); v++)
                hits |= (ulong)lane_mask(scores[v] <= limit[v % VECTORS]) << (v - first) * ${w};
            for (; hits; hits &= hits - 1) {
                const uint i = first * ${w} + first_lane(hits), lane = i % PANEL, at = place + i / PANEL;
                if (at < end && ((const int *)limit)[lane] != INT_MIN) {
                    Query *query = &queries[lane];
                    query->list[query->count++] = upsample(((const int *)scores)[i], (uint)rows[at]);
                    longest = max(longest, query->count);
                }
            }
        }
    }
    return longest > K + BACKLOG;
}

// Each work-item takes blocks of queries from `first` to `last` until none is left, so that
// it needs only one share of `scratch`. `order` and `rows` say which vector has each place.
// A query that is on course to measure more points than `budget` is left to brute force.
kernel void search(const global float *points, const global int *point_codes,
                   const global int *rows, int n, const global char *sketches,
                   const global float *centre, float scale, float error, int shift,
                   const global float *queries, const global int *query_codes,
                   const global int *order, const global Summary *summaries, int first, int last,
                   int per_block, int guess, int budget, volatile global int *blocks_taken,
                   global long *scratch, global long *keys, global char *outcomes)
{
    const Corpus corpus = {points, centre, sketches, scale, error, shift};
    scratch += get_global_id(0) * min(per_block, last - first) * CAPACITY;
    Query block[QUERIES];
    int limit[QUERIES] __attribute__((aligned(64)));

    for (int base; (base = first + atomic_inc(blocks_taken) * per_block) < last;) {
        const int size = min(per_block, last - base);
        int active = 0;
        for (int i = 0; i < QUERIES; i++)
            limit[i] = INT_MIN;
        for (int i = 0; i < size; i++) {
            const long id = order[base + i];
            block[i] = (Query){queries + id * D, scratch + i * CAPACITY, 0, 0, summaries[id], INFINITY, 0};
            if (fits(summaries[id], shift)) {
                limit[i] = INT_MAX;
                active++;
            }
        }

        // Stages end at ..., n / 32, n / 8, n / 2 and n. The first has 16 to 64 points.
        int halvings = max(26 - (int)clz(n), 0) | 1;
        for (int begin = 0, end; begin < n && active > 0; begin = end) {
            const int stage_end = min(((n >> max(halvings, 0)) / ROWS + 1) * ROWS, n);
            end = min(begin + CHUNK, stage_end);
            bool crowded = false;
            for (int i = 0; i < size; i += PANEL)
                crowded |= scan(point_codes + (long)begin * (WORDS + 1), rows, begin, end,
                                (const global int${w} *)(query_codes + (long)(base + i) * (WORDS + 1)),
                                (const int${w} *)(limit + i), block + i);
            if (end < stage_end && !crowded)
                continue;

            halvings -= end == stage_end ? 2 : 0;
            const bool early = guess && end < n;
            const int rank = early ? likely_rank((float)end / n) : K;
            const float allowed = 1024 + 32.0f * K + budget * sqrt((float)end / n);
            for (int i = 0; i < size; i++) {
                if (limit[i] == INT_MIN || (end < stage_end && block[i].count <= K + BACKLOG))
                    continue;
                limit[i] = settle(&corpus, &block[i], rank, end < n ? BACKLOG / 2 : 0, early);
                if (block[i].measured > allowed && end < n) {
                    limit[i] = INT_MIN;
                    active--;
                }
            }
        }

        for (int i = 0; i < size; i++) {
            const long id = order[base + i];
            bool within = block[i].found == K;
            for (int slot = 0; slot < block[i].found; slot++) {
                const long key = keys[id * K + slot] = block[i].list[slot];
                within &= distance_bits(key) <= as_int(block[i].threshold);
            }
            outcomes[id] = limit[i] == INT_MIN ? GAVE_UP : within ? FOUND : GUESSED_TOO_LOW;
        }
    }
}
