## A row of a sparse matrix, as the points and the queries have it.

<%def name="row_type(name, value)">\
typedef struct {
    const global Column *columns;  // in ascending order
    const global ${value} *values;
    const global double *remainders;  // what the values lack of the user's numbers, or null
    long entries;
} ${name.title()};

static inline ${name.title()} ${name}_at(const global long *indptr, const global Column *indices,
    const global ${value} *data, const global double *remainders, long row)
{
    const long begin = indptr[row];
    return (${name.title()}){indices + begin, data + begin, remainders ? remainders + begin : 0, indptr[row + 1] - begin};
}

static inline Squares ${name}_squares(${name.title()} row)
{
    Squares squares = 0.0;
    for (long i = 0; i < row.entries; i++)
        squares = add_square(squares, row.values[i]);
    return squares;
}\
</%def>

<%def name="rows()">\
// Lengths and distances are kept times MAGNIFIED, so that the smallest still have all their digits.
#define MAGNIFIED 0x1p200

// A sum of squares, beside the same sum for numbers 2^600 times as large. The second takes over
// where the first may have underflowed.
typedef double2 Squares;

static inline Squares add_square(Squares squares, double number)
{
    const double2 both = (double2)(number, number * 0x1p600);
    return squares + both * both;
}

static inline double magnified_root(Squares squares)
{
    return squares.x > 0x1p-900 ? sqrt(squares.x) * MAGNIFIED : sqrt(squares.y) * (MAGNIFIED * 0x1p-600);
}

${row_type("point", "Value")}

${row_type("query", "double")}

// The squares of the differences between two rows, each of which is first divided by a number.
static inline Squares squared_differences(Query x, double x_divisor, Point y, double y_divisor)
{
    Squares squares = 0.0;
    for (long i = 0, j = 0; i < x.entries || j < y.entries;) {
        const long x_column = i < x.entries ? x.columns[i] : LONG_MAX;
        const long y_column = j < y.entries ? y.columns[j] : LONG_MAX;
        double difference = 0.0, remainder = 0.0;
        if (x_column <= y_column) {
            remainder = x.remainders ? x.remainders[i] * MAGNIFIED / x_divisor : 0.0;
            difference = x.values[i++] * MAGNIFIED / x_divisor;
        }
        if (y_column <= x_column) {
            remainder -= y.remainders ? y.remainders[j] * MAGNIFIED / y_divisor : 0.0;
            difference -= y.values[j++] * MAGNIFIED / y_divisor;
        }
        squares = add_square(squares, difference + remainder);
    }
    return squares;
}\
</%def>
