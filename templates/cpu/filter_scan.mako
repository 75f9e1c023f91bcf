## The filter's scan, which finds the candidates within each query's limit.
<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="codes" file="/common/codes.mako"/>
<%namespace name="dots" file="/common/dots.mako"/>
<%namespace name="candidates" file="/cpu/filter_candidates.mako"/>
<%namespace name="leads" file="/cpu/lead.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>

## The sums s{row}_{vector} of a tile. A point's words lie `apart`.
<%def name="multiply(p, apart, features, is_looped, name='')">\
<%
    dot, vectors, rows = p.dot, range(p.vectors), range(p.rows)
    kind = "float" if dot.bits == 32 else "uint"
%>\
% for r in rows:
        ${kind}${dot.width} ${", ".join(f"s{r}_{v} = as_{kind}(tile[{r}])" for v in vectors)};
% endfor
        #pragma unroll${" 2" if is_looped else ""}
        for (int i = 1; i <= (${features} + ${dot.per_word - 1}) / ${dot.per_word}; i++) {
% for v in vectors:
            const int${dot.width} x${v} = panel[i * VECTORS + ${v}];
% endfor
% for r in rows:
  % for v in vectors:
            s${r}_${v} = add_products${name}(s${r}_${v}, x${v}, tile[i * ${apart} + ${r}]);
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
#define INTERLEAVED ${p.point_panel}  // points whose codes are interleaved
#define QUERIES ${p.queries_per_item}  // that a work-item takes at a time, at most
% if p.shape.general:
#define CHUNK ((clamp(${p.chunk_bytes // 4} / WORDS, ${p.chunk_points[0]}, ${p.chunk_points[1]}) + ROWS - 1) / ROWS * ROWS)  // points that stay in cache
#define TILES ${-(-p.chunk_points[1] // p.rows)}  // in a chunk, at most
% else:
#define CHUNK ${p.chunk}  // points that stay in cache while all panels pass over them
#define TILES (CHUNK / ROWS)
% endif
#define BACKLOG (1000 + 4 * K)  // candidates that may wait after a chunk
#define CAPACITY ((long)K + BACKLOG + CHUNK)  // of a query's list

${codes.encoder(p)}

${codes.bound(p)}

${topk.keys()}

${candidates.functions(p)}

${dots.multiply_add(dot)}

% if p.components:
${leads.encoder(p)}

${leads.tests(p, multiply)}\
<% return STOP_RENDERING %>
% endif
${dots.least_score(dot, p.rows)}

// A vector of queries against a tile of points, in which some query has a candidate.
typedef struct {
    ${sums} sums[ROWS];
    int place, query;  // the first of each
    uint lanes;  // those with candidates
} Hit;

// Scans the places begin..end-1 for one panel of queries, and returns the end of its hits. A hit is
// only recorded, since handling it here would cost several mispredicted branches. A vector without
// candidates is overwritten by the next.
__attribute__((noinline${dots.attribute(dot)}))
static Hit *scan(${takes}const global int *codes, int begin, int end, const global int${w} *panel,
                 const int${w} *limit, Hit *hit)
{
    for (int place = begin; place < end; place += ROWS) {
        const global int *tile = codes + (ulong)place / INTERLEAVED * INTERLEAVED * WORDS + place;
${multiply(p, "INTERLEAVED", "D", is_looped)}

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
}\
</%def>

## The kernel `search`, up to its loop over blocks of queries.
<%def name="opening(p)">\
kernel void search(${takes}${stored.parameters()}, const global int *point_codes,
                   const global int *rows, int n, const global float *centre, float scale,
                   float error, int shift, const global float *queries,
                   const global int *query_codes, const global Summary *summaries,
% if p.components:
                   int lead, const global int *point_leads, float lead_scale, float lead_error,
                   int lead_shift, const global int *query_leads,
                   const global Summary *lead_summaries, global int${p.dot.width} *whole_rows,
% endif
                   int first, int last, int per_block, int guess, int budget,
                   volatile global int *blocks_taken, global long *scratch,
                   const global uchar *allowed, const global long *fillers, global long *keys,
                   global char *outcomes)
{
    const Corpus corpus = {${stored.arguments()}, centre, rows, allowed, scale, error, shift};
    scratch += get_global_id(0) * min(per_block, last - first) * CAPACITY;
% if p.components:
    whole_rows += get_global_id(0) * (QUERIES + CHUNK + 8) * ROW_VECTORS;
    ushort pairs[TILES * ROWS * PANEL + 4];
    int starts[QUERIES + TILES * ROWS], lead_limits[QUERIES] __attribute__((aligned(64)));
    bool has_new_thresholds = true;  // since those limits were found
% else:
    Hit hits[TILES * VECTORS];
% endif
    Query block[QUERIES];
    int limit[QUERIES] __attribute__((aligned(64)));\
</%def>

## Starts the i-th query of a block.
<%def name="start(p)">\
            const long id = base + i;
            block[i] = (Query){queries + id * D, scratch + i * CAPACITY, 0, 0, summaries[id], threshold_of(fillers[id]), 0};
</%def>

## Takes a block of queries over the places begin..end-1, and says if a list is `crowded`.
<%def name="chunk(p, is_radius=False)">\
<% w = p.dot.width %>\
% if p.components:
${leads.chunk(p, is_radius)}\
% else:
            bool crowded = false;
            for (int i = 0; i < size; i += PANEL) {
                const global int *panel = query_codes + (long)(base + i) * (WORDS + 1);
                const Hit *last_hit = scan(${gives}point_codes, begin, end, (const global int${w} *)panel, (int${w} *)(limit + i), hits);
                crowded |= collect(${gives}hits, last_hit, end, limit + i, block + i);
            }\
% endif
</%def>
