## How points get into cells, and the register tile that the search shares with that.
<%namespace name="dots" file="/common/dots.mako"/>
<%!
    from codegen.families.cells import CELL_SHIFT, RADIUS_DROPPED_BITS, RADIUS_SHIFT
%>

## The sums s{row}_{vector} between the rows of codes x0, x1... and the vectors of `tile`.
<%def name="multiply(p, depth=8)">\
<% w, vectors, rows = p.dot.width, range(p.vectors), range(p.rows) %>\
% for r in rows:
${" " * depth}uint${w} ${", ".join(f"s{r}_{v} = as_uint{w}(tile[{v} * (WORDS + 1)])" for v in vectors)};
% endfor
${" " * depth}#pragma unroll 2
${" " * depth}for (int i = 1; i <= WORDS; i++) {
${" " * depth}    const int${w} ${", ".join(f"y{v} = tile[{v} * (WORDS + 1) + i]" for v in vectors)};
% for r in rows:
  % for v in vectors:
${" " * depth}    s${r}_${v} = add_products(s${r}_${v}, x${r}[i], y${v});
  % endfor
% endfor
${" " * depth}}\
</%def>

## The lane-wise least of a row's scores.
<%def name="least(r, count)">${"min(" * (count - 1)}score(s${r}_0)${"".join(f", score(s{r}_{v}))" for v in range(1, count))}</%def>

<%def name="kernels(p)">\
<% w, vectors, rows = p.dot.width, range(p.vectors), range(p.rows) %>\
static inline int cell_of(long place)
{
    return place >> ${CELL_SHIFT};
}

// Finds the nearest centre for ROWS rows of codes.
__attribute__((noinline${dots.attribute(p.dot)}))
static void find_homes(${takes}const global int *row_codes, const global Summary *summaries, long first,
                       int last, const global int${w} *centre_codes, int cells, global long *places)
{
    const global int ${", ".join(f"*x{r} = row_codes + min(first + {r}, last - 1L) * (WORDS + 1)" for r in rows)};
    int${w} best[ROWS], homes[ROWS];  // in each lane: a score, and the vector that has it
    for (int r = 0; r < ROWS; r++)
        best[r] = INT_MAX, homes[r] = 0;
    for (int at = 0; at < cells / LANES; at += VECTORS) {
        const global int${w} *tile = centre_codes + (long)at * (WORDS + 1);
${multiply(p)}
% for r in rows:
  % for v in vectors:
        homes[${r}] = score(s${r}_${v}) < best[${r}] ? at + ${v} : homes[${r}], best[${r}] = min(best[${r}], score(s${r}_${v}));
  % endfor
% endfor
    }
    for (int r = 0; r < ROWS && first + r < last; r++) {
        int least = INT_MAX;
        for (int lane = 0; lane < LANES; lane++)
            least = min(least, ((const int *)&best[r])[lane]);
        const int lane = first_lane(lane_mask(best[r] == least));
        const long home = ((const int *)&homes[r])[lane] * LANES + lane;
        const float apart = sqrt((float)max(2L * least + summaries[first + r].norm, 0L));
        places[first + r] = home << ${CELL_SHIFT} | (long)(as_int(apart) >> ${RADIUS_DROPPED_BITS}) << ${RADIUS_SHIFT} | first + r;
    }
}

// Gives the vectors first..last-1, which are coded as queries, their places: a cell, the distance
// to its centre, and the vector's own number. The centres are coded as points.
kernel void assign(${takes}const global int *row_codes, const global Summary *summaries, int first,
                   int last, const global int${w} *centre_codes, int cells, global long *places)
{
    const long begin = first + get_global_id(0) * 16 * ROWS;
    for (long row = begin; row < min(begin + 16 * ROWS, (long)last); row += ROWS)
        find_homes(${gives}row_codes, summaries, row, last, centre_codes, cells, places);
}

// Puts the points' codes in the order of `rows`, negated and interleaved as a point's are.
kernel void arrange(${takes}const global int *row_codes, const global int *rows, int n,
                    global int *point_codes)
{
    const long begin = get_global_id(0) * 256;
    for (long place = begin; place < min(begin + 256, (long)n); place++) {
        fetch(row_codes + (long)rows[min(place + 12, n - 1L)] * (WORDS + 1), min(4 * WORDS + 4, 512));
        const global int *from = row_codes + (long)rows[place] * (WORDS + 1);
        global int *to = point_codes + place / LANES * LANES * (WORDS + 1) + place % LANES;
        to[0] = from[0];
        for (int i = 1; i <= WORDS; i++)
            to[i * LANES] = as_int((uchar4)OFFSET - as_uchar4(from[i]));
    }
}\
</%def>
