## The cosine distance. search.cl.mako says what a metric defines.

<%def name="formulas()">\
// The distance is 1 - x.y / (|x| |y|), and its rounding error is below `error`. The query is scaled
// to unit length, and a row's size is its length. A row of zeros has the sum 0 and a huge size, so it
// is at distance 1 from everything, and does not loosen its group's bound.
#define SAME_DIRECTION 0x1p-100  // a smaller squared chord is a rounding error, and counts as 0

#define NEEDED(bar, size, error) ((bar) * (size))
#define NEEDED_IN_GROUP(bar, size, error) ((bar) < 0.0 ? -INFINITY : (bar) * (size))
#define IN_UNITS_OF_BAR(length, size) ((length) / (size))

static inline double weight_of(double value, Squares of_query)
{
    return value == 0.0 ? 0.0 : value * MAGNIFIED / magnified_root(of_query);
}

// A very short row is enlarged, so that its products do not underflow.
static inline double posted_factor(Squares of_point)
{
    return of_point.x > 0x1p-900 ? 1.0 : 0x1p600;
}

static inline double size_of(Squares of_point)
{
    return of_point.y > 0.0 ? magnified_root(of_point) * posted_factor(of_point) / MAGNIFIED : 0x1p500;
}

static inline double bar_for(double limit, Squares of_query, double error)
{
    return limit <= 0.0 ? INFINITY : 1.0 - limit / MAGNIFIED - 2.0 * error;
}

// Half the squared chord between the two directions, in which nothing cancels.
static double measured(Query x, Point y)
{
    const double x_length = magnified_root(query_squares(x)), y_length = magnified_root(point_squares(y));
    if (x_length == 0.0 || y_length == 0.0)
        return MAGNIFIED;
    const double chord = squared_differences(x, x_length, y, y_length).x;
    return chord < SAME_DIRECTION ? 0.0 : chord * (MAGNIFIED / 2.0);
}

// Returns NaN where too many digits have cancelled.
static inline double distance_from(double sum, double size, Squares of_query, double error)
{
    const double distance = 1.0 - sum / size;
    return distance > SURE * error ? distance * MAGNIFIED : NAN;
}

static inline double reported(double distance, Squares of_query)
{
    return distance / MAGNIFIED;
}\
</%def>
