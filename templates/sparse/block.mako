## One query's visit to one block of points.

<%def name="search_block()">\
#define BLOCK_GROUPS (BLOCK / GROUP)
#define TERMS_AHEAD 4
#define LINES_AHEAD 12  // of the cache

// Prefetches the start of a term's next postings. Runs are too short for the processor to foresee.
static inline void fetch_postings(const Index *index, const Search *search, long term)
{
    if (term < search->sparse_end - search->sparse_terms) {
        #pragma unroll
        for (int line = 0; line < LINES_AHEAD; line++)
            fetch_line((const global char *)(index->postings + search->sparse_terms[term].place) + 64 * line);
    }
}

// Adds the block's postings of the query's rare terms to the sums, and counts them.
static inline long add_postings(const Index *index, const Search *search, long begin, double *sums)
{
    const ulong end = begin + BLOCK;
    double *sum_of = sums - begin;
    long added = 0;
    for (global Cursor *term = search->sparse_terms; term < search->sparse_end; term++) {
        fetch_postings(index, search, term - search->sparse_terms + TERMS_AHEAD);
        const global Posting *first = index->postings + term->place, *posting = first;
        const double weight = term->weight;
        // A term has each row only once, so four sums may be loaded before any is stored.
        for (;; posting += 4) {
            const long ${", ".join(f"row{j} = posting[{j}].row" for j in range(4))};
            fetch_line((const global char *)posting + 64 * LINES_AHEAD);
            if ((row0 | row1 | row2) < 0 || (ulong)row3 >= end)
                break;
% for j in range(4):
            const double sum${j} = sum_of[row${j}] + weight * posting[${j}].value;
% endfor
            ${", ".join(f"sum_of[row{j}] = sum{j}" for j in range(4))};
        }
        for (; (uint)posting->row < end; posting++)
            sum_of[posting->row] += weight * posting->value;
        term->taken = posting - first;
        term->place += posting - first;
        added += posting - first;
    }
    return added;
}

// Works out for each group what a sum must exceed before the dense columns are added. Where a point
// with no posting could pass, that is minus infinity, and the group is flagged as open.
//
// By Cauchy and Schwarz, the dense columns add at most the product of the query's and the point's
// lengths in them. A group has the largest such length and the least size of its points. The
// rounding of these few steps and of the later additions is within the margins on the query's
// length and on the bar.
static inline void set_needs(const Index *index, const Search *search, long begin, double16 *needs, ulong *is_open)
{
    const double bar = search->bar - fabs(search->bar) * search->error;
    #pragma unroll
    for (long i = 0; i < BLOCK_GROUPS / 16; i++) {
        const long group = begin / GROUP + 16 * i;
        const double16 rest = bar - search->dense_length * GLOBAL(double16, index->dense_lengths + group);
        const double16 needed = NEEDED_IN_GROUP(rest, GLOBAL(double16, index->least_sizes + group), search->error);
        needs[i] = needed < 0.0 ? -INFINITY : needed;
        is_open[i / 4] |= (ulong)lane_mask(convert_int16(needed < 0.0)) << i % 4 * 16;
    }
}

// Flags the groups in which a sum exceeds its need, and clears the others.
static inline void test_all_sums(long groups, const double *needs, double16 *sums, ulong *is_open)
{
    #pragma unroll 4
    for (ulong group = 0; group < groups; group++) {
        if (__builtin_expect(lane_mask(convert_int16(sums[group] > needs[group])), 0))
            is_open[group / 64] |= 1UL << group % 64;
        else
            sums[group] = 0.0;
    }
}

// Does the same by going over the postings again, which is quicker where they are few. It may clear
// a sum in an open group. That point still fails later, since a sum of 0 is not above the need either.
static inline void test_posted_sums(const Index *index, const Search *search, const double *needs, double *sums, ulong *is_open)
{
    for (const global Cursor *term = search->sparse_terms; term < search->sparse_end; term++) {
        const global Posting *end = index->postings + term->place;
        for (const global Posting *posting = end - term->taken; posting < end; posting++) {
            const ulong row = posting->row & BLOCK - 1, group = row / GROUP;
            if (__builtin_expect(sums[row] > needs[group], 0))
                is_open[group / 64] |= 1UL << group % 64;
            else
                sums[row] = 0.0;
        }
    }
}

// Adds the query's dense columns to the sums of some groups, a few columns at a time.
static inline void add_dense(const Index *index, const Search *search, long begin, const int *open, long count, double16 *sums)
{
    const global Cursor *term = search->dense_terms;
% for columns in 4, 1:
    for (; search->dense_end - term >= ${columns}; term += ${columns}) {
  % for j in range(columns):
        const global Value *column${j} = index->dense + term[${j}].place + begin;
        const double weight${j} = term[${j}].weight;
  % endfor
        for (long i = 0; i < count; i++) {
            const long group = open[i];
            double16 sum = sums[group];
  % for j in range(columns):
            sum += weight${j} * convert_double16(GLOBAL(${p.value}16, column${j} + GROUP * group));
  % endfor
            sums[group] = sum;
        }
    }
% endfor
}

// Offers those of a block's points that pass the bar. The sums are 0 before, and again after.
// Returns the steps taken.
__attribute__((noinline))
static long search_block(const Index *index, Search *search, long begin, long size, double16 *sums)
{
    const long groups = (size + GROUP - 1) / GROUP, sparse_terms = search->sparse_end - search->sparse_terms;
    const long added = add_postings(index, search, begin, (double *)sums);

    double16 needs[BLOCK_GROUPS / 16];
    ulong is_open[BLOCK_GROUPS / 64] = {0};
    set_needs(index, search, begin, needs, is_open);
    if (added + 4 * sparse_terms < groups)
        test_posted_sums(index, search, (double *)needs, (double *)sums, is_open);
    else
        test_all_sums(groups, (double *)needs, sums, is_open);

    const global double *sizes = index->sizes + begin;
    const global ushort *allowed = index->allowed + begin / GROUP;
    int open[BLOCK_GROUPS];
    long count = 0;
    for (int word = 0; word < BLOCK_GROUPS / 64; word++) {
        for (ulong flags = is_open[word]; flags; flags &= flags - 1) {
            const long group = 64 * word + first_lane(flags);
            if (group < groups && allowed[group]) {
                open[count++] = group;
                fetch_line(sizes + GROUP * group), fetch_line(sizes + GROUP * group + 8);
            } else {
                sums[group] = 0.0;
            }
        }
    }
    add_dense(index, search, begin, open, count, sums);

    long steps = added + groups + 16 * sparse_terms + 4 * count * (1 + search->dense_end - search->dense_terms);
    for (long i = 0; i < count; i++) {
        const long group = open[i];
        const double16 needed = NEEDED(search->bar, GLOBAL(double16, sizes + GROUP * group), search->error);
        for (uint passed = lane_mask(convert_int16(sums[group] > needed)) & allowed[group]; passed; passed &= passed - 1) {
            const long row = GROUP * group + first_lane(passed);
            steps += offer(index, search, begin + row, ((double *)sums)[row]);
        }
        sums[group] = 0.0;
    }
    return steps;
}\
</%def>
