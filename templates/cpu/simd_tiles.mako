## The register tile of the CPU's brute force.
<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="distance" file="/common/distance.mako"/>
<%namespace name="lanes" file="/common/lanes.mako"/>
<%namespace name="topk" file="/common/topk.mako"/>
<%namespace name="screen" file="/cpu/screen.mako"/>
<%namespace name="sizes" file="/common/sizes.mako"/>

<%def name="constants(p)">\
${sizes.define(p)}
#define VECTORS ${p.vectors}  // vectors of queries in a tile
#define PANEL ${p.query_panel}  // queries in a tile
#define ROWS ${p.rows}  // points in a tile
#define PANELS ${p.panels}  // panels of a work-item
// Points that stay in cache, in 16 KiB, while all panels pass over them.
#define CHUNK (ROWS * clamp(4096 / (D * ROWS), 4, 256))
% if not p.shape.storage.is_plain:
#define SLICE 128  // coordinates that become floats at a time

${stored.reader(p.width)}

${stored.slices(p.width)}
% endif

${lanes.fetch()}
</%def>

## The sums s{row}_{vector} between a panel and the points from `row`.
<%def name="sums(p, vectors, rows)">\
<% w = p.width %>\
        // The last tile repeats its final point.
% for r in rows:
        ${stored.kind()}y${r} = ${stored.row(f"min(row + {r}, end - 1)")};
% endfor

% for r in rows:
        float${w} ${", ".join(f"s{r}_{v} = 0.0f" for v in vectors)};
% endfor
% if not p.shape.storage.is_plain:
        const global Element *next[${len(rows)}];  // the rows of the next tile
        for (int r = 0; r < ${len(rows)}; r++)
            fetch_line(next[r] = ${stored.row(f"min(row + {len(rows)} + r, end - 1)")}.elements);
        for (int first = 0; first < D; first += SLICE) {
            const int size = min(SLICE, D - first);
            float ys[${len(rows)}][SLICE];
  % for r in rows:
            read_slice(${gives}y${r}, first, size, ys[${r}]);
  % endfor
            #pragma unroll 2
            for (int j = 0; j < size; j++) {
                // A line at a time, so that the wait for memory is spread over the arithmetic.
                if (j % 2 == 0)
                    fetch_line(next[j / 2 % ${len(rows)}] + first + (j | 15));
  % for v in vectors:
                const float${w} x${v} = panel[(first + j) * VECTORS + ${v}];
  % endfor
  % for r in rows:
    % for v in vectors:
                s${r}_${v} = accumulate${w}(s${r}_${v}, x${v}, (float${w})ys[${r}][j]);
    % endfor
  % endfor
            }
        }\
<% return STOP_RENDERING %>
% endif
<% is_started = p.screened and len(vectors) == 1 %>\
${screen.one_query(p, rows) if is_started else ""}\
        ${sizes.unroll(p, 8, 2)}
        for (int j = ${"done" if is_started else 0}; j < D; j++) {
% if (len(vectors) == 1 or p.screened) and (p.shape.general or p.shape.d >= 16):
            fetch_line(y0 + ${len(rows)} * (D + j));  // of the next tile, or so few queries would wait for it
% endif
% for v in vectors:
            const float${w} x${v} = panel[j * VECTORS + ${v}];
% endfor
% for r in rows:
  % for v in vectors:
            s${r}_${v} = accumulate${w}(s${r}_${v}, x${v}, (float${w})y${r}[j]);
  % endfor
% endfor
        }\
</%def>

## Opens a block for a tile with a sum below its query's `limit`. The sums are then in `tile`.
<%def name="if_any_is_nearer(p, vectors, rows)">\
<% w = p.width %>\
% for s in (f"s{r}_{v}" for r in rows for v in vectors if p.shape.power == distance.module.JACCARD):
        ${s} = ${distance.finished(p.shape, s, w)};
% endfor
        int${w} least, nearer = 0;
% for v in vectors:
        least = as_int${w}(s0_${v});
  % for r in rows[1:]:
        least = min(least, as_int${w}(s${r}_${v}));
  % endfor
        nearer |= least < ((const int${w} *)limit)[${v}];
% endfor
        if (lane_mask(nearer)) {
            const float${w} tile[] = {
% for r in rows:
                ${", ".join(f"s{r}_{v}" for v in vectors)},
% endfor
            };\
</%def>

<%def name="scan(name, vectors, rows)">\
__attribute__((noinline))
static void ${name}(${takes}${stored.parameters()}, int begin, int end,
        const global float${p.width} *panel, const global uchar *allowed, int *limit, global long *lists)
{
${screen.queries(p, vectors) if p.screened else ""}\
    for (int row = begin; row < end; row += ${rows}) {
        while (!is_allowed(allowed, row))  // so the time follows the rows that are allowed
            if (++row == end)
                return;
${sums(p, range(vectors), range(rows))}
${screen.finish(p, vectors, rows) if p.screened else ""}
${if_any_is_nearer(p, range(vectors), range(rows))}
            collect(${gives}(const int *)tile, ${vectors}, row, min(row + ${rows}, end), allowed, limit, lists);
        }
    }
}\
</%def>

## Emits `scan` and `scan_few`, which keep each query's k nearest, and all that they need.
<%def name="scans(p, with_few=True)">\
<% w = p.width %>\
${constants(p)}

${screen.functions(p) if p.screened else distance.accumulate(p.shape, w)}

${topk.keys()}

${topk.best_list(p)}

${topk.allowed()}

${lanes.mask(w)}

// The rare path: enters a tile's distances into their queries' lists.
__attribute__((noinline))
static void collect(${takes}const int *tile, int vectors, int row, int end,
                    const global uchar *allowed, int *limit, global long *lists)
{
    for (; row < end; row++, tile += ${w} * vectors) {
        uint hits = 0;
        for (int v = 0; v < vectors; v++)
            hits |= lane_mask(((const int${w} *)tile)[v] < ((const int${w} *)limit)[v]) << ${w} * v;
        for (hits *= is_allowed(allowed, row); hits; hits &= hits - 1) {
            const int lane = first_lane(hits);
            global long *best = lists + (long)lane * K;
            insert(${gives}best, neighbour(as_float(tile[lane]), row));
            limit[lane] = distance_bits(worst(${gives}best));
        }
    }
}

// Scans the points begin..end-1 for one panel. Rows come in order, so a point must be strictly
// nearer than the k-th best, whose distance is in `limit`.
${scan("scan", p.vectors, p.rows)}
% if with_few:

// The same for a panel whose queries are all in its first vector.
${scan("scan_few", 1, 8)}
% endif
</%def>
