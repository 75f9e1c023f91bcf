## The Euclidean metric. search.cl.mako says what a metric defines.

<%def name="formulas()">\
// The squared distance is |x|^2 + |y|^2 - 2 x.y. A row's size is half its squared length. The
// formula's rounding error is below `error` times the sum of the two squares, plus UNDERFLOW.
#define UNDERFLOW 0x1p-960

#define NEEDED(bar, size, error) ((bar) + (size) * (1.0 - (error)))
#define NEEDED_IN_GROUP NEEDED
#define IN_UNITS_OF_BAR(length, size) (length)

static inline double weight_of(double value, Squares of_query)
{
    return value;
}

static inline double posted_factor(Squares of_point)
{
    return 1.0;
}

static inline double size_of(Squares of_point)
{
    return of_point.x / 2.0;
}

static inline double bar_for(double limit, Squares of_query, double error)
{
    const double distance = limit / MAGNIFIED;
    if (limit <= 0.0)
        return INFINITY;
    return (of_query.x * (1.0 - error) - distance * distance * (1.0 + error)) / 2.0 - UNDERFLOW;
}

static double measured(Query x, Point y)
{
    return magnified_root(squared_differences(x, MAGNIFIED, y, MAGNIFIED));
}

// Returns NaN where too many digits have cancelled.
static inline double distance_from(double sum, double size, Squares of_query, double error)
{
    const double both = of_query.x + 2.0 * size, squared = both - 2.0 * sum;
    return squared > SURE * (error * both + UNDERFLOW) ? sqrt(squared) * MAGNIFIED : NAN;
}

static inline double reported(double distance, Squares of_query)
{
    return distance / MAGNIFIED;
}\
</%def>
