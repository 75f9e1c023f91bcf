<%namespace name="distance" file="distance.mako"/>
<%namespace name="topk" file="topk.mako"/>
<%namespace name="gpu" file="gpu.mako"/>
<% vector = f"float{p.width}" if p.width > 1 else "float" %>
// merge: the selection that follows a kernel `mark`, with d = ${p.shape.d} and k = ${p.shape.k}.
//
// A work-group serves one query. It buffers marked points in local memory until each
// work-item has one, measures them, and merges the batch into the query's sorted list.
// Every key finds its new slot by counting, so no work-item waits for another's insertion,
// and no k is too large.

#define D ${p.shape.d}
#define K ${p.shape.k}
#define GROUP ${p.group}  // work-items in a work-group, and candidates in a batch

${distance.accumulate(p.shape)}

${topk.keys()}

${gpu.lowest_bit("ulong")}

${gpu.row_at()}

// The distance that decides, from the original coordinates.
static inline float measure(const global ${vector} *x, const global ${vector} *y)
{
    float s = 0.0f;
    #pragma unroll 4
    for (int j = 0; j < D${f" / {p.width}" if p.width > 1 else ""}; j++) {
% if p.width > 1:
        const ${vector} a = x[j], b = y[j];
  % for lane in "xyzw"[:p.width]:
        s = accumulate(s, a.${lane}, b.${lane});
  % endfor
% else:
        s = accumulate(s, x[j], y[j]);
% endif
    }
    return s;
}

// How many of some sorted keys are below `key`.
% for space in ("local", "global"):
static inline int rank_in_${space}(const ${space} long *sorted, int count, long key)
{
    int low = 0;
    while (low < count) {
        const int middle = (low + count) / 2;
        if (sorted[middle] < key)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

% endfor
// Merges the marked points among the places begin..end-1. Until the lists are full, every
// point is wanted and the marks are not read. A query has `pitch` bits of them.
${gpu.group_kernel()}
void merge(const global ${vector} *restrict points, int n, int stride, int begin, int end,
           const global ${vector} *restrict queries,
           const global ulong *restrict marks, int pitch, global long *keys)
{
    local int found, places[GROUP];
    local long batch[GROUP], sorted[GROUP];
    const int item = get_local_id(0);
    const long query = get_group_id(0), length = D${f" / {p.width}" if p.width > 1 else ""};
    global long *best = keys + query * K;
    marks += query * pitch / 64;

    int filled = min(begin, K);  // slots of the list
    int next = 64 * item, base = 0;  // this work-item's next word of marks, and its current one
    ulong bits = 0;
    bool more;
    do {
        if (item == 0)
            found = 0;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

        // Fill the buffer. A mark that finds no room waits for the next batch.
        while (bits || next < end - begin) {
            if (bits) {
                const int slot = atomic_inc(&found);
                if (slot >= GROUP)
                    break;
                places[slot] = base + lowest_bit(bits);
                bits &= bits - 1;
            } else {
                base = begin + next;
                bits = begin < K ? ~0UL : marks[next / 64];
                bits &= ~0UL >> max(base + 64 - end, 0);
                next += 64 * GROUP;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const int count = min(found, GROUP);
        more = found > GROUP;

        long key = NO_NEIGHBOUR;
        if (item < count) {
            const int row = row_at(places[item], stride, n);
            key = neighbour(measure(queries + query * length, points + row * length), row);
            batch[item] = key;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        // No two keys are equal, so a key's slot is the number of keys below it.
        int slot = K;
        if (item < count) {
            int rank = 0;
            for (int i = 0; i < count; i++)
                rank += batch[i] < key;
            sorted[rank] = key;
            slot = rank + rank_in_global(best, filled, key);
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

        // The list's keys make room. They only move up, so the highest go first.
        // The loop always runs once: PoCL miscompiles a barrier that may be skipped.
        int top = count ? filled : 0;
        do {
            const int i = top - GROUP + item;
            const long old = i < 0 ? 0 : best[i];
            const int shift = rank_in_local(sorted, count, old);
            barrier(CLK_GLOBAL_MEM_FENCE);
            if (shift && i + shift < K)
                best[i + shift] = old;
        } while ((top -= GROUP) > 0);
        if (slot < K)
            best[slot] = key;
        filled = min(filled + count, K);
    } while (more);
}
