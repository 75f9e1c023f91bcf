## The kernel `split` of the tree's build, for a GPU.

<%def name="grouped(group)">\
#define GROUP ${group}
#define BINS 256

// A work-group splits a node of `span` places in two, from `order` into `spare`. It finds
// the median a byte at a time, from histograms in local memory.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void split(const global float *points, int n, int d, int leaf, long span, long stop,
           global long *order, global long *spare, global Cut *cuts)
{
    local float widths[GROUP];
    local int axes[GROUP], bins[BINS], filled[2];
    const int lane = get_local_id(0);
    const long begin = get_group_id(0) * span;
    const int size = min(span, n - begin), left = min(span / 2, (long)size);
    order += begin;
    spare += begin;

    for (int i = lane; i < size && span >= n; i += GROUP)
        order[i] = i;
    barrier(CLK_GLOBAL_MEM_FENCE);

    const global float *sample[SAMPLE];
    #pragma unroll
    for (int i = 0; i < SAMPLE; i++)
        sample[i] = sampled(points, d, order, size, i);
    widths[lane] = -1.0f;
    for (int j = lane; j < d; j += GROUP) {
        const float width = spread(sample, j);
        if (width > widths[lane]) {
            widths[lane] = width;
            axes[lane] = j;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    int winner = 0;
    for (int i = 1; i < min(d, GROUP); i++)
        winner = widths[i] > widths[winner] ? i : winner;
    const int axis = axes[winner];
    for (int i = lane; i < size; i += GROUP)
        order[i] = entry(points, d, (int)order[i], axis);

    // In the end exactly `left` entries are below `median`. Of those that share its bytes
    // so far, `wanted` still have to go left. Flipping the sign bit makes entries unsigned.
    ulong median = 0;
    int wanted = left < size ? left : 0;
    for (int shift = 56; wanted > 0; shift -= 8) {
        for (int i = lane; i < BINS; i += GROUP)
            bins[i] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = lane; i < size; i += GROUP) {
            const ulong bin = ((order[i] ^ LONG_MIN) ^ median) >> shift;
            if (bin < BINS)
                atomic_inc(&bins[bin]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        ulong bin = 0;
        for (; bins[bin] <= wanted; bin++)
            wanted -= bins[bin];
        median |= bin << shift;
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const long pivot = left < size ? median ^ LONG_MIN : LONG_MAX;
    if (lane == 0) {
        filled[0] = 0;
        filled[1] = left;
        if (left < size)
            cuts[(begin + left) / leaf] = (Cut){axis, pivot >> 32};
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = lane; i < size; i += GROUP)
        spare[atomic_inc(&filled[order[i] >= pivot])] = order[i];
}\
</%def>
