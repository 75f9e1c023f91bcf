<%namespace name="distance" file="distance.mako"/>
<%namespace name="topk" file="topk.mako"/>
<%namespace name="gpu" file="gpu.mako"/>
<%!
    from textwrap import indent

    def nested(text):
        return indent(text, "    ")
%>
<%
    whole = p.depth == p.shape.d  # local memory holds a tile in all its dimensions
    sliced = 0 < p.depth < p.shape.d
%>
// scan: brute force for a GPU, with d = ${p.shape.d} and k = ${p.shape.k}.
//
// Queries and points lie in panels, dimension by dimension. So neighbouring work-items read
// neighbouring floats of their queries, and one 128-bit load gives all of them four points.
% if p.depth:
// A work-group copies each tile of points to local memory, once for all its queries. There
// every work-item reads the same address, which is a broadcast and meets no bank conflict.
% endif
% if p.queries > 1:
// A work-item has ${p.queries} queries, so each load of points feeds ${p.queries} times the arithmetic.
% endif
//
% if p.marks:
// So many neighbours would not fit in registers. A run of points only leaves a mask of those
// that are near enough, for the kernel `merge`.
% else:
// A run of points costs one branch, on its least distance. The hits are then buffered as a
// mask, so work-items insert theirs side by side, where each would have held up the others.
% endif

#define D ${p.shape.d}
#define K ${p.shape.k}
#define GROUP ${p.group}  // work-items in a work-group
#define QUERIES ${p.queries}  // of a work-item
#define PANEL (GROUP * QUERIES)  // queries of a work-group
#define TILE ${p.tile}  // points in a panel
#define RUN ${p.run}  // points whose sums are in registers together
% if sliced:
#define DEPTH ${p.depth}  // dimensions of a tile in local memory at once
% endif

${distance.accumulate(p.shape, 4)}

% if not p.marks:
${distance.accumulate(p.shape)}

% endif
${topk.keys()}

% if not p.marks:
${gpu.register_list()}

${gpu.lowest_bit("uint")}

% endif
${gpu.row_at()}

// Lays rows out as [panel][dimension][row in panel], and pads the last panel with zeros.
kernel void arrange(const global float *restrict rows, int count, int stride,
                    int width, global float *restrict panels)
{
    const int place = get_global_id(0), panel = place / width;
    if (panel * width >= count)
        return;
    const global float *row = rows + (long)row_at(place, stride, count) * D;
    global float *column = panels + (long)panel * D * width + place % width;
    for (int j = 0; j < D; j++)
        column[j * width] = place < count ? row[j] : 0.0f;
}

% if p.depth:
// The whole work-group copies some dimensions of a tile, in coalesced 128-bit loads.
static inline void stage(local float4 *staged, const global float4 *tile, int dimensions)
{
    barrier(CLK_LOCAL_MEM_FENCE);  // nobody still reads what was there
    for (int i = get_local_id(0); i < dimensions * TILE / 4; i += GROUP)
        staged[i] = tile[i];
    barrier(CLK_LOCAL_MEM_FENCE);
}

% endif
// Adds one dimension to the sums between a work-item's queries x and a run of points y.
__attribute__((always_inline))
static inline void advance(float4 s[QUERIES][RUN / 4], const global float *x,
                           const ${"local" if p.depth else "global"} float4 *y)
{
    #pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        #pragma unroll
        for (int v = 0; v < RUN / 4; v++)
            s[i][v] = accumulate4(s[i][v], x[i * GROUP], y[v]);
    }
}

// Bit i says whether the bits of a run's i-th distance are below `limit`.
static inline uint below(const float4 *s, int limit)
{
    uint4 bits = 0;
    #pragma unroll
    for (int v = 0; v < RUN / 4; v++)
        bits |= as_uint4(as_int4(s[v]) < limit) & (uint4)(1, 2, 4, 8) << 4 * v;
    return bits.x | bits.y | bits.z | bits.w;
}

## Given a count that the step does not divide, clang would unroll the whole loop, and spill.
<%def name="each_dimension(statement)">\
<% rest = p.shape.d % p.step %>\
        #pragma unroll ${p.step}
        for (int j = 0; j < ${f"D - {rest}" if rest else "D"}; j++)
            ${statement}\
% if rest:

        #pragma unroll
        for (int j = D - ${rest}; j < D; j++)
            ${statement}\
% endif
</%def>\
## The loop over a tile's runs. Its body is given the sums `s` of the run that starts at `run`.
<%def name="each_run(whole, sliced)">\
% if whole:
    stage(staged, tile, D);
% endif
    #pragma unroll 1
    for (int run = 0; run < TILE; run += RUN) {
        float4 s[QUERIES][RUN / 4] = {{0.0f}};
% if sliced:
        #pragma unroll 1
        for (int from = 0; from < D; from += DEPTH) {
            const int dimensions = min(DEPTH, D - from);
            stage(staged, tile + from * (TILE / 4), dimensions);
            #pragma unroll ${p.step}
            for (int j = 0; j < dimensions; j++)
                advance(s, x + (from + j) * PANEL, staged + j * (TILE / 4) + run / 4);
        }
% else:
${each_dimension(f"advance(s, x + j * PANEL, {'staged' if whole else 'tile'} + j * (TILE / 4) + run / 4);")}
% endif
${caller.body()}\
    }
</%def>
<%def name="declare_staged(whole)">\
% if p.depth:
    local float4 staged[${"D" if whole else "DEPTH"} * TILE / 4];
% endif
</%def>
% if p.marks:
// A work-group takes one tile of the points from `begin` and one panel of queries. It marks
// the points that are no farther than a query's k-th best. A query has `pitch` bits of marks.
${gpu.group_kernel()}
void mark(const global float4 *restrict points, const global float *restrict queries,
          int begin, int q, const global long *restrict keys,
          global uint *restrict marks, int pitch)
{
${declare_staged(whole)}\
    const int offset = get_group_id(0) * TILE;
    const long query = get_group_id(1) * PANEL + get_local_id(0);
    const global float4 *tile = points + (long)(begin + offset) / 4 * D;
    const global float *x = queries + get_group_id(1) * PANEL * D + get_local_id(0);

    int limit[QUERIES];
    #pragma unroll
    for (int i = 0; i < QUERIES; i++)
        limit[i] = distance_bits(keys[min(query + i * GROUP, q - 1L) * K + K - 1]) + 1;

<%self:each_run whole="${whole}" sliced="${sliced}">\
        #pragma unroll
        for (int i = 0; i < QUERIES; i++)
            marks[((query + i * GROUP) * pitch + offset + run) / 32] = below(s[i], limit[i]);
</%self:each_run>\
}
% else:
// The bits of a run's least distance.
static inline int least(const float4 *s)
{
    int4 bits = as_int4(s[0]);
    #pragma unroll
    for (int v = 1; v < RUN / 4; v++)
        bits = min(bits, as_int4(s[v]));
    return min(min(bits.x, bits.y), min(bits.z, bits.w));
}

// Enters the hits among the points from `row`, which lie at y, into the list of the query x.
// Registers cannot be indexed by a variable, so the few distances are measured again.
static inline void collect(long *best, uint hits, const global float *x, const global float *y,
                           int row, int end)
{
    for (; hits; hits &= hits - 1) {
        const int hit = lowest_bit(hits);
        float s = 0.0f;
${each_dimension("s = accumulate(s, x[j * PANEL], y[j * TILE + hit]);")}
        const long key = neighbour(s, row + hit);
        if (row + hit < end && key < best[K - 1])
            insert(best, key);
    }
}

// Dimension 0 takes the panels of queries. Dimension 1 shares out the points begin..end-1,
// `span` each, and every share has its own lists, as [panel][share][rank][query in panel].
// A list meets its rows in order, so a point must be strictly nearer than the k-th best.
${gpu.group_kernel()}
void search(const global float4 *restrict points, int begin, int end, int span,
            const global float *restrict queries, global long *restrict lists)
{
${declare_staged(whole)}\
    const int first = begin + get_group_id(1) * span, last = min(first + span, end);
    const global float *x = queries + get_group_id(0) * PANEL * D + get_local_id(0);
    lists += (get_group_id(0) * get_num_groups(1) + get_group_id(1)) * K * PANEL + get_local_id(0);

    long best[QUERIES][K];
    #pragma unroll
    for (int i = 0; i < K * QUERIES; i++)
        best[i % QUERIES][i / QUERIES] = begin ? lists[i * GROUP] : NO_NEIGHBOUR;

    // Even an empty share takes a tile: PoCL miscompiles a barrier that may be skipped.
    int row = first;
    do {
        const global float4 *tile = points + (long)(min(row, end - 1) / TILE) * (TILE / 4 * D);
<%block filter="nested">\
<%self:each_run whole="${whole}" sliced="${sliced}">\
        bool hit = false;
        #pragma unroll
        for (int i = 0; i < QUERIES; i++)
            hit |= least(s[i]) < distance_bits(best[i][K - 1]);
        if (hit) {
            #pragma unroll
            for (int i = 0; i < QUERIES; i++)
                collect(best[i], below(s[i], distance_bits(best[i][K - 1])), x + i * GROUP,
                        (const global float *)tile + run, row + run, last);
        }
</%self:each_run>\
</%block>\
    } while ((row += TILE) < last);

    #pragma unroll
    for (int i = 0; i < K * QUERIES; i++)
        lists[i * GROUP] = best[i % QUERIES][i / QUERIES];
}

// Merges the sorted lists of a query's shares into its row of the result.
kernel void merge(const global long *restrict lists, int shares, int q, global long *restrict keys)
{
    const long query = get_global_id(0);
    if (query >= q)
        return;
    lists += query / PANEL * shares * K * PANEL + query % PANEL;

    long best[K];
    #pragma unroll
    for (int i = 0; i < K; i++)
        best[i] = lists[i * PANEL];
    for (int share = 1; share < shares; share++) {
        lists += K * PANEL;
        #pragma unroll 1
        for (int i = 0; i < K && lists[i * PANEL] < best[K - 1]; i++)
            insert(best, lists[i * PANEL]);
    }
    #pragma unroll
    for (int i = 0; i < K; i++)
        keys[query * K + i] = best[i];
}
% endif
