<%! from codegen.sparse import BLOCK_ROWS, GROUP_ROWS, MOST_TILED_QUERIES %>
<%namespace name="lanes" file="/common/lanes.mako"/>
<%namespace name="rows" file="/sparse/rows.mako"/>
<%namespace name="build" file="/sparse/build.mako"/>
<%namespace name="lists" file="/sparse/lists.mako"/>
<%namespace name="block" file="/sparse/block.mako"/>
## A metric's file defines these:
##   weight_of, posted_factor  how the values of a query and of a point are scaled
##   size_of                   the one number that it needs of each point
##   bar_for                   a query's bar, from the limit that a distance must be below
##   NEEDED                    the sum that a point of some size must exceed to pass the bar
##   NEEDED_IN_GROUP           a lower bound on that, for the points of at least some size
##   IN_UNITS_OF_BAR           what a part of a point's sum counts against the bar
##   distance_from, measured   a distance from a sum, and from the two rows themselves
##   reported                  the number that the user gets for a distance
<%namespace name="metric" file="/sparse/${context['p'].metric}.mako"/>
// Exact search of sparse rows under the metric ${p.metric}, through an inverted index.
//
// Each distance follows from the sum of the products of a query's values with a point's. The points
// are taken a block at a time, so that their sums stay in a near cache. A rare term has a list of
// postings, which are added one by one. A common term is a dense column, which is added in vectors,
// and only for the groups of points that a bound cannot rule out.
//
// The sums are doubles, added in an order that depends only on the query and the index. They are far
// more precise than the 24 bits by which neighbours are ordered, so a point that merely ties with the
// worst neighbour fails the vector test, and the many rows that share no term with a query cost
// nothing. Only where the formula cancels, as for a copy of the query, are the two rows compared.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF  // so that all processors round alike

#define GROUP ${GROUP_ROWS}  // rows
#define BLOCK ${BLOCK_ROWS}  // rows
#define MOST_TILED_QUERIES ${MOST_TILED_QUERIES}  // queries
#define STEPS_PER_LAUNCH (1L << 27)  // for each work-item; a step takes about a nanosecond
#define SURE 0x1p32  // a formula's value stands if it is this many times its error
#define LEAST_SQUARES 0x1p-1000  // more than a sum of squares can lose to underflow

typedef ${p.column} Column;
typedef ${p.value} Value;

${lanes.mask(16)}

${lanes.loose("double16", f"{p.value}16")}

${lanes.fetch()}

${rows.rows()}

${metric.formulas()}

${build.layout()}

${build.kernels()}

${lists.lists()}

typedef struct {
    const global long *indptr;
    const global Column *indices;
    const global Value *data;
    const global double *remainders;
    long longest_row;
    const global Term *terms;
    long slots;
    const global Posting *postings;
    const global Value *dense;
    long stride;
    const global double *sizes, *least_sizes, *dense_lengths;
    const global ushort *allowed;  // a bit for each row
} Index;

// One of a query's terms.
typedef struct {
    double weight;
    long place;  // of its next posting, or of its dense column
    long taken;  // the number of its postings in the latest block
} Cursor;

// The state of one query's search.
typedef struct {
    Query query;
    Squares squares;
    double error;  // bounds the relative rounding error of a sum and of the lengths
    double dense_length;  // the length of its weights in the dense columns, rounded up
    global Cursor *sparse_terms, *sparse_end, *dense_terms, *dense_end;
    long own_row;  // that it leaves out, or -1
    List list;
    bool is_counting;  // if so, it counts the points within the radius, and never tightens the bar
    long count;
    double worst, bar;  // a point is wanted if its rounded distance is below `worst`
} Search;

// The rows come in order, so a point that ties with the worst neighbour loses to it.
static inline void set_worst(Search *search, double worst)
{
    search->worst = worst;
    search->bar = bar_for(limit_below(worst), search->squares, search->error);
}

// Looks up the query's terms, and fills its list with sentinels that lie just beyond the radius.
static void begin_search(const Index *index, Search *search, global Cursor *cursors, double radius)
{
    const Query query = search->query;
    search->squares = query_squares(query);
    search->error = (query.entries + index->longest_row + 16) * 0x1p-52;
    search->sparse_terms = search->sparse_end = cursors;
    search->dense_terms = search->dense_end = cursors + query.entries;
    double dense_squares = LEAST_SQUARES;
    for (long i = 0; i < query.entries; i++) {
        const Term term = index->terms[slot_of(index->terms, index->slots, query.columns[i])];
        const double weight = weight_of(query.values[i], search->squares);
        if (term.place < 0) {
            *--search->dense_terms = (Cursor){weight, ~term.place * index->stride, 0};
            dense_squares += weight * weight;
        } else if (term.key) {
            *search->sparse_end++ = (Cursor){weight, term.place, 0};
        }
    }
    search->dense_length = sqrt(dense_squares) * (1.0 + 4.0 * search->error);

    radius = radius * MAGNIFIED + 0.0;  // which turns -0 into 0
    set_worst(search, radius < INFINITY ? as_double(as_long(radius) + UNIT) : INFINITY);
    for (long i = 0; i < search->list.size; i++)
        search->list.distances[i] = search->worst, search->list.rows[i] = -1;
}

// Works out a point's distance, and enters it in the list if it is wanted. Returns the steps taken.
static long offer(const Index *index, Search *search, long row, double sum)
{
    long steps = 64;
    double distance = distance_from(sum, index->sizes[row], search->squares, search->error);
    if (distance != distance) {
        const Point point = point_at(index->indptr, index->indices, index->data, index->remainders, row);
        distance = measured(search->query, point);
        steps += 16 * (search->query.entries + point.entries);
    }
    distance = to_24_bits(distance);
    if (distance >= search->worst || row == search->own_row)
        return steps;
    search->count++;
    if (distance < search->list.distances[0])
        replace_worst(search->list, distance, row);
    if (!search->is_counting)
        set_worst(search, search->list.distances[0]);
    return steps;
}

${block.search_block()}

// Fills query i's list, offsets[i]..offsets[i + 1]-1, with its nearest points within radii[i]. A
// negative radius skips the query. If `is_counting`, counts[i] gets the number of all the points
// within the radius.
//
// A work-item takes tiles of queries from the counter `next_tile`. The queries of a tile visit each
// block together, while its postings are in the cache. After some steps it takes no more, so that
// Ctrl-C is heard, and the host launches again.
kernel void search(const global long *indptr, const global Column *indices, const global Value *data,
                   const global double *remainders, long n, long longest_row,
                   const global Term *terms, long slots, const global Posting *postings,
                   const global Value *dense, long stride, const global double *sizes,
                   const global double *least_sizes, const global double *dense_lengths,
                   const global ushort *allowed,
                   const global long *query_indptr, const global Column *query_indices,
                   const global double *query_data, const global double *query_remainders,
                   long q, long are_points, long is_counting, const global double *radii,
                   long tile, global uint *next_tile, global Cursor *cursors,
                   const global long *offsets, global double *distances, global long *rows,
                   global long *counts)
{
    const Index index = {indptr, indices, data, remainders, longest_row, terms, slots, postings,
                         dense, stride, sizes, least_sizes, dense_lengths, allowed};
    Search searches[MOST_TILED_QUERIES];
    double16 sums[BLOCK / GROUP];
    for (int group = 0; group < BLOCK / GROUP; group++)
        sums[group] = 0.0;

    for (long steps = 0; steps < STEPS_PER_LAUNCH;) {
        const long first = atomic_inc(next_tile) * tile, size = min(tile, q - first);
        if (size <= 0)
            return;
        for (long i = 0, line = first; i < size; i++, line++) {
            Search *own = searches + i;
            own->query = query_at(query_indptr, query_indices, query_data, query_remainders, line);
            own->own_row = are_points ? line : -1;
            own->list = (List){distances + offsets[line], rows + offsets[line], offsets[line + 1] - offsets[line]};
            own->is_counting = is_counting, own->count = 0;
            begin_search(&index, own, cursors + query_indptr[line], radii[line]);
            steps += 64 * (1 + own->query.entries + own->list.size);
        }
        for (long begin = 0; begin < n; begin += BLOCK)
            for (long i = 0; i < size; i++)
                if (searches[i].bar < INFINITY)  // or else nothing can be nearer
                    steps += search_block(&index, searches + i, begin, min(n - begin, (long)BLOCK), sums);
        for (long i = 0; i < size; i++) {
            const List list = searches[i].list;
            sort_list(list);
            for (long j = 0; j < list.size; j++)
                list.distances[j] = reported(list.rows[j] < 0 ? INFINITY : list.distances[j], searches[i].squares);
            counts[first + i] = searches[i].count;
        }
    }
}

// Writes the distance from the point rows[i] to the query lines[i], with all its digits.
kernel void measure(const global long *indptr, const global Column *indices, const global Value *data,
                    const global double *remainders,
                    const global long *query_indptr, const global Column *query_indices,
                    const global double *query_data, const global double *query_remainders,
                    long first, const global long *lines, const global long *rows,
                    global double *distances)
{
    const long i = first + get_global_id(0);
    const Query query = query_at(query_indptr, query_indices, query_data, query_remainders, lines[i]);
    distances[i] = measured(query, point_at(indptr, indices, data, remainders, rows[i])) / MAGNIFIED;
}
