<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="dots" file="/common/dots.mako"/>
<%namespace name="lanes" file="/common/lanes.mako"/>
<%namespace name="sizes" file="/common/sizes.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="measuring" file="/cpu/measuring.mako"/>
<%namespace name="codes" file="/cpu/scaled_codes.mako"/>
<%namespace name="select" file="/cpu/select.mako"/>
<%namespace name="scanning" file="/cpu/sweep_scan.mako"/>
<% w = p.width %>
// sweep: a filter with a point in each lane, with ${p.shape.in_words}.
// The bound comes from ${p.bits} bits of each coordinate, multiplied with ${p.dot.instruction}.
//
// One query cannot fill a vector, so each lane holds a point, and the cores can share the points.
// The time then goes to reading the codes, once. A small call cannot afford a second launch, so
// this one codes the queries itself.
//
// The codes bound each distance from both sides. The K lowest upper bounds so far say how far the
// neighbours can be, and the points whose lower bound is within that reach wait in a list. They
// are measured as late as possible, the most promising first.

${sizes.define(p)}
#define TILE ${p.tile}  // points that are taken, or skipped, together
#define CHUNK ${p.chunk}  // points that a work-item claims at a time
#define QUERIES ${p.queries_per_item}  // that share one pass over the codes, at most
#define TOGETHER ${p.query_panel}  // queries in a register tile
#define BACKLOG (2L * K + ${p.backlog})  // candidates that may wait at most
#define PATIENCE (2L * K + 48)  // candidates that wait before any is measured
#define CAPACITY (K + BACKLOG + TILE)  // of a query's list
#define QUERY_REACH ${p.query_reach}  // a query's codes lie in -QUERY_REACH..QUERY_REACH
#define OFFSET ${15 if p.bits == 4 else 255 if p.dot.offset else "(-1)"}
#define EPSILON 0x1p-24f
#define DRIFT ((2 * D + 256) * EPSILON)

${lanes.loose("float4", "float8", f"char{w}")}

${stored.reader(4, 8)}

${lanes.fetch()}

${lanes.mask(w)}

${topk.keys()}

${topk.best_list(p)}

${select.selection(w)}

// The data that all queries share.
typedef struct {
    ${capture(stored.parameters).replace(",", ";\n   ")};
    const global int *high, *low;  // the planes
} Corpus;

// One query's search. Its list holds `found` neighbours, in no order, and then candidates up to
// `count`. A candidate is a key with its squared lower bound in the place of the distance.
typedef struct {
    const global float *x;
    global long *list;
    global long *uppers;  // the K lowest of the squared upper bounds, as keys
    float upper;  // the highest of those
    int found, count;
    int due;  // when its list is longer than this, some candidates are measured
    long measured;  // the work so far, in points
    float threshold;  // of the formula: farther points are not wanted
    float reach;  // of the lower bound, or NaN if the query has no codes; -1 once it has given up
    float leeway, bar;  // see `narrow`
    float step, norm, length, error;  // of its codes; `norm` is their sum of squares
    int start, parity;
} Query;

${codes.encoder(p)}

${codes.bound(p)}

${measuring.functions(p, has_places=False)}

// Keeps the candidates from `first` on that are within the query's reach.
static inline void prune(Query *query, int first)
{
    int kept = query->found;
    for (int i = first; i < query->count; i++) {
        const long candidate = query->list[kept] = query->list[i];
        kept += !(as_float(distance_bits(candidate)) > query->reach * query->reach);
    }
    query->count = kept;
}

// Measures the most promising candidates, in growing batches, until at most `room` are left. If
// many wait, it measures one batch anyway, since true distances limit better than upper bounds.
__attribute__((noinline))
static void measure_best(${takes}const Corpus *corpus, Query *query, int room)
{
    prune(query, query->found);
    long most = min((long)room, PATIENCE / 2);
    for (long batch = (K + 7) / 8 * 8; query->count - query->found > most; batch = 2 * batch + 8) {
        global long *candidates = query->list + query->found;
        int taken = query->count - query->found;
        if (taken > batch)
            taken = to_front(candidates, taken, select_rank(candidates, taken, batch, 1));
        const int rest = query->found + taken;
        measure(${gives}corpus, query, taken);
        if (query->found >= K) {
            query->threshold = as_float(keep_nearest(query->list, query->found, K));
            query->found = K;
            narrow(query, reach_of_threshold(${gives}query, query->threshold));
        }
        prune(query, rest);
        most = room;
    }
    query->due = min(2L * query->count + PATIENCE, K + BACKLOG);
}

${dots.multiply_add(p.dot)}

${scanning.functions(p)}

// A bit for each of the `size` rows of a tile that `allowed` lets in. It may be null.
static inline ulong wanted_rows(const global uchar *allowed, long row, int size)
{
    if (!allowed)
        return ULONG_MAX >> TILE - size;
    ulong wanted = 0;
    if (size < TILE)
        for (int i = 0; i < size; i++)
            wanted |= (ulong)(allowed[row + i] != 0) << i;
    else
        #pragma unroll
        for (int i = 0; i < TILE; i += ${w})
            wanted |= (ulong)lane_mask(convert_int${w}(GLOBAL(char${w}, allowed + row + i)) != 0) << i;
    return wanted;
}

// Dimension 0 divides the queries below `last` evenly into blocks. The work-items of dimension 1
// share a block's points. They claim the chunks through its counter in `chunks_taken`, which is 0
// before and after, and in steps of `stride`, so that sorted points do not come in order.
// Each query gets K keys from each of them, in no order. If it has measured more points than its
// `budget`, its first key is GAVE_UP, and it is left to brute force.
#define GAVE_UP -1
kernel void search(${takes}${stored.parameters()}, int n, const global float *centre,
                   const global int *high, const global int *low, int stride, int budget,
                   const global float *queries, int last, volatile global int *chunks_taken,
                   global int *query_codes, global int${w} *unpacked, global long *scratch,
                   const global uchar *allowed, const global long *fillers, global long *keys)
{
    const Corpus corpus = {${stored.arguments()}, high, low};
    const long shares = get_global_size(1), share = get_global_id(1);
    const long per_block = ((last - 1) / (get_global_size(0) * TOGETHER) + 1) * TOGETHER;
    const long first = get_global_id(0) * per_block, chunks = (n - 1) / CHUNK + 1;
    const int count = min(last - first, per_block), padded = (count + TOGETHER - 1) / TOGETHER * TOGETHER;
    const long first_list = first * shares + share * padded;
    query_codes += first_list * 2 * WORDS;
    unpacked += (get_global_id(0) * shares + share) * 2 * WORDS * VECTORS;
    chunks_taken += get_global_id(0);

    Query block[QUERIES];
    for (int i = 0; i < count; i++) {
        global long *uppers = scratch + (first_list + i) * (K + CAPACITY);
        for (int slot = 0; slot < K; slot++)
            uppers[slot] = neighbour(INFINITY, 0);
        Query *query = &block[i];
        *query = (Query){queries + (first + i) * D, uppers + K, uppers, INFINITY, 0, 0, PATIENCE};
        write_query(${gives}centre, query, (global char *)(query_codes + i * 2L * WORDS));
        query->threshold = threshold_of(fillers[first + i]);
        query->reach = reach_of_threshold(${gives}query, query->threshold);
        narrow(query, query->reach);
    }
    for (int i = count; i < padded; i++)
        block[i] = (Query){.reach = -1.0f, .bar = INFINITY};

    int active = count, turn;
    while ((turn = atomic_inc(chunks_taken)) < chunks) {
        const long begin = turn * (long)stride % chunks * CHUNK;
        const int tiles = (min(n - begin, (long)CHUNK) - 1) / TILE + 1;
        ulong wanted[CHUNK / TILE];
        int wanted_points = 0, wanted_tiles = 0;
        for (int tile = 0; tile < tiles; tile++) {
            const long row = begin + tile * TILE;
            wanted[tile] = wanted_rows(allowed, row, min(n - row, (long)TILE));
            wanted_points += popcount(wanted[tile]), wanted_tiles += wanted[tile] != 0;
        }
        // Four points take about as long to measure as a tile's codes take to read.
        const bool is_direct = wanted_points * count <= 4 * wanted_tiles;

        for (int tile = 0; tile < tiles && active; tile++) {
            const long row = begin + tile * TILE;
            if (!wanted[tile])
                continue;
            for (int i = 0; i < count && is_direct; i++)
                for (ulong left = block[i].reach < 0.0f ? 0 : wanted[tile]; left; left &= left - 1)
                    block[i].list[block[i].count++] = neighbour(0.0f, row + first_lane(left));
            if (!is_direct && !scan(${gives}&corpus, row, wanted[tile], block, count, query_codes, unpacked))
                continue;

            for (Query *query = block; query < block + count; query++) {
                if (query->count > query->due)
                    measure_best(${gives}&corpus, query, BACKLOG / 2);
                if (query->measured > budget) {
                    *query = (Query){.reach = -1.0f, .bar = INFINITY};
                    active--;
                }
            }
        }
    }
    if (turn == chunks + shares - 1)  // every share has now found that none is left
        *chunks_taken = 0;

    for (int i = 0; i < count; i++) {
        Query *query = &block[i];
        measure_best(${gives}&corpus, query, 0);
        const long empty = query->reach < 0.0f ? GAVE_UP : NO_NEIGHBOUR;
        for (int slot = 0; slot < K; slot++)
            keys[((first + i) * shares + share) * K + slot] = slot < query->found ? query->list[slot] : empty;
    }
}
