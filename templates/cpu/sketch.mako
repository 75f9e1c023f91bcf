## A vector in a quarter of its bytes: a second bound, for the candidates that pass the first.
<%namespace name="dots" file="/common/dots.mako"/>

<%def name="sketches(p)">\
<% w, dot = p.width, p.sketch_dot %>\
// A vector is within `error` of centre + step * codes.
typedef struct {
    float step, error;
    float square;  // of the length of step * codes
    int sum;  // of the codes
} Sketch;  // its D codes follow, padded with zeros

#define CODES(sketch) ((global char *)(sketch + 1))
#define SKETCH_VECTORS ((D + ${4 * dot.width - 1}) / ${4 * dot.width})
#define SKETCH_BYTES (16 + ${4 * dot.width} * SKETCH_VECTORS)
#define SKETCH(sketches, row) ((global Sketch *)(sketches + (long)(row) * SKETCH_BYTES))

${dots.multiply_add(dot, "_of_sketches")}

static inline int sum_of(const int *lanes, int count)
{
    uint sum = 0;
    for (int lane = 0; lane < count; lane++)
        sum += lanes[lane];
    return sum;
}

// The values j to j + ${w - 1} of x - centre, padded with zeros.
static inline float${w} centred(${takes}const global float *x, const global float *centre, int j)
{
    if (j + ${w} <= D)
        return GLOBAL(float${w}, x + j) - GLOBAL(float${w}, centre + j);
    float${w} z = 0.0f;
    for (int lane = 0; j + lane < D; lane++)
        ((float *)&z)[lane] = x[j + lane] - centre[j + lane];
    return z;
}

// `offset` is added to the codes that are stored.
static void make_sketch(${takes}const global float *y, const global float *centre, int offset,
                        global Sketch *sketch)
{
    float${w} sizes = 0x1p-60f;
    for (int j = 0; j < D; j += ${w}) {
        const float${w} z = fabs(centred(${gives}y, centre, j));
        sizes = z > sizes ? z : sizes;
    }
    float widest = 0.0f;
    for (int lane = 0; lane < ${w}; lane++)
        widest = max(widest, ((float *)&sizes)[lane]);

    const int reach = min(${dot.reach}, (int)sqrt(2e9f / D));  // so D products fit an int
    const float scale = reach / widest, step = widest / reach;
    float${w} changed = 0.0f;
    int${w} squares = 0, sums = 0;
    for (int j = 0; j < ${4 * dot.width} * SKETCH_VECTORS; j += ${w}) {
        const float${w} z = centred(${gives}y, centre, j);
        const int${w} codes = convert_int${w}(z * scale + (reach + 0.5f)) - reach;
        const float${w} change = fma(convert_float${w}(codes), -step, z);
        changed = fma(change, change, changed);
        squares += codes * codes, sums += codes;
        GLOBAL(char${w}, CODES(sketch) + j) = convert_char${w}(codes + offset);
    }
    float error = D * FLT_MIN;
    for (int lane = 0; lane < ${w}; lane++)
        error += ((float *)&changed)[lane];
    // The second term covers the rounding of y - centre.
    error = sqrt(error) * (1.0f + (D + 32) * EPSILON) + 2 * EPSILON * sqrt((float)D) * widest;
    *sketch = (Sketch){step, error, sum_of((int *)&squares, ${w}) * step * step, sum_of((int *)&sums, ${w})};
}

// If two vectors lie within `radius`, their sketches lie within that and both errors. The codes'
// product is exact. Each of the three terms of the sketches' squared distance is rounded three
// times, and none exceeds `squares`. If that overflows, `apart` is NaN and the point passes.
__attribute__((always_inline${dots.attribute(dot)}))
static inline bool may_be_within(${takes}const global Sketch *x, const global Sketch *y, float radius)
{
    uint${dot.width} sums = 0;
    #pragma unroll 2
    for (int j = 0; j < ${4 * dot.width} * SKETCH_VECTORS; j += ${4 * dot.width})
        sums = add_products_of_sketches(sums, GLOBAL(int${dot.width}, CODES(x) + j), GLOBAL(int${dot.width}, CODES(y) + j));
    const int product = sum_of((int *)&sums, ${dot.width}) - ${dot.offset}u * y->sum;
    const float squares = x->square + y->square;
    const float apart = squares - 2.0f * (product * x->step * y->step) - 16 * EPSILON * squares;
    const float reach = (radius + x->error + y->error) * (1.0f + 32 * EPSILON);
    return !(apart > reach * reach + 8 * FLT_MIN);
}

// A work-item sketches TOGETHER of `last` vectors.
kernel void sketch(${takes}const global float *vectors, int last, int are_queries,
                   const global float *centre, global char *sketches)
{
    const long first = get_global_id(0) * TOGETHER;
    for (long row = first; row < min(first + TOGETHER, (long)last); row++)
        make_sketch(${gives}vectors + row * D, centre, are_queries * ${dot.offset}, SKETCH(sketches, row));
}\
</%def>
