## The inner product. search.cl.mako says what a metric defines.

<%def name="formulas()">\
// The "distance" is the negated product, which is the sum itself. A power of two brings the
// query's length near QUERY_LENGTH, so that its products with the smallest doubles do not underflow.
#define QUERY_LENGTH 0x1p100

#define NEEDED(bar, size, error) (bar)
#define NEEDED_IN_GROUP NEEDED
#define IN_UNITS_OF_BAR(length, size) (length)

static inline double magnified_scale(Squares of_query)
{
    const double power_of_two = as_double(as_long(magnified_root(of_query)) & -(1L << 52));
    return power_of_two > 0.0 ? power_of_two / QUERY_LENGTH : 1.0;
}

static inline double weight_of(double value, Squares of_query)
{
    return value * MAGNIFIED / magnified_scale(of_query);
}

static inline double posted_factor(Squares of_point)
{
    return 1.0;
}

static inline double size_of(Squares of_point)
{
    return 0.0;
}

static inline double bar_for(double limit, Squares of_query, double error)
{
    return -limit / MAGNIFIED;
}

// It is never needed, since the sum is already the product in float64.
static inline double measured(Query x, Point y)
{
    return NAN;
}

static inline double distance_from(double sum, double size, Squares of_query, double error)
{
    return -sum * MAGNIFIED;
}

static inline double reported(double distance, Squares of_query)
{
    return 0.0 - distance / MAGNIFIED / MAGNIFIED * magnified_scale(of_query);
}\
</%def>
