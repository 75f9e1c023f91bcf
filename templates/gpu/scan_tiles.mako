## What the two forms of the scan share: panels, tiles, and the sums of a run of points.
<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="sizes" file="/common/sizes.mako"/>
<%namespace name="gpu" file="/gpu/gpu.mako"/>

<%def name="describe(p)">\
// Queries and points lie in panels, dimension by dimension. So neighbouring work-items read
// neighbouring floats of their queries, and one 128-bit load gives all of them four points.
% if p.depth:
// A work-group copies each tile of points to local memory, once for all its queries. There
// every work-item reads the same address, which is a broadcast and meets no bank conflict.
% endif
% if p.queries > 1:
// A work-item has ${p.queries} queries, so each load of points feeds ${p.queries} times the arithmetic.
% endif
//\
</%def>

<%def name="constants(p)">\
${sizes.define(p)}
#define GROUP ${p.group}  // work-items in a work-group
#define QUERIES ${p.queries}  // of a work-item
#define PANEL (GROUP * QUERIES)  // queries of a work-group
#define TILE ${p.tile}  // points in a panel
#define RUN ${p.run}  // points whose sums are in registers together
% if p.sliced or p.shape.general:
#define DEPTH ${p.depth}  // dimensions of a tile in local memory at once
% endif
</%def>

## Emits the kernel `arrange`, and `stage`, `advance` and `below`.
<%def name="functions(p)">\
${gpu.row_at()}

${stored.reader()}

// Lays rows out as [panel][dimension][row in panel], and pads the last panel with zeros.
kernel void arrange(${takes}${stored.parameters("rows", restrict=True, or_floats=True)}, int count, int stride,
                    int width, global float *restrict panels)
{
    const int place = get_global_id(0), panel = place / width;
    if (panel * width >= count)
        return;
    ${stored.kind()}row = ${stored.row("row_at(place, stride, count)", "rows", are_floats="are_floats")};
    global float *column = panels + (long)panel * D * width + place % width;
    for (int j = 0; j < D; j++)
        column[j * width] = place < count ? ${stored.value("row", "j")} : 0.0f;
}

% if p.depth:
// The whole work-group copies some dimensions of a tile, in coalesced 128-bit loads.
static inline void stage(local float4 *staged, const global float4 *tile, int dimensions)
{
    barrier(CLK_LOCAL_MEM_FENCE);  // nobody still reads what was there
    for (int i = get_local_id(0); i < dimensions * TILE / 4; i += GROUP)
        staged[i] = tile[i];
    barrier(CLK_LOCAL_MEM_FENCE);
}

% endif
// Adds one dimension to the sums between a work-item's queries x and a run of points y.
__attribute__((always_inline))
static inline void advance(float4 s[QUERIES][RUN / 4], const global float *x,
                           const ${"local" if p.depth else "global"} float4 *y)
{
    #pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        #pragma unroll
        for (int v = 0; v < RUN / 4; v++)
            s[i][v] = accumulate4(s[i][v], x[i * GROUP], y[v]);
    }
}

// Bit i says whether the bits of a run's i-th distance are below `limit`.
static inline uint below(const float4 *s, int limit)
{
    uint4 bits = 0;
    #pragma unroll
    for (int v = 0; v < RUN / 4; v++)
        bits |= as_uint4(as_int4(s[v]) < limit) & (uint4)(1, 2, 4, 8) << 4 * v;
    return bits.x | bits.y | bits.z | bits.w;
}\
</%def>

## Given a count that the step does not divide, clang would unroll the whole loop, and spill.
<%def name="each_dimension(p, statement)">\
<% rest = 0 if p.shape.general else p.shape.d % p.step %>\
        #pragma unroll ${p.step}
        for (int j = 0; j < ${f"D - {rest}" if rest else "D"}; j++)
            ${statement}\
% if rest:

        #pragma unroll
        for (int j = D - ${rest}; j < D; j++)
            ${statement}\
% endif
</%def>

## The loop over a tile's runs. Its body is given the sums `s` of the run that starts at `run`.
<%def name="each_run(p)">\
% if p.depth and not p.sliced:
    stage(staged, tile, D);
% endif
    #pragma unroll 1
    for (int run = 0; run < TILE; run += RUN) {
        float4 s[QUERIES][RUN / 4] = {{0.0f}};
% if p.sliced:
        #pragma unroll 1
        for (int from = 0; from < D; from += DEPTH) {
            const int dimensions = min(DEPTH, D - from);
            stage(staged, tile + from * (TILE / 4), dimensions);
            #pragma unroll ${p.step}
            for (int j = 0; j < dimensions; j++)
                advance(s, x + (from + j) * PANEL, staged + j * (TILE / 4) + run / 4);
        }
% else:
${each_dimension(p, f"advance(s, x + j * PANEL, {'staged' if p.depth else 'tile'} + j * (TILE / 4) + run / 4);")}
% endif
${caller.body()}\
    }
</%def>

<%def name="declare_staged(p)">\
% if p.depth:
    local float4 staged[${"DEPTH" if p.sliced or p.shape.general else "D"} * TILE / 4];
% endif
</%def>
