<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="sizes" file="/common/sizes.mako"/>
<%namespace name="distance" file="/common/distance.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="gpu" file="/gpu/gpu.mako"/>
<%namespace name="ranks" file="/gpu/ranks.mako"/>
<% vector = gpu.module.vector(p.load_width) %>
// sweep-gpu: brute force for a few queries on a GPU, with ${p.shape.in_words}.
//
// One query cannot fill a tile, so each work-item takes a point, and the work-groups share the
// points. The time goes to reading them once, as they lie. So it takes one launch and no layout.

${sizes.define(p)}
#define GROUP ${p.group}  // work-items in a work-group

${distance.accumulate(p.shape)}

${topk.keys()}

${topk.allowed()}

${gpu.measure(p.load_width)}

${ranks.merge("global")}

% if p.is_ranged:
// A work-group takes a query over its own range of the points: the first, and the one after the last.
% else:
// Dimension 0 takes the queries. Dimension 1 shares out the points, `span` each, and every
// share of a query has its own K keys.
% endif
${gpu.group_kernel()}
void search(${takes}${stored.parameters(restrict=True, floats=vector)}, ${"const global int *restrict ranges" if p.is_ranged else "int n, int span"},
            const global ${vector} *restrict queries, const global uchar *restrict allowed,
            const global long *restrict fillers, global long *keys)
{
    local long batch[GROUP], sorted[GROUP];
    local int survivors;
% if p.is_ranged:
    const long query = get_group_id(0), end = ranges[2 * query + 1];
% else:
    const long query = get_group_id(0), end = min((long)(get_group_id(1) + 1) * span, (long)n);
% endif
    global long *best = keys + (query * get_num_groups(1) + get_group_id(1)) * K;
    for (int i = get_local_id(0); i < K; i += GROUP)
        best[i] = fillers[query];

    long first = ${"ranges[2 * query]" if p.is_ranged else "get_group_id(1) * span"};
    do {
        if (get_local_id(0) == 0)
            survivors = 0;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

        const long row = first + get_local_id(0);
        long key = NO_NEIGHBOUR;
        if (row < end && is_allowed(allowed, row))
            key = neighbour(measure(${gives}queries + query * LENGTH, ${stored.arguments()}, row), row);
        const bool survives = key < best[K - 1];
        if (survives)
            batch[atomic_inc(&survivors)] = key;
        barrier(CLK_LOCAL_MEM_FENCE);

        const int count = survivors, rank = survives ? count_below(batch, count, key) : 0;
        merge_by_rank(${gives}best, K, sorted, count, survives, key, rank);
    } while ((first += GROUP) < end);
}
