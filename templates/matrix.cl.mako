<%namespace name="topk" file="topk.mako"/>
<%namespace name="gpu" file="gpu.mako"/>
// matrix: brute force for a GPU as a matrix product, with d = ${p.shape.d} and k = ${p.shape.k}.
//
// |x - y|^2 = |x|^2 + |y|^2 - 2 x.y takes one instruction a dimension, where the formula takes
// two. It rounds differently, so it only rules points out. The rest are marked, and the
// kernel `merge` lets the formula decide among them. No distance is ever stored.
//
// A work-group takes ${p.query_panel} queries by ${p.point_panel} points, and a work-item 8 by 8 of them in registers:
// four 128-bit loads from local memory feed 64 multiply-adds.

#define D ${p.shape.d}
#define K ${p.shape.k}
#define SIDE ${p.side}  // a work-group is SIDE by SIDE work-items
#define GROUP (SIDE * SIDE)
#define PANEL (8 * SIDE)  // rows of each operand in a work-group
#define DEPTH ${p.depth}  // dimensions in a slab
#define SLABS ${p.slabs}  // slabs in a panel, which ends with a line of norms
#define SLAB (DEPTH * PANEL / 4)  // float4s in a slab
#define LOADS ${p.loads}  // float4s of a slab that a work-item fetches
#define HEIGHT (SLABS * DEPTH + 1)  // floats of a row

${topk.keys()}

// The bound. Let a and b be a query and a point less the centre, as rounded, and let
// N = |a|^2 + |b|^2, u = 2^-24, and g = 1.07 (D + 1) u, which bounds D + 1 roundings in a row
// for D up to a million. F is the formula's value. First suppose that nothing underflows.
//
// 1. Centring moves a - b by at most u (|a| + |b|), so the true squared distance is at least
//    |a - b|^2 - 4uN. The formula loses at most (D + 2) u of it, and |a - b|^2 <= 2N. So
//        F >= N - 2 a.b - (2D + 8) uN.
// 2. half_norm gives h(a) <= (1 - SLACK) (1 + g) |a|^2 / 2, and h(b) likewise.
// 3. The sum s starts at h(b) and takes away a.b. Its terms' sizes add up to at most N, so
//        s <= h(b) - a.b + gN.
// 4. Hence 2 (h(a) + s) <= N - 2 a.b - (SLACK - 3g) N <= F, as SLACK >= 3g + (2D + 9) u.
// 5. A point is dropped if s > fma(1/2, limit, -h(a)). Rounding is monotonic and s is a float,
//    so s exceeds the unrounded value too, and F > limit: the point is no neighbour.
//
// Underflow, gradual or flushed, adds at most e = 2^-126 to an operation's error. In centring
// that costs less than uN + e, for which step 4 has one u to spare. In the two norms, the sum,
// the formula and the threshold it costs less than 8 (D + 1) e, and FLOOR takes off more than that.
//
// Overflow can only raise F. Nothing else overflows while both norms are below 2^120, and a
// larger one becomes NaN, which fails the comparison in step 5: the point is marked.
//
// The slack grows with N, which is why rows are centred: N then reflects the data's spread, and
// not its distance from the origin. An outlier loosens only its own bounds.
#define SLACK ((6 * D + 16) * 0x1p-24f)
#define FLOOR ((D + 1) * 0x1p-123f)

static inline float half_norm(float norm)
{
    return norm < 0x1p120f ? fma(0.5f - 0.5f * SLACK, norm, -FLOOR) : NAN;
}

${gpu.row_at()}

// Lays centred rows out as [panel][dimension][row in panel], padded with zeros. A work-item's
// 8 rows lie as two float4s, half a panel apart. So the work-items of a warp read adjacent
// float4s from local memory, and meet no bank conflict.
kernel void arrange(const global float *restrict rows, int count, int stride,
                    const global float *restrict centre, global float *restrict panels)
{
    const int place = get_global_id(0), i = place % PANEL;
    if (place - i >= count)
        return;
    const global float *row = rows + (long)row_at(place, stride, count) * D;
    global float *panel = panels + (long)(place - i) * HEIGHT;
    const int column = i / 8 * 4 + i % 4 + (i & 4 ? PANEL / 2 : 0);

    float norm = 0.0f;
    for (int j = 0; j < SLABS * DEPTH; j++) {
        const float a = place < count && j < D ? row[j] - centre[j] : 0.0f;
        panel[j * PANEL + column] = a;
        norm = fma(a, a, norm);
    }
    panel[SLABS * DEPTH * PANEL + i] = half_norm(norm);
}

// A slab goes from global memory to registers while the one before is multiplied...
static inline void fetch(float4 *held, const global float4 *slab)
{
    #pragma unroll
    for (int i = 0; i < LOADS; i++)
        held[i] = slab[min(i * GROUP + (int)get_local_id(0), SLAB - 1)];
}

// ...and then on to local memory.
static inline void stage(local float4 *slab, const float4 *held)
{
    #pragma unroll
    for (int i = 0; i < LOADS; i++)
        if (i * GROUP + get_local_id(0) < SLAB)
            slab[i * GROUP + get_local_id(0)] = held[i];
}

// Takes a slab's share of the dot products of 8 queries x and 8 points y from their sums.
static inline void multiply(float8 *s, const local float4 *x, const local float4 *y)
{
    #pragma unroll
    for (int j = 0; j < SLAB; j += 2 * SIDE) {
        const float8 a = (float8)(x[j], x[j + SIDE]), b = (float8)(y[j], y[j + SIDE]);
% for i in range(8):
        s[${i}] = fma((float8)-a.s${i}, b, s[${i}]);
% endfor
    }
}

// Bit i says whether the i-th point cannot be ruled out.
static inline uchar survivors(float8 s, float threshold)
{
    const int8 bits = ~(s > threshold) & (int8)(1, 2, 4, 8, 16, 32, 64, 128);
    const int4 folded = bits.lo | bits.hi;
    return folded.x | folded.y | folded.z | folded.w;
}

// A work-group takes one panel of the points from `begin` and one of queries, so a few queries
// are enough to fill the device. A query has `pitch` bits of marks.
${gpu.group_kernel()}
void mark(const global float4 *restrict points, int begin,
          const global float4 *restrict queries, int q,
          const global long *restrict keys, global uchar *restrict marks, int pitch)
{
    local float4 xs[2][SLAB], ys[2][SLAB];  // two of each, so a slab needs only one barrier
    local float thresholds[PANEL];
    const int line = get_local_id(0) / SIDE, column = get_local_id(0) % SIDE;
    const int first = get_group_id(1) * PANEL, offset = get_group_id(0) * PANEL;
    const global float4 *x = queries + (long)first / 4 * HEIGHT;
    const global float4 *y = points + (long)(begin + offset) / 4 * HEIGHT;

    float4 next_x[LOADS], next_y[LOADS];
    fetch(next_x, x);
    fetch(next_y, y);

    const global float *norms = (const global float *)(x + SLABS * SLAB);
    for (int i = get_local_id(0); i < PANEL; i += GROUP) {
        const long worst = keys[(long)min(first + i, q - 1) * K + K - 1];
        thresholds[i] = fma(0.5f, as_float(distance_bits(worst)), -norms[i]);
    }

    float8 s[8];
    #pragma unroll
    for (int i = 0; i < 8; i++)
        s[i] = (float8)(y[SLABS * SLAB + 2 * column], y[SLABS * SLAB + 2 * column + 1]);

    #pragma unroll 1
    for (int slab = 0; slab < SLABS; slab++) {
        stage(xs[slab % 2], next_x);
        stage(ys[slab % 2], next_y);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slab + 1 < SLABS) {
            fetch(next_x, x + (slab + 1) * SLAB);
            fetch(next_y, y + (slab + 1) * SLAB);
        }
        multiply(s, xs[slab % 2] + line, ys[slab % 2] + column);
    }

    marks += ((long)(first + 8 * line) * pitch + offset) / 8 + column;
    #pragma unroll
    for (int i = 0; i < 8; i++)
        marks[i * (pitch / 8)] = survivors(s[i], thresholds[8 * line + i]);
}
