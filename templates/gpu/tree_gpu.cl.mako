<%namespace name="distance" file="/common/distance.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="layout" file="/common/tree_layout.mako"/>
<%namespace name="gpu" file="/gpu/gpu.mako"/>
<%namespace name="walking" file="/gpu/tree_walking.mako"/>
<%namespace name="ranks" file="/gpu/ranks.mako"/>
<%! from codegen.families.tree_gpu import GENERAL_LOCAL_KEYS %>
<% space = p.list_space %>
// tree-gpu: the pruned search for a GPU, with ${p.shape.in_words}.
//
// A work-group of ${p.fan} walks the tree for one query, with a work-item for each box of a node
// and each point of a leaf. So every read is coalesced, the group never diverges, and a few
// thousand queries fill the device. The keys that survive a step are ranked by counting:
// boxes then go on a stack, nearest on top, and points are merged into the k best at once.
//
${layout.proof()}

${layout.constants(p)}
#define GROUP FAN  // work-items in a work-group
#define GAVE_UP -1  // as a query's first key
#define FENCE ${"CLK_LOCAL_MEM_FENCE" if space == "local" else "(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"}

${layout.describe()}

${distance.accumulate(p.shape)}

${distance.lower_bound(p.shape, 1)}

${topk.keys()}

${topk.allowed()}

${walking.keys(p)}

${ranks.merge(space)}

// Takes the queries that `query_order` lists from `first` on. A walk of more than `budget` steps
// is given up, for the host to search another way. That bounds the time of a launch.
${gpu.group_kernel()}
void search(${takes}const global float *leaves, const global float *boxes, int n,
            const global float *queries, const global int *query_order, int first, int budget,
            const global uchar *allowed, const global long *fillers, global long *keys)
{
    // The stack's entries: a key, and the node that it bounds. Level -1 holds the leaves.
    local long bounds[LEVELS * FAN];
    local int nodes[LEVELS * FAN];
    local char levels[LEVELS * FAN];
    local long batch[FAN], sorted[FAN];
    local int survivors;

    const int lane = get_local_id(0);
    const long query = query_order[first + get_group_id(0)];
    const global float *x = queries + query * D;
% if space == "local":
    local long best[${GENERAL_LOCAL_KEYS if p.shape.general else "K"}];
% else:
    global long *best = keys + query * K;  // too long for local memory
% endif
    for (int i = lane; i < K; i += FAN)
        best[i] = fillers[query];

    int level = 0, node = 0, top = 0;
    for (long below = LEAF * FAN; below < n; below *= FAN)
        level++;  // up to the root's
    if (lane == 0)
        survivors = 0;
    barrier(FENCE);
    do {
${walking.step()}
        const bool survives = key < best[K - 1] && (level >= 0 || is_allowed(allowed, (int)key));
        if (survives)
            batch[atomic_inc(&survivors)] = key;
        barrier(FENCE);

        const int size = survivors, rank = count_below(batch, size, key);
        if (survives && level >= 0) {
            const int slot = top + size - 1 - rank;
            bounds[slot] = key;
            nodes[slot] = node * FAN + lane;
            levels[slot] = level - 1;
        }
        top += level < 0 ? 0 : size;
        merge_by_rank(${gives}best, K, sorted, level < 0 ? size : 0, survives && level < 0, key, rank);
        if (lane == 0)
            survivors = 0;
        barrier(FENCE);

        // On to the nearest box that may still hold a better point.
        while (--top >= 0 && bounds[top] > best[K - 1]) {}
        node = nodes[max(top, 0)];
        level = levels[max(top, 0)];
    } while (top >= 0 && --budget > 0);

% if space == "local":
    for (int i = lane; i < K; i += FAN)
        keys[query * K + i] = best[i];
% else:
    barrier(FENCE);
% endif
    if (lane == 0 && top >= 0)
        keys[query * K] = GAVE_UP;
}
