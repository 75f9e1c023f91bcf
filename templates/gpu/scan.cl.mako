<%namespace name="distance" file="/common/distance.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="gpu" file="/gpu/gpu.mako"/>
<%namespace name="tiles" file="/gpu/scan_tiles.mako"/>
<%!
    from textwrap import indent

    def nested(text):
        return indent(text, "    ")
%>
// scan: brute force for a GPU, with ${p.shape.in_words}.
//
${tiles.describe(p)}
// A run of points costs one branch, on its least distance. The hits are then buffered as a
// mask, so work-items insert theirs side by side, where each would have held up the others.

${tiles.constants(p)}

${distance.accumulate(p.shape, 4)}

${distance.accumulate(p.shape)}

${topk.keys()}

${topk.allowed()}

${gpu.register_list()}

${gpu.lowest_bit("uint")}

${tiles.functions(p)}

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
                           int row, int end, const global uchar *allowed)
{
    for (; hits; hits &= hits - 1) {
        const int hit = lowest_bit(hits);
        if (row + hit >= end || !is_allowed(allowed, row + hit))
            continue;
        float s = 0.0f;
${tiles.each_dimension(p, "s = accumulate(s, x[j * PANEL], y[j * TILE + hit]);")}
        const long key = neighbour(s, row + hit);
        if (key < best[K - 1])
            insert(best, key);
    }
}

// Dimension 0 takes the panels of queries. Dimension 1 shares out the points begin..end-1,
// `span` each, and every share has its own lists, as [panel][share][rank][query in panel].
// A list meets its rows in order, so a point must be strictly nearer than the k-th best.
// The work-group's size is not declared: NVIDIA's assembler would then spill to fit more of them.
kernel void search(const global float4 *restrict point_panels, int begin, int end, int span,
                   const global float *restrict query_panels, int q,
                   const global uchar *restrict allowed, const global long *restrict fillers,
                   global long *restrict lists)
{
${tiles.declare_staged(p)}\
    const int first = begin + get_group_id(1) * span, last = min(first + span, end);
    const int query = get_group_id(0) * PANEL + get_local_id(0);
    const global float *x = query_panels + get_group_id(0) * PANEL * D + get_local_id(0);
    lists += (get_group_id(0) * get_num_groups(1) + get_group_id(1)) * K * PANEL + get_local_id(0);

    long best[QUERIES][K];
    #pragma unroll
    for (int i = 0; i < K * QUERIES; i++)
        best[i % QUERIES][i / QUERIES] =
            begin ? lists[i * GROUP] : fillers[min(query + i % QUERIES * GROUP, q - 1)];

    // Even an empty share takes a tile: PoCL miscompiles a barrier that may be skipped.
    int row = first;
    do {
        const global float4 *tile =
            point_panels + (long)(min(row, end - 1) / TILE) * (TILE / 4 * D);
<%block filter="nested">\
<%tiles:each_run p="${p}">\
        bool hit = false;
        #pragma unroll
        for (int i = 0; i < QUERIES; i++)
            hit |= least(s[i]) < distance_bits(best[i][K - 1]);
        if (hit) {
            #pragma unroll
            for (int i = 0; i < QUERIES; i++)
                collect(best[i], below(s[i], distance_bits(best[i][K - 1])), x + i * GROUP,
                        (const global float *)tile + run, row + run, last, allowed);
        }
</%tiles:each_run>\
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
