<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="codes" file="/common/codes.mako"/>
<%namespace name="dots" file="/common/dots.mako"/>
<%namespace name="candidates" file="/cpu/filter_candidates.mako"/>
<%namespace name="layout" file="/cpu/cells_layout.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%! from codegen.families.cells import MOST_CELLS, SHELLS %>
<%
    dot = p.dot
    w, vectors, rows = dot.width, range(p.vectors), range(p.rows)
%>
// cells: the filter on the cells that a query cannot rule out, with ${p.shape.in_words}.
//
// Each point belongs to its nearest centre, and a cell's points lie in the order of their
// distance to it. A work-item takes a block of queries through one cell after another, so a cell
// is read once for all that need it. Each lane holds a point, and a tile takes any ${p.rows} queries.
// The nearest cells come first, and give the tight limits that rule out most of the others.
//
// The bounds are on codes, where all is whole numbers. A point can be a neighbour only if its
// codes y lie within the query's `radius` of the query's codes x. A vector z's score s(z, c)
// for a centre c gives |z - c|^2 = 2 s(z, c) + |z|^2, or 1 more.
//
// Planes. Let y be in the cell of c, and let h be the centre nearest to x. The function
//     f(z) = |z - c|^2 - |z - h|^2
// is linear, with a slope of 2 |c - h|. As s(y, c) <= s(y, h), f(y) <= 1. And
// f(x) >= 2 (s(x, c) - s(x, h)) - 1. So |x - y| >= (s(x, c) - s(x, h) - 1) / |c - h|.
// `closeness` holds 1 / |c - h|, lowered by more than the product can be rounded up.
//
// Shells. |x - y| >= ||x - c| - |y - c||. Each of the two is known to within 1, on the same
// side, and to within 2^-13 of itself after all rounding.

${codes.constants(p)}

#define LANES ${w}
#define VECTORS ${p.vectors}  // vectors of points in a tile
#define TILE ${p.tile}  // points in a tile
#define ROWS ${p.rows}  // queries in a tile
#define QUERIES ${p.most_queries}  // that a work-item takes at a time, at most
#define CELLS ${MOST_CELLS}  // at most
#define SHELLS ${SHELLS}  // of a cell, with equally many points
#define BACKLOG (2 * K + 200)  // candidates that may wait after a tile
#define CAPACITY ((long)K + BACKLOG + TILE)  // of a query's list

${codes.encoder(p)}

${codes.bound(p)}

${topk.keys()}

${candidates.functions(p)}

${dots.multiply_add(dot)}

${layout.kernels(p)}

// A query, with the radius in which it still searches.
typedef struct {
    Query query;
    const global int *codes;
    int limit, home;
    float radius;  // negative once it has given up
    float visited;  // it has been to the cells whose bounds are at most this
} Seeker;

// One query's visit to a cell.
typedef struct {
    float bound, apart;  // the query's lower bound to the cell, and distance to its centre
    int seeker;
} Visit;

typedef struct {
    int guess;  // whether thresholds are guessed, which is checked at the end
    int budget;  // a query that has measured more points is left to brute force
    int is_bounded;  // whether scores are exact, and so rule cells out
} Rules;

// Tightens a query's limit, and measures candidates until at most `room` are left.
__attribute__((noinline))
static void tighten(${takes}const Corpus *corpus, Seeker *seeker, int room, Rules rules)
{
    Query *query = &seeker->query;
    if (seeker->radius >= 0.0f) {
        seeker->limit = query->count == query->found ? prune(${gives}corpus, query, query->count)
                      : measure_best(${gives}corpus, query, K, room, rules.guess && room);
        if (rules.is_bounded)
            seeker->radius = radius_for(${gives}query->threshold, corpus->scale, corpus->error + query->summary.error);
    }
    if (seeker->radius < 0.0f || (room && query->measured > rules.budget)) {
        seeker->radius = -1.0f, seeker->limit = INT_MIN;
        query->count = query->found;
    }
}

// Adds a tile's points within the limit to a query's list, if `wanted` has their bits.
__attribute__((always_inline))
static inline void collect(Seeker *seeker, const int${w} *scores, int place, ulong wanted)
{
    ulong hits = 0;
    for (int v = 0; v < VECTORS; v++)
        hits |= (ulong)lane_mask(scores[v] <= seeker->limit) << v * LANES;
    global long *list = seeker->query.list;
    int count = seeker->query.count;
    for (hits &= wanted; hits; hits &= hits - 1)
        list[count++] = upsample(((const int *)scores)[first_lane(hits)], (uint)(place + first_lane(hits)));
    seeker->query.count = count;
}

// Scans the places begin..end-1 for the first `size` queries of `group`. It stops after a tile that
// has overfilled a list, and returns the next place.
__attribute__((noinline${dots.attribute(dot)}))
static int scan(${takes}const global int${w} *point_codes, int begin, int end, Seeker **group, int size)
{
    const global int ${", ".join(f"*x{r} = group[{r}]->codes" for r in rows)};
% for r in rows:
    const int limit${r} = ${f"{r} < size ? group[{r}]->limit : INT_MIN" if r else "group[0]->limit"};
% endfor
    for (int place = begin & -LANES; place < end; place += TILE) {
        const global int${w} *tile = point_codes + (long)(place / LANES) * (WORDS + 1);
${layout.multiply(p)}
% for r in rows:
        const int${w} least${r} = ${layout.least(r, p.vectors)};
% endfor
        if (!lane_mask(${" | ".join(f"(least{r} <= limit{r})" for r in rows)}))
            continue;

        const ulong wanted = ULONG_MAX << max(begin - place, 0) & ULONG_MAX >> 64 - min(end - place, TILE);
        bool crowded = false;
% for r in rows:
        if (${f"{r} < size && " if r else ""}lane_mask(least${r} <= limit${r})) {
            const int${w} scores[] = {${", ".join(f"score(s{r}_{v})" for v in vectors)}};
            collect(group[${r}], scores, place, wanted);
            crowded |= group[${r}]->query.count > K + BACKLOG;
        }
% endfor
        if (crowded)
            return place + TILE;
    }
    return end;
}

static inline int total_of(int16 v)
{
    const int8 eight = v.lo + v.hi;
    const int4 four = eight.lo + eight.hi;
    return four.x + four.y + four.z + four.w;
}

// Takes the queries that still need it through a cell, which has the places begin..end-1.
// `edges` holds the distance of each shell's last point from the centre.
__attribute__((noinline))
static void visit(${takes}const Corpus *corpus, const global int${w} *point_codes, int begin, int end,
                  const global float16 *edges, const global Visit *visits, int count,
                  Seeker *seekers, Rules rules)
{
    // Queries that begin at the same shell share tiles.
    short queues[SHELLS][QUERIES];
    char last_shells[QUERIES];
    int sizes[SHELLS + 1] = {0};
    for (int i = 0; i < count; i++) {
        const float radius = seekers[visits[i].seeker].radius, apart = visits[i].apart;
        const float reach = radius + 1.0f + (apart + radius + 1.0f) * 0x1p-12f;
        const int counts = total_of((*edges < apart - reach & 1) | (*edges <= apart + reach & 256));
        const int first = counts & 255;
        if (first < SHELLS && visits[i].bound <= radius) {
            last_shells[i] = min(counts >> 8, SHELLS - 1);
            queues[first][sizes[first]++] = i;
        }
    }

    Seeker *group[ROWS];
    int size = 0, first = 0, last = 0;
    for (int shell = 0, i = 0; shell < SHELLS;) {
        if (i < sizes[shell]) {
            const int turn = queues[shell][i++];
            first = size ? first : shell;
            last = max(size ? last : 0, (int)last_shells[turn]);
            group[size++] = seekers + visits[turn].seeker;
        } else {
            shell++, i = 0;
        }
        if (size < ROWS && (shell < SHELLS || size == 0))
            continue;

        for (int r = size; r < ROWS; r++)
            group[r] = group[0];
        const int stop = begin + (long)(end - begin) * (last + 1) / SHELLS;
        for (int place = begin + (long)(end - begin) * first / SHELLS; place < stop;) {
            place = scan(${gives}point_codes, place, stop, group, size);
            for (int r = 0; r < size; r++)
                if (group[r]->query.count > K + BACKLOG)
                    tighten(${gives}corpus, group[r], BACKLOG / 2, rules);
        }
        size = 0;
    }
}

// For each query and cell, computes the bound from the cell's plane and the distance to its centre.
__attribute__((noinline${dots.attribute(dot)}))
static void survey(${takes}Seeker *seekers, int size, const global int${w} *centre_codes, int cells,
                   const global float${w} *closeness, global float${w} *bounds)
{
    const int vectors = cells / LANES;
    int${w} scores[ROWS][CELLS / LANES];
    for (int base = 0; base < size; base += ROWS) {
        const global int ${", ".join(f"*x{r} = seekers[min(base + {r}, size - 1)].codes" for r in rows)};
        for (int at = 0; at < vectors; at += VECTORS) {
            const global int${w} *tile = centre_codes + (long)at * (WORDS + 1);
${layout.multiply(p, 12)}
% for r in rows:
            ${" ".join(f"scores[{r}][at + {v}] = score(s{r}_{v});" for v in vectors)}
% endfor
        }
        for (int i = base; i < min(base + ROWS, size); i++) {
            const int${w} *own = scores[i - base];
            const int home = seekers[i].home, nearest = ((const int *)own)[home] + 1;
            global float${w} *row = bounds + 2L * i * vectors;
            for (int v = 0; v < vectors; v++) {
                row[v] = convert_float${w}(own[v] - nearest) * closeness[home * vectors + v];
                const int${w} squares = max(2 * own[v] + (int)seekers[i].query.summary.norm, 0);
                row[vectors + v] = sqrt(convert_float${w}(squares));
            }
        }
    }
}

// Each work-item takes blocks of the queries that `order` has from `first` to `last`, until none
// is left. Cell c has the places from starts[c].
kernel void search(${takes}${stored.parameters()}, const global int${w} *point_codes,
                   const global int *rows, const global float *centre, float scale, float error,
                   const global int${w} *centre_codes, int cells, const global int *starts,
                   const global float16 *shells, const global float${w} *closeness, int is_bounded,
                   const global float *queries, const global int *query_codes,
                   const global Summary *summaries, const global long *order, int first, int last,
                   int per_block, int guess, int budget, volatile global int *blocks_taken,
                   global long *scratch, global float *bounds, global Visit *visits,
                   const global uchar *allowed, const global long *fillers, global long *keys,
                   global char *outcomes)
{
    const Corpus corpus = {${stored.arguments()}, centre, rows, allowed, scale, error, 0};
    const Rules rules = {guess, budget, is_bounded};
    scratch += get_global_id(0) * per_block * CAPACITY;
    bounds += get_global_id(0) * per_block * cells * 2;
    visits += get_global_id(0) * per_block * cells;
    Seeker seekers[QUERIES];
    int counts[CELLS];

    for (int base; (base = first + atomic_inc(blocks_taken) * per_block) < last;) {
        const int size = min(per_block, last - base);
        for (int i = 0; i < size; i++) {
            const long id = order[base + i] & INT_MAX;
            const Query query = {queries + id * D, scratch + i * CAPACITY, 0, 0, summaries[id],
                                 threshold_of(fillers[id]), 0};
            seekers[i] = (Seeker){query, query_codes + id * (WORDS + 1), INT_MAX, cell_of(order[base + i]),
                                  fits(summaries[id], 0) ? INFINITY : -1.0f, -INFINITY};
            tighten(${gives}&corpus, seekers + i, BACKLOG, rules);
        }
        survey(${gives}seekers, size, centre_codes, cells, closeness, (global float${w} *)bounds);

        // First the home cell, then those within a share of the radius, and then the rest.
        for (int round = 0; round < 3; round++) {
            for (int c = 0; c < cells; c++)
                counts[c] = 0;
            for (int i = 0; i < size; i++) {
                Seeker *seeker = seekers + i;
                const global float *row = bounds + 2L * i * cells;
                const float until = round == 1 ? 0.4f * seeker->radius : seeker->radius;
                if (seeker->radius < 0.0f)
                    continue;
                if (round == 0) {
                    const int c = seeker->home;
                    visits[c * per_block + counts[c]++] = (Visit){0.0f, row[cells + c], i};
                    continue;
                }
                for (int at = 0; at < cells; at += LANES) {
                    const float${w} bound = *(const global float${w} *)(row + at);
                    for (uint near = lane_mask(bound > seeker->visited & bound <= until); near; near &= near - 1) {
                        const int c = at + first_lane(near);
                        visits[c * per_block + counts[c]] = (Visit){row[c], row[cells + c], i};
                        counts[c] += c != seeker->home;
                    }
                }
                seeker->visited = until;
            }
            for (int c = 0; c < cells; c++)
                if (counts[c] && starts[c] < starts[c + 1])
                    visit(${gives}&corpus, point_codes, starts[c], starts[c + 1], shells + c,
                          visits + c * per_block, counts[c], seekers, rules);
            for (int i = 0; i < size; i++)
                tighten(${gives}&corpus, seekers + i, round < 2 ? BACKLOG / 2 : 0, rules);
        }

        for (int i = 0; i < size; i++) {
            const long id = order[base + i] & INT_MAX;
            outcomes[id] = conclude(${gives}&seekers[i].query, guess, seekers[i].radius < 0.0f,
                                    fillers[id], keys + id * K);
        }
    }
}
