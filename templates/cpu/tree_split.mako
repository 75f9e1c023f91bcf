## The kernel `split` of the tree's build, for a CPU.
<%namespace name="quickselect" file="/common/partition.mako"/>

<%def name="serial()">\
${quickselect.partition("global")}

__attribute__((noinline))
static void split_node(const global float *points, int d, global long *order, int size,
                       int left, global Cut *cut)
{
    const global float *sample[SAMPLE];
    for (int i = 0; i < SAMPLE; i++)
        sample[i] = sampled(points, d, order, size, i);
    int axis = 0;
    float widest = -1.0f;
    for (int j = 0; j < d; j++) {
        const float width = spread(sample, j);
        axis = width > widest ? j : axis;
        widest = width > widest ? width : widest;
    }

    #pragma clang loop vectorize(disable) unroll(disable)  // gathers are slower than plain loads
    for (int i = 0; i < size; i++)
        order[i] = entry(points, d, (int)order[i], axis);
    partition(order, size, left);

    int least = order[left] >> 32;
    for (int i = left; i < min(size, left + SAMPLE); i++)
        least = min(least, (int)(order[i] >> 32));
    *cut = (Cut){axis, least};
}

// A work-item takes a node of `span` places, and splits it down to nodes of `stop`.
kernel void split(const global float *points, int n, int d, int leaf, long span, long stop,
                  global long *order, global long *spare, global Cut *cuts)
{
    const long first = get_global_id(0) * span, last = min(first + span, (long)n);
    if (span >= n)
        for (int row = 0; row < n; row++)
            order[row] = row;

    // Depth first, so that a small node's points stay in cache for all the splits below it.
    for (long begin = first; begin < last; begin += 2 * stop)
        for (long size = begin == first ? span : begin & -begin; size > stop; size /= 2)
            if (begin + size / 2 < last)
                split_node(points, d, order + begin, min(size, last - begin), size / 2,
                           cuts + (begin + size / 2) / leaf);
}\
</%def>
