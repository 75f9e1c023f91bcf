// Copies a matrix in CSR form, and puts each row's entries in the order of their columns.
//
// An entry's place is the number of smaller columns in its row. Counting those takes quadratic
// time, but has no branch and fills whole vectors, so it beats a real sort on rows of usual length.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define ROWS_PER_ITEM 64
#define LONGEST_UNSORTED_ROW 4096

typedef ${p.column} Column;
typedef ${p.column}16 Columns;
typedef ${p.value} Value;

static inline bool is_sorted(const global Column *columns, long length)
{
    for (long i = 1; i < length; i++)
        if (columns[i - 1] >= columns[i])
            return false;
    return true;
}

// Returns false if a column is repeated, in which case the places add up to too little.
static inline bool sort_row(const global Column *columns, const global Value *values, int length,
                            global Column *sorted_columns, global Value *sorted_values)
{
    int total = 0;
    for (int first = 0; first < length; first += 16) {
        Columns own, places = 0;
        #pragma unroll
        for (int lane = 0; lane < 16; lane++)
            ((Column *)&own)[lane] = columns[min(first + lane, length - 1)];
        #pragma unroll 2
        for (int other = 0; other < length; other++)
            places -= columns[other] < own;  // true is -1
        for (int i = first; i < min(first + 16, length); i++) {
            const int place = ((Column *)&places)[i - first];
            sorted_columns[place] = columns[i];
            sorted_values[place] = values[i];
            total += place;
        }
    }
    return total == length * (length - 1) / 2;
}

// Sets `has_failed` if a row repeats a column, or is too long to sort here.
kernel void sort(const global long *indptr, const global Column *indices, const global Value *data,
                 long first, long last,
                 global Column *sorted_indices, global Value *sorted_data, global int *has_failed)
{
    first += get_global_id(0) * ROWS_PER_ITEM;
    for (long row = first; row < min(first + ROWS_PER_ITEM, last); row++) {
        const long begin = indptr[row], end = indptr[row + 1];
        if (is_sorted(indices + begin, end - begin))
            for (long i = begin; i < end; i++)
                sorted_indices[i] = indices[i], sorted_data[i] = data[i];
        else if (end - begin > LONGEST_UNSORTED_ROW
                 || !sort_row(indices + begin, data + begin, end - begin,
                              sorted_indices + begin, sorted_data + begin))
            *has_failed = true;
    }
}
