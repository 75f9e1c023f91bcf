## The filter's scan, which finds the candidates within each query's limit.
<%namespace name="codes" file="/common/codes.mako"/>
<%namespace name="dots" file="/common/dots.mako"/>
<%namespace name="candidates" file="/cpu/filter_settle.mako"/>
<%namespace name="sketch" file="/cpu/sketch.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%! from codegen.families.filter import CHUNK_BYTES, CHUNK_POINTS %>

## The sums s{row}_{vector} of a tile. `word` reads a row's word, and `start` is the one to begin with.
<%def name="multiply(p, word, start, features, is_looped)">\
<%
    dot, vectors, rows = p.dot, range(p.vectors), range(p.rows)
    kind = "float" if dot.bits == 32 else "uint"
%>\
% for r in rows:
        ${kind}${dot.width} ${", ".join(f"s{r}_{v} = as_{kind}({word(r, start)})" for v in vectors)};
% endfor
        #pragma unroll${" 2" if is_looped else ""}
        for (int i = 1; i <= (${features} + ${dot.per_word - 1}) / ${dot.per_word}; i++) {
% for v in vectors:
            const int${dot.width} x${v} = panel[i * VECTORS + ${v}];
% endfor
% for r in rows:
  % for v in vectors:
            s${r}_${v} = add_products(s${r}_${v}, x${v}, ${word(r, "i")});
  % endfor
% endfor
        }\
</%def>

<%def name="functions(p)">\
<%
    dot = p.dot
    w, vectors, rows = dot.width, range(p.vectors), range(p.rows)
    sums = f"float{w}" if dot.bits == 32 else f"uint{w}"
    is_looped = p.shape.general or p.words > 8
%>\
${codes.constants(p)}

#define VECTORS ${p.vectors}  // vectors of queries in a tile
#define PANEL ${p.query_panel}  // queries in a tile
#define ROWS ${p.rows}  // points in a tile
#define QUERIES ${p.queries_per_item}  // that a work-item takes at a time, at most
% if p.shape.general and not p.components:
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

% if p.may_sketch:
${sketch.sketches(p)}
% endif

${candidates.settling(p)}

${dots.multiply_add(dot)}

${dots.least_score(dot, p.rows)}

// A vector of queries against a tile of points, in which some query has a candidate.
typedef struct {
    ${sums} sums[ROWS];
    int place, query;  // the first of each
    uint lanes;  // those with candidates
} Hit;

% if p.components:
// Lists the places from begin to end-1 whose leads lie within the radius of some query of the
// panel, and counts them. Leaving features out only shortens a distance. A panel's queries are
// alike, so most points go no further.
__attribute__((noinline${dots.attribute(dot)}))
static int pick(${takes}const global int *tile, int begin, int end, const global int${w} *panel,
                const int${w} *limit, int *places)
{
% for v in vectors:
    const int${w} limit${v} = add_sat(limit[${v}], panel[WORDS * VECTORS + ${v}]${" << 16" * (dot.sum_bits == 16)});
% endfor
    int count = 0;
    for (int place = begin; place < end; place += ROWS, tile += (WORDS + 1) * ROWS) {
${multiply(p, lambda r, i: f"tile[{i} * ROWS + {r}]", "WORDS", "LEAD", True)}
% for r in rows:
        places[count] = place + ${r};
        count += lane_mask(${" | ".join(f"(score(s{r}_{v}) <= limit{v})" for v in vectors)}) != 0;
% endfor
    }
    while (count > 0 && places[count - 1] >= end)
        count--;
    for (int r = 0; r < ROWS; r++)
        places[count + r] = begin;  // to fill the last tile
    return count;
}

// One panel over the points at the first `end` of `places`. Returns the end of its hits.
% else:
// One panel over the points at the places begin..end-1. Returns the end of its hits.
% endif
// A hit is only written down, since sorting it out here would cost several wrong guesses of
// the branch predictor. A vector without candidates is overwritten by the next.
__attribute__((noinline${dots.attribute(dot)}))
% if p.components:
static Hit *scan(${takes}const global int *codes, const int *places, int end, const global int${w} *panel,
                 const int${w} *limit, Hit *hit)
{
    for (int place = 0; place < end; place += ROWS) {
  % for r in rows:
        const global int *y${r} = codes + (ulong)places[place + ${r}] / ROWS * ROWS * WORDS + places[place + ${r}];
  % endfor
${multiply(p, lambda r, i: f"y{r}[{i} * ROWS]", "0", "FEATURES", True)}
% else:
static Hit *scan(${takes}const global int *tile, int begin, int end, const global int${w} *panel,
                 const int${w} *limit, int features, Hit *hit)
{
    for (int place = begin; place < end; place += ROWS, tile += (WORDS + 1) * ROWS) {
${multiply(p, lambda r, i: f"tile[{i} * ROWS + {r}]", "0", "features" if is_looped else "FEATURES", is_looped)}
% endif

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
static bool collect(${takes}const Hit *hit, const Hit *last, ${"const int *places, " * (p.components > 0)}int end, const int *limit, Query *queries)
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
                list[count] = upsample(scores[r * ${w} + lane], (uint)${"places[place + r]" if p.components else "(place + r)"});
                count += scores[r * ${w} + lane] <= own;
            }
            longest = max(longest, query->count = count);
        }
    }
    return longest > K + BACKLOG;
}\
</%def>

## The kernel `search`, up to its loop over blocks of queries.
<%def name="opening(p)">\
kernel void search(${takes}const global float *points, const global int *point_codes,
                   const global int *rows, int n, const global char *sketches,
                   const global float *centre, float scale, float error, int shift,
                   const global float *queries, const global int *query_codes,
                   const global char *query_sketches, const global int *order,
                   const global Summary *summaries, int first, int last,
                   int per_block, int guess, int budget, volatile global int *blocks_taken,
                   global long *scratch, const global uchar *allowed, const global long *fillers,
                   global long *keys, global char *outcomes)
{
    const Corpus corpus = {points, centre, rows, sketches, allowed, scale, error, shift};
    scratch += get_global_id(0) * min(per_block, last - first) * CAPACITY;
    Hit hits[TILES * VECTORS];
    Query block[QUERIES];
    int limit[QUERIES] __attribute__((aligned(64)));\
</%def>

## Starts the i-th query of a block.
<%def name="start(p)">\
            const long id = order[base + i];
            block[i] = (Query){queries + id * D, scratch + i * CAPACITY, 0, 0, summaries[id], threshold_of(fillers[id]), 0};
% if p.may_sketch:
            block[i].sketch = SKETCH(query_sketches, id);
% endif
</%def>

## Takes a block of queries over the places begin..end-1, and says if a list is `crowded`.
<%def name="chunk(p)">\
<% w = p.dot.width %>\
            bool crowded = false;
            for (int i = 0; i < size; i += PANEL) {
                const global int *panel = query_codes + (long)(base + i) * (WORDS + 1);
                const global int *tile = point_codes + (long)begin * (WORDS + 1);
% if p.components:
                int places[(TILES + 1) * ROWS];
                const int count = pick(${gives}tile, begin, end, (const global int${w} *)panel, (int${w} *)(limit + i), places);
                const Hit *last_hit = scan(${gives}point_codes, places, count, (const global int${w} *)panel,
                                           (int${w} *)(limit + i), hits);
                crowded |= collect(${gives}hits, last_hit, places, count, limit + i, block + i);
% else:
                const Hit *last_hit = scan(${gives}tile, begin, end, (const global int${w} *)panel, (int${w} *)(limit + i),
                                           ${"CODED(centre)" if p.dot.bits > 8 else "FEATURES"}, hits);
                crowded |= collect(${gives}hits, last_hit, end, limit + i, block + i);
% endif
            }\
</%def>
