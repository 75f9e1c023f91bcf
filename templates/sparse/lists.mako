## A query's list of neighbours.

<%def name="lists()">\
// Neighbours are ordered by their distances, rounded to the 24 bits of a float, and then by row.
// The distances stay doubles, whose range they may need, so they do not fit in a key with the row.
#define UNIT (1L << 29)  // the last of those bits

static inline double to_24_bits(double distance)
{
    const long bits = as_long(distance);
    return as_double(bits + UNIT / 2 - 1 + (bits >> 29 & 1) & -UNIT);
}

// Every distance that is rounded to less than `worst` lies below this limit, and hardly any other.
static inline double limit_below(double worst)
{
    const long step = UNIT / 2 - 1024;
    return worst == 0.0 ? 0.0 : as_double(as_long(worst) + (worst > 0.0 ? -step : step));
}

// A max-heap, with the worst neighbour at the front.
typedef struct {
    global double *distances;
    global long *rows;
    long size;
} List;

static inline bool is_before(double distance, long row, double other_distance, long other_row)
{
    return distance < other_distance | distance == other_distance & row < other_row;
}

static inline void replace_worst(List list, double distance, long row)
{
    long slot = 0;
    for (long child = 1; child < list.size; child = 2 * slot + 1) {
        const long right = min(child + 1, list.size - 1);
        child += is_before(list.distances[child], list.rows[child], list.distances[right], list.rows[right]);
        if (is_before(list.distances[child], list.rows[child], distance, row))
            break;
        list.distances[slot] = list.distances[child], list.rows[slot] = list.rows[child];
        slot = child;
    }
    list.distances[slot] = distance, list.rows[slot] = row;
}

static void sort_list(List list)
{
    while (--list.size > 0) {
        const double distance = list.distances[list.size];
        const long row = list.rows[list.size];
        list.distances[list.size] = list.distances[0], list.rows[list.size] = list.rows[0];
        replace_worst(list, distance, row);
    }
}\
</%def>
