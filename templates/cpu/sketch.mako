## A point in a quarter of its bytes: a second bound, for the candidates that pass the first.

<%def name="sketches(p)">\
<% w = p.width %>\
// A point y is within `error` of centre + step * codes.
typedef struct {
    float step, error;
} Sketch;  // its D codes follow

#define CODES(sketch) ((global char *)(sketch + 1))
#define SKETCH_BYTES ((8 + D + 15) / 16 * 16)
#define SKETCH(sketches, row) ((global Sketch *)(sketches + (long)(row) * SKETCH_BYTES))

static inline float total(float${w} v)
{
    return dot(${{4: "v", 8: "v.lo + v.hi", 16: "(v.lo + v.hi).lo + (v.lo + v.hi).hi"}[w]}, 1.0f);
}

static inline float${w} centred(const global float *x, const global float *centre, int j)
{
    return GLOBAL(float${w}, x + j) - GLOBAL(float${w}, centre + j);
}

static inline float${w} off_sketch(const global float *x, const global float *centre,
                                 const global Sketch *y, int j)
{
    return fma(convert_float${w}(GLOBAL(char${w}, CODES(y) + j)), -y->step, centred(x, centre, j));
}

// The squared length of x - centre - step * codes, rounded no worse than the formula is.
static inline float from_sketch(${takes}const global float *x, const global float *centre,
                                const global Sketch *y)
{
    float${w} s0 = 0.0f, s1 = 0.0f;
    int j = 0;
    for (; j + ${2 * w} <= D; j += ${2 * w}) {
% for v in range(2):
        const float${w} t${v} = off_sketch(x, centre, y, j + ${v * w});
        s${v} = fma(t${v}, t${v}, s${v});
% endfor
    }
    if (j + ${w} <= D) {
        const float${w} t = off_sketch(x, centre, y, j);
        s0 = fma(t, t, s0);
    }
    float s = total(s0 + s1);
    for (j = D / ${w} * ${w}; j < D; j++) {
        const float t = fma(CODES(y)[j], -y->step, x[j] - centre[j]);
        s = fma(t, t, s);
    }
    return s;
}

static void make_sketch(${takes}const global float *y, const global float *centre, global Sketch *sketch)
{
    float${w} widest = 0x1p-60f;
    int j = 0;
    for (; j + ${w} <= D; j += ${w}) {
        const float${w} z = fabs(centred(y, centre, j));
        widest = z > widest ? z : widest;
    }
    float reach = 0.0f;
    for (int lane = 0; lane < ${w}; lane++)
        reach = max(reach, ((float *)&widest)[lane]);
    for (; j < D; j++)
        reach = max(reach, fabs(y[j] - centre[j]));

    const float scale = 127.0f / reach;
    for (j = 0; j + ${w} <= D; j += ${w}) {
        const int${w} codes = convert_int${w}(centred(y, centre, j) * scale + 127.5f) - 127;
        GLOBAL(char${w}, CODES(sketch) + j) = convert_char${w}(codes);
    }
    for (; j < D; j++)
        CODES(sketch)[j] = (int)((y[j] - centre[j]) * scale + 127.5f) - 127;
    sketch->step = reach / 127.0f;

    // The second term covers the rounding of y - centre, and of x - centre for any x nearby.
    sketch->error = sqrt(from_sketch(${gives}y, centre, sketch) + D * FLT_MIN) * (1.0f + (D + 32) * EPSILON)
                  + 8 * EPSILON * sqrt((float)D) * reach;
}

// If |x - y| <= radius, then x is within radius + error of the sketch. Where the sketch
// overflowed, its error is infinite or NaN, and the point passes.
static inline bool may_be_within(${takes}const global float *x, const global float *centre,
                                 const global Sketch *y, float radius)
{
    const float reach = (radius + y->error) * (1.0f + (D + 32) * EPSILON);
    return !(from_sketch(${gives}x, centre, y) > reach * reach + D * FLT_MIN);
}

// A work-item sketches TOGETHER points.
kernel void sketch(${takes}const global float *points, int n, const global float *centre,
                   global char *sketches)
{
    const long first = get_global_id(0) * TOGETHER;
    for (long row = first; row < min(first + TOGETHER, (long)n); row++)
        make_sketch(${gives}points + row * D, centre, SKETCH(sketches, row));
}\
</%def>
