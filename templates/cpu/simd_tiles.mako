## The register tile of the CPU's brute force.
<%namespace name="stored" file="/common/points.mako"/>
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
#define STRETCH 128  // coordinates that become floats at a time

${stored.reader(p.width)}

${stored.stretches(p.width)}
% endif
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
        for (int first = 0; first < D; first += STRETCH) {
            const int size = min(STRETCH, D - first);
            float ys[${len(rows)}][STRETCH];
  % for r in rows:
            read_stretch(${gives}y${r}, first, size, ys[${r}]);
  % endfor
            #pragma unroll 2
            for (int j = 0; j < size; j++) {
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
        ${sizes.unroll(p, 8, 2)}
        for (int j = 0; j < D; j++) {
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
