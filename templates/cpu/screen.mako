## What turns the CPU's brute force into the screen of knn/search/screen.py.
<%namespace name="distance" file="/common/distance.mako"/>

## Emits `accumulate`, `squares_of` and `bounds`.
<%def name="functions(p)">\
<% w, is_product = p.width, p.screened != "formula" %>\
// This program is a screen. It takes the rows as the user gave them, unchecked,
// and lists those with the lowest lower bounds on their distances.
% if is_product:
static inline float${w} accumulate${w}(float${w} s, float${w} x, float${w} y)
{
    return fma(x, y, s);
}
% else:
${distance.accumulate(p.shape, w)}
% endif

typedef float${w} __attribute__((aligned(4))) Floats;

static inline float sum_of(float${w} s)
{
    return dot(${ {4: "s", 8: "s.lo + s.hi", 16: "s.lo.lo + s.lo.hi + s.hi.lo + s.hi.hi"}[w] }, 1.0f);
}

static inline float squares_of(${takes}const global float *y)
{
    float${w} s = 0.0f;
    int j = 0;
    for (; j + ${w} <= D; j += ${w})
        s = fma(*(const global Floats *)(y + j), *(const global Floats *)(y + j), s);
    float sum = sum_of(s);
    for (; j < D; j++)
        sum = fma(y[j], y[j], sum);
    return sum;
}

// Turns a point's sums with some queries into lower bounds. `xx` and `yy` are the squared lengths,
// which include TINY for what may have underflowed. In any order, a sum of D terms is off by at most
// D roundings of the sum of their sizes. ERROR covers the three sums here, the rounding of a query to
// float32, and the sums from which the distance will be computed.
#define TINY 0x1p-100f
#define ERROR ((4 * D + 64) * 0x1p-24f)
static inline float${w} bounds(${takes}float${w} s, float${w} xx, float yy)
{
% if p.screened == "square":
    float${w} bound = (xx + yy) * (1.0f - 2 * ERROR) - 2.0f * s - 4 * TINY;  // on the square
% elif p.screened == "angle":
    float${w} bound = 1.0f - 2 * ERROR - s * (1.0f / sqrt(xx)) * (1.0f / sqrt(yy));
    bound = min(xx, (float${w})yy) > 0x1p-60f ? bound : -INFINITY;
% elif p.screened == "product":
    float${w} bound = -s - ERROR * sqrt(xx) * sqrt(yy) - TINY;  // on the negated product
% else:
    float${w} bound = s * (1.0f - ERROR) - 0x1p-23f * sqrt((float)D) * sqrt(xx);
% endif
    bound = xx + yy < 0x1p100f ? bound : -INFINITY;  // so a row that is not finite comes first

    // Keys must not be negative, so a bound gives up its last bit for an order that includes its sign.
    const int${w} bits = as_int${w}(bound);
    return as_float${w}(((bits ^ (bits >> 31 & INT_MAX)) >> 1) + (1 << 30));
}\
</%def>

## The queries' squared lengths, for a scan with so many `vectors`.
<%def name="queries(p, vectors)">\
    float${p.width} ${", ".join(f"xx{v} = TINY" for v in range(vectors))};
    for (int j = 0; j < D; j++)
        ${", ".join(f"xx{v} = fma(panel[j * VECTORS + {v}], panel[j * VECTORS + {v}], xx{v})" for v in range(vectors))};
</%def>

## Starts the sums of a tile with one vector, and leaves `done` coordinates in them.
<%def name="one_query(p, rows)">\
<% w = p.width %>\
        // A bound may be summed in any order, so a single query takes ${w} coordinates at a time.
        int done = 0;
        if (${"false" if p.shape.power > 2 else "limit[1] == 0"}) {  // as the lanes without a query have
            for (; done + ${w} <= D; done += ${w}) {
                const global float *own = (const global float *)(panel + done * VECTORS);
                const float${w} x = (float${w})(${", ".join(f"own[{i} * PANEL]" for i in range(w))});
% for r in rows:
                fetch_line(y0 + ${len(rows)} * (D + done) + ${r * w});
                s${r}_0 = accumulate${w}(s${r}_0, x, *(const global Floats *)(y${r} + done));
% endfor
            }
            ${", ".join(f"s{r}_0 = sum_of(s{r}_0)" for r in rows)};
        }
</%def>

## Turns a tile's sums into bounds.
<%def name="finish(p, vectors, rows)">\
% for r in range(rows):
        const float yy${r} = squares_of(${gives}y${r}) + TINY;
        ${", ".join(f"s{r}_{v} = bounds({gives}s{r}_{v}, xx{v}, yy{r})" for v in range(vectors))};
% endfor
</%def>
