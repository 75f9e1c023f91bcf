## What the GPU families share.

## A sorted list of K keys in a private array. Emits `insert`.
<%def name="register_list()">\
// Insertion sort without a branch, for a key that beats the last. Unrolled, every index is
// a constant, which lets the list live in registers.
static inline void insert(long *best, long key)
{
    #pragma unroll
    for (int i = K - 1; i > 0; i--)
        best[i] = key < best[i - 1] ? best[i - 1] : key < best[i] ? key : best[i];
    best[0] = min(best[0], key);
}\
</%def>

<%def name="lowest_bit(kind)">\
static inline int lowest_bit(${kind} bits)
{
    return ${63 if kind == "ulong" else 31} - clz(bits & -bits);
}\
</%def>

<%def name="row_at()">\
// The row at a place in the order of the search. The stride has no factor in common with
// the count, so every row has one place.
static inline int row_at(int place, int stride, int count)
{
    return (long)place * stride % count;
}\
</%def>

## The head of a kernel that runs in work-groups of GROUP.
<%def name="group_kernel()">\
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))\
</%def>
