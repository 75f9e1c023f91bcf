<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="distance" file="/common/distance.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="gpu" file="/gpu/gpu.mako"/>
// unrolled: the baseline, specialised for ${p.shape.in_words}.
//
// With constant bounds the loops unroll, and short arrays turn into registers.
% if not p.query_in_registers:
// A query is too long for them, and stays in global memory.
% endif
% if not p.keys_in_registers:
// The list of neighbours is too long for them, and stays in global memory.
% endif

#define D ${p.shape.d}
#define K ${p.shape.k}

${distance.accumulate(p.shape)}

${topk.keys()}

${topk.allowed()}

${stored.reader()}

% if p.keys_in_registers:
${gpu.register_list()}
% else:
// Enters a key that beats the last into a sorted list, of which at most `filled` slots are in use.
static inline void insert(global long *best, int filled, long key)
{
    int i = min(filled, K - 1);
    for (; i > 0 && best[i - 1] > key; i--)
        best[i] = best[i - 1];
    best[i] = key;
}
% endif

// Takes the queries first..last-1 over the training points begin..end-1. It is launched
// just as the baseline is, and has no use for the arguments d and k.
kernel void search(${stored.parameters(restrict=True)}, int begin, int end,
                   const global float *restrict queries, int first, int last, int d, int k,
                   const global uchar *restrict allowed, const global long *restrict fillers,
                   global long *restrict keys)
{
    const long query = first + get_global_id(0);
    if (query >= last)
        return;

% if p.query_in_registers:
    float x[D];
    #pragma unroll
    for (int j = 0; j < D; j++)
        x[j] = queries[query * D + j];
% else:
    const global float *x = queries + query * D;
% endif
% if p.keys_in_registers:
    long best[K];
    #pragma unroll
    for (int i = 0; i < K; i++)
        best[i] = begin ? keys[query * K + i] : fillers[query];
% else:
    global long *best = keys + query * K;
    for (int i = 0; i < K && begin == 0; i++)
        best[i] = fillers[query];
% endif

    for (int row = begin; row < end; row++) {
        ${stored.kind()}y = ${stored.row("row")};
        float s = 0.0f;
        #pragma unroll${"" if p.query_in_registers else " 16"}
        for (int j = 0; j < D; j++)
            s = accumulate(s, x[j], ${stored.value("y", "j")});

        const long key = neighbour(${distance.finished(p.shape, "s")}, row);
        if (key < best[K - 1] && is_allowed(allowed, row))
            insert(best, ${"" if p.keys_in_registers else "row, "}key);
    }
% if p.keys_in_registers:

    #pragma unroll
    for (int i = 0; i < K; i++)
        keys[query * K + i] = best[i];
% endif
}
