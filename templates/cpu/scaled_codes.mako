## Scaled codes, in which every vector has its own step and error: how they are made, and their bound.
## A saved index holds the high plane, so docs/storage.md describes that layout too.
<%namespace name="stored" file="/common/points.mako"/>

<%def name="encoder(p)">\
// Let y be a point less the centre. Its codes c are its coordinates in steps of a 128th of the
// largest one, as the odd numbers from -255 to 255. A byte b stands for 2b - 255, and its high half
// h alone for 2h - 15. The high halves and the low halves lie apart, in two planes.
//
// A plane is a row of panels, which each have a lane for 16 points. A point has three floats there:
//     INVERSE  1 / |c|
//     ALONG    the length of y along c, or NaN if y is too large for the bound
//     ACROSS   at least the length of y at right angles to c, which is its quantisation error
// In the high plane they describe the high halves alone, and in the low plane the whole bytes. Its
// words follow. Byte i of word j has the coordinate 8j + i in its low bits, and 8j + 4 + i above.
enum { INVERSE, ALONG, ACROSS, FIRST_WORD };
#define WORDS ((D + 7) / 8)
#define PANEL_INTS ((FIRST_WORD + WORDS) * 16L)
#define LARGEST_CODED 0x1p40f  // beyond this coordinate, a square in the bound might overflow
#define SMALLEST_RANGE 0x1p-50f  // a vector that is smaller gets the steps of one this large

// Where a row's lane begins in a plane.
static inline long lane_of(${takes}ulong row)
{
    return row / 16 * PANEL_INTS + row % 16;
}

// Coordinates f to f + 7 of a vector less the centre, padded with zeros.
__attribute__((always_inline))
static inline float8 centred(${takes}${stored.kind()}y, const global float *centre, int f)
{
    if (f + 8 <= ${stored.columns()})
        return ${stored.values(8, "y", "f")} - GLOBAL(float8, centre + f);
#define COORDINATE(i) (f + i < D ? ${stored.value("y", "f + i")} - centre[f + i] : 0.0f)
    return (float8)(${", ".join(f"COORDINATE({i})" for i in range(8))});
}

static inline float sum_of(float8 v)
{
    return dot(v.lo + v.hi, 1.0f);
}

static inline int whole_sum_of(int8 v)
{
    const int4 four = v.lo + v.hi;
    return four.x + four.y + four.z + four.w;
}

// The largest coordinate of a vector less the centre, or NaN if the vector cannot be coded.
static inline float range_of(${takes}${stored.kind()}y, const global float *centre)
{
    int8 widest = as_int(SMALLEST_RANGE);  // sizes sort as their bits do
    for (int f = 0; f < D; f += 8)
        widest = max(widest, as_int8(fabs(centred(${gives}y, centre, f))));
    const int4 four = max(widest.lo, widest.hi), two = max(four, four.zwxy);
    const float range = as_float(max(two.x, two.y));
    return range < LARGEST_CODED && D <= ${p.most_dimensions} ? range : NAN;
}

// Writes a point's lane of a panel. For the low plane, `high` is its lane of the high one.
__attribute__((always_inline))
static inline void write_point(${takes}${stored.kind()}y, const global float *centre,
                               const global int *high, global int *lane, const global char *later)
{
    const int levels = high ? 256 : 16;
    const float range = range_of(${gives}y, centre), step = range / (levels - 0.01f), scale = 1.0f / step;
    float8 errors = 0.0f, slant = 0.0f;
    int8 squares = 0;
    for (int f = 0; f < D; f += 8) {
        fetch_line(later + f * sizeof(${"float" if p.shape.storage.is_plain else "Element"}));
        const long word = (FIRST_WORD + f / 8) * 16L;
        const float8 exact = range > 0.0f ? centred(${gives}y, centre, f) * scale : 0.0f;
        int8 upper = 0;
        if (high)  // it may come from a device that rounded differently, so it is read
            upper = ((int8)high[word] >> (int8)(0, 8, 16, 24, 4, 12, 20, 28) & 15) * 16;
        const int8 own = clamp(convert_int8((exact + levels) * 0.5f) - upper, (int8)0, (int8)15);
        lane[word] = as_int(convert_uchar4(own.lo | own.hi << 4));

        const int8 c = 2 * (upper + own) + 1 - levels;
        const float8 error = exact - convert_float8(c);
        errors = fma(error, error, errors), slant = fma(error, convert_float8(c), slant);
        squares += c * c;
    }
    // The error's part along c lengthens the point, and the rest of it lies across.
    const float length = sqrt((float)whole_sum_of(squares)), lengthening = sum_of(slant) / length;
    const float across = sum_of(errors) * (1.0f + DRIFT) - lengthening * lengthening;
    lane[INVERSE * 16] = as_int(1.0f / length);
    lane[ALONG * 16] = as_int(max(length + lengthening, 0.0f) * step);
    lane[ACROSS * 16] = as_int(sqrt(max(across, 0.0f)) * step);
}

// Makes a plane of `codes`: the high one if `high` is null, and else the low one. A work-item takes
// a tile, and fills the last one up with copies of the last point.
kernel void encode(${takes}${stored.parameters()}, int n, const global float *centre,
                   const global int *high, global int *codes)
{
    const long first = get_global_id(0) * TILE;
    for (long row = first; row < first + TILE; row++) {
        const long lane = lane_of(${gives}row);
        ${stored.kind()}y = ${stored.row("min(row, n - 1L)")};
        const global char *later = (const global char *)${stored.start(capture(stored.row, "min(row + 2, n - 1L)"))};
        if (high)
            write_point(${gives}y, centre, high + lane, codes + lane, later);
        else
            write_point(${gives}y, centre, 0, codes + lane, later);
    }
}\
</%def>

<%def name="bound(p)">\
// The bound. Let x be a query less the centre, and rounded to its own steps. Its product with a
// point's codes c is exact in integers, and gives its lengths u along c and v across it. The point
// has the lengths a along c and at most e across, so
//     (u - a)^2 + max(v - e, 0)^2  <=  |x - y|^2  <=  (u - a)^2 + (v + e)^2.
//
// Rounding moves these roots a little, in three ways:
// - The query's steps move it by the length that `write_query` sums.
// - v is the root of a difference that is off by under 16 EPSILON |x|^2, so it is off by 2^-10 |x|.
// - a comes from sums over a vector of errors that is at most 12 times as long as y, with a term
//   in each of 8 lanes for every word. So it is off by under DRIFT |y|, which is at most
//   DRIFT (|x| + |x - y|). `write_point` has raised e by what its own sums may have lost.
// A query's `error` covers the parts that grow with |x|, and underflow. GROWTH covers those that
// grow with the distance, and that the formula may be (D + 3) EPSILON off.
#define GROWTH (1.0f + 2 * DRIFT)

// The highest lower bound that a point has if the formula gives it at most `threshold`.
static inline float reach_of_threshold(${takes}const Query *query, float threshold)
{
    return sqrt(threshold + D * FLT_MIN) * GROWTH + query->error;
}

// The same for a point that the formula puts no farther than one with this squared upper bound.
static inline float reach_of_upper_bound(${takes}const Query *query, float upper)
{
    return (sqrt(upper) + query->error) * (GROWTH * GROWTH) + query->error;
}

// Lowers a query's reach r. The scan's own test needs no root: a point within the reach has v <= |x|
// and v <= r + e, and therefore
//     u a + min(|x|, r) e + (e^2 - a^2) / 2  >=  (|x|^2 - r^2) / 2.
// The right side is the query's `bar`. Both sides have a margin for their rounding.
#define MARGIN 0x1p-18f
static inline void narrow(Query *query, float reach)
{
    query->reach = reach = reach < query->reach ? reach : query->reach;
    query->leeway = reach < query->length ? reach : query->length;
    query->bar = query->length * query->length * (0.5f - MARGIN) - reach * reach * (0.5f + MARGIN);
}

// Writes a query's codes, a signed byte for each coordinate, and notes their measures. If it
// cannot be coded they are NaN, with which every point passes.
static inline void write_query(${takes}const global float *centre, Query *query, global char *codes)
{
    ${stored.kind()}x = ${stored.floats("query->x")};
    const float step = range_of(${gives}x, centre) / QUERY_REACH, scale = 1.0f / step;
    float8 errors = 0.0f;
    int8 squares = 0, total = 0;
    for (int f = 0; f < D; f += 8) {
        const float8 exact = step > 0.0f ? centred(${gives}x, centre, f) * scale : 0.0f;
        const int8 c = convert_int8(exact + (QUERY_REACH + 0.5f)) - QUERY_REACH;
        *(global char8 *)(codes + f) = convert_char8(c);
        errors = fma(exact - convert_float8(c), exact - convert_float8(c), errors);
        squares += c * c, total += c;
    }
    query->step = step, query->norm = whole_sum_of(squares), query->length = sqrt(query->norm) * step;
    query->error = sqrt(sum_of(errors)) * step * GROWTH + query->length * (0x1p-9f + 2 * DRIFT) + 0x1p-50f;

    // A stored code b stands for 2b - OFFSET, so the product with c is twice that with b, less
    // OFFSET times the query's total. The sums start from half of that.
    query->start = -(OFFSET * whole_sum_of(total) >> 1), query->parity = whole_sum_of(total) & 1;
}\
</%def>
