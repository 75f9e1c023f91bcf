<%namespace name="distance" file="/common/distance.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="gpu" file="/gpu/gpu.mako"/>
<%namespace name="tiles" file="/gpu/scan_tiles.mako"/>
// scan: brute force for a GPU, with ${p.shape.in_words}.
//
${tiles.describe(p)}
// So many neighbours would not fit in registers. A run of points only leaves a mask of those
// that are near enough, for the kernel `merge`.

${tiles.constants(p)}

${distance.accumulate(p.shape, 4)}

${topk.keys()}

${tiles.functions(p)}

// A work-group takes one tile of the points from `begin` and one panel of queries. It marks
// the points that are no farther than a query's k-th best. A query has `pitch` bits of marks.
${gpu.group_kernel()}
void mark(${takes}const global float4 *restrict point_panels,
          const global float *restrict query_panels,
          int begin, int q, const global long *restrict keys,
          global uint *restrict marks, int pitch)
{
${tiles.declare_staged(p)}\
    const int offset = get_group_id(0) * TILE;
    const long query = get_group_id(1) * PANEL + get_local_id(0);
    const global float4 *tile = point_panels + (long)(begin + offset) / 4 * D;
    const global float *x = query_panels + get_group_id(1) * PANEL * D + get_local_id(0);

    int limit[QUERIES];
    #pragma unroll
    for (int i = 0; i < QUERIES; i++)
        limit[i] = add_sat(distance_bits(keys[min(query + i * GROUP, q - 1L) * K + K - 1]), 1);

<%tiles:each_run p="${p}">\
        #pragma unroll
        for (int i = 0; i < QUERIES; i++)
            marks[((query + i * GROUP) * pitch + offset + run) / 32] = below(s[i], limit[i]);
</%tiles:each_run>\
}
