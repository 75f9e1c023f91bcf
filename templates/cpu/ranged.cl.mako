<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="tiles" file="/cpu/simd_tiles.mako"/>
<% w = p.width %>
// Brute force for many small groups on a CPU, with ${p.shape.in_words}.
//
// Each query has a range of the points: the first, and the one after the last. Queries that follow
// one another with the same range share a panel, so they should come sorted.

${tiles.scans(p)}

#define QUERIES ${p.queries_per_item}  // of a work-item, which has room for one panel in `panels`

kernel void search(${takes}${stored.parameters()}, const global float *queries,
                   const global int *ranges, int last, global float${w} *panels,
                   const global uchar *allowed, const global long *fillers, global long *keys)
{
    global float${w} *panel = panels + get_global_id(0) * D * VECTORS;
    const long stop = min((long)(get_global_id(0) + 1) * QUERIES, (long)last);
    for (long query = get_global_id(0) * QUERIES, count; query < stop; query += count) {
        const int begin = ranges[2 * query], end = ranges[2 * query + 1];
        int limit[PANEL] __attribute__((aligned(64))) = {0};
        for (count = 0; count < min(stop - query, (long)PANEL); count++) {
            const long own = query + count;
            if (ranges[2 * own] != begin || ranges[2 * own + 1] != end)
                break;
            for (long j = 0; j < D; j++)
                ((global float *)panel)[j * PANEL + count] = queries[own * D + j];
            for (int slot = 0; slot < K; slot++)
                keys[own * K + slot] = fillers[own];
            limit[count] = distance_bits(fillers[own]);
        }
        if (count <= ${w})
            scan_few(${gives}${stored.arguments()}, begin, end, panel, allowed, limit, keys + query * K);
        else
            scan(${gives}${stored.arguments()}, begin, end, panel, allowed, limit, keys + query * K);
    }
}
