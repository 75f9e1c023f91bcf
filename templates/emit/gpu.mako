## The steps of the GPU's launchers.
<%namespace name="shared" file="/emit/shared.mako"/>

<%def name="direct(p)">\
search(begin=0, end=n, first=0, last=q)\
</%def>

<%def name="arrange(p)">\
% if p.centred:
centre = np.median(points, axis=0)  # float[d]; any centre gives the right answer
% endif
arrange(rows=points, count=n, places=${shared.padded("n", p.point_panel)}, ${f"width={p.point_panel}, " * (not p.centred)}panels=point_panels)
arrange(rows=queries, count=q, places=${shared.padded("q", p.query_panel)}, ${f"width={p.query_panel}, " * (not p.centred)}panels=query_panels,
        stride=1)\
</%def>

<%def name="scan(p)">\
shares = 1  # of the points; more of them fill a large card when there are few queries
work_groups = ceil(q / ${p.query_panel}) * shares
${shared.buffers(p)}
stride = 1
${arrange(p)}
search(begin=0, end=n, span=ceil(n / (shares * ${p.tile})) * ${p.tile})
merge()\
</%def>

<%def name="mark(p)">\
pitch = 8192  # the most points in a stage: any multiple of ${p.stage_unit}
pairs = ${shared.padded("q", p.query_panel)} * pitch
${shared.buffers(p, but=["rows"])}
${shared.stride()}
% if "point_codes" in p.layout.buffers:
${shared.encode_points(p)}
${shared.encode_queries(p)}
% else:
${arrange(p)}
% endif
if allowed is None:
    admitted = None
else:
    admit()

begin, budget = 0, n  # with that budget, no query is given up
while begin < n:
    end = min(begin + min(max(begin, ${p.stage_unit}), pitch), n)
    if begin >= k:
        mark()
    merge()
    begin = end\
</%def>

<%def name="group_tree(p)">\
${shared.buffers(p)}
leaf, fan = ${p.leaf}, ${p.fan}
number_rows()
left = 2 ** ceil(log2(n)) // 2  # points in the left half of a node
while left >= ${p.chunk}:
    rest = n % (2 * left)
    end = n if rest > left else n - rest
    start_median()
    for byte in 1, 2, 3:
        narrow_median()
    halve()
    left //= 2
finish_chunks()
${shared.boxes(p)}

count = ceil(n / leaf)
locate()
count_homes()
place_homes()
order_queries()
search(first=0, last=q, budget=2**31 - 1)  # with that budget, no query is given up\
</%def>

<%def name="group_sweep(p)">\
search(last=q, shares=1, span=n)  # with more shares, each has its own keys\
</%def>
