## The inverted index, and the kernels that build it.

<%def name="layout()">\
// The columns that are in use form a hash table with linear probing, so that unused ones cost
// nothing. knn/sparse/inverted.py sets each term's place between the two kernels below.
typedef struct {
    long key;  // the column plus 1, or 0 in a free slot
    long place;  // its first posting or, for a dense column, the complement of its number
} Term;

// A term's postings are in the order of their rows, and end with one whose row is -1.
typedef struct __attribute__((packed, aligned(4))) {
    int row;
    Value value;
} Posting;

// Fibonacci hashing, under which consecutive columns seldom collide.
static inline long home_of(long slots, long column)
{
    return mul_hi((ulong)column * 0x9e3779b97f4a7c15UL, (ulong)slots);
}

// The slot that holds a column, or else the free one where it belongs.
static inline long slot_of(const global Term *terms, long slots, long column)
{
    long slot = home_of(slots, column);
    while (terms[slot].key != column + 1 && terms[slot].key)
        slot = slot + 1 < slots ? slot + 1 : 0;
    return slot;
}\
</%def>

<%def name="kernels()">\
// Enters some rows' columns in the table, and counts their entries in `place`. Each new column
// takes 1 from `room`. If that falls below 0, the host starts again with a larger table.
kernel void count(const global long *indptr, const global Column *indices, long first, long last,
                  global Term *terms, long slots, global long *room)
{
    const long end = *room < 0 ? 0 : indptr[last];
    for (long i = indptr[first]; i < end; i++) {
        fetch_line(terms + home_of(slots, indices[min(i + 16, end - 1)]));
        const long column = indices[i];
        global Term *term = terms + slot_of(terms, slots, column);
        if (__builtin_expect(!term->key, 0)) {
            if (--*room < 0)
                return;
            term->key = column + 1;
        }
        term->place++;
    }
}

// Each work-item posts a range of rows, from the last to the first, through the table of its part.
// There a term's place begins at the end of the part's postings, and so arrives at their start.
// It also notes each row's size, and for each group the least size and the largest length in the
// dense columns.
kernel void fill(const global long *indptr, const global Column *indices, const global Value *data,
                 long n, const global long *ranges, global Term *tables, long slots,
                 global Posting *postings, global Value *dense, long stride,
                 global double *sizes, global double *least_sizes, global double *dense_lengths)
{
    const long part = get_global_id(0), first = ranges[2 * part], last = ranges[2 * part + 1];
    global Term *terms = tables + part * slots;
    for (long row = last - 1; row >= first; row--) {
        const Point point = point_at(indptr, indices, data, 0, row);
        const Squares squares = point_squares(point);
        const double factor = posted_factor(squares);
        double dense_squares = LEAST_SQUARES;
        for (long i = point.entries - 1; i >= 0; i--) {
            // Both the table and the postings are read at random, so earlier entries' are fetched.
            const long entry = indptr[row] + i;
            fetch_line(terms + home_of(slots, indices[max(entry - 32, 0L)]));
            fetch_line(postings + max(terms[home_of(slots, indices[max(entry - 16, 0L)])].place - 1, 0L));

            global Term *term = terms + slot_of(terms, slots, point.columns[i]);
            const double value = point.values[i] * factor;
            if (term->place >= 0) {
                postings[--term->place] = (Posting){row, value};
            } else {
                dense[~term->place * stride + row] = value;
                dense_squares += value * value;
            }
        }
        const double size = size_of(squares), length = IN_UNITS_OF_BAR(sqrt(dense_squares), size);
        const long group = row / GROUP;
        sizes[row] = size;
        if (size < least_sizes[group] || row == min(GROUP * group + GROUP, n) - 1)
            least_sizes[group] = size;
        if (length > dense_lengths[group])
            dense_lengths[group] = length;
    }
}\
</%def>
