## Keeping the k nearest.

<%def name="keys()">\
// A neighbour is one integer: the bits of its distance above its row. Floats from 0 to
// infinity sort as their bits do, so integer order is the order (distance, row).
#define NO_NEIGHBOUR LONG_MAX

static inline long neighbour(float distance, int row)
{
    return (long)as_int(distance) << 32 | row;
}

static inline int distance_bits(long key)
{
    return key >> 32;
}\
</%def>

## A query's K keys in global memory, for the CPU families. Emits `worst` and `insert`.
<%def name="best_list(p)">\
% if p.sorts:
${sorted_list(p.shape.k, p.width // 2)}\
% else:
${heap()}\
% endif
</%def>

<%def name="sorted_list(k, n)">\
static inline long worst(const global long *best)
{
    return best[K - 1];
}

// Insertion sort without a branch: each slot keeps its key, takes the new one, or takes
// its left neighbour's. The worst key falls off the end.
static inline void insert(global long *best, long key)
{
    int i = K;
% if k > n:
    typedef long${n} __attribute__((aligned(8))) Slots;
    for (; i > ${n}; i -= ${n}) {
        const long${n} left = *(global Slots *)(best + i - ${n + 1}), own = *(global Slots *)(best + i - ${n});
        const long${n} entering = left > key ? left : (long${n})key;
        *(global Slots *)(best + i - ${n}) = entering < own ? entering : own;
    }
% endif
    while (--i > 0)
        best[i] = min(best[i], max(best[i - 1], key));
    best[0] = min(best[0], key);
}\
</%def>

<%def name="heap()">\
// K is too large for insertion sort, so the keys form a max-heap, which the host sorts.
static inline long worst(const global long *best)
{
    return best[0];
}

// Replaces the worst key with a better one.
static void insert(global long *best, long key)
{
    long slot = 0;
    for (long child = 1; child < K; child = 2 * slot + 1) {
        child += child + 1 < K && best[child + 1] > best[child];
        if (best[child] < key)
            break;
        best[slot] = best[child];
        slot = child;
    }
    best[slot] = key;
}\
</%def>
