## The steps of the CPU's launchers.
<%namespace name="shared" file="/emit/shared.mako"/>
<%!
    from codegen.families import cells as family
    from codegen.shape import PREFIX_STEP, longest_prefix, round_up
%>

<%def name="sort()">\
keys = np.sort(keys.view(np.int64).reshape(q, k))\
</%def>

<%def name="simd(p)">\
panels = np.pad(queries, ((0, -q % ${p.query_panel}), (0, 0))).reshape(-1, ${p.query_panel}, d).transpose(0, 2, 1)
search(queries=panels, first=0, last=q, shares=1, span=n)
% if not p.sorts:
${sort()}
% endif
</%def>

<%def name="tree(p)">\
${shared.buffers(p)}
leaf, fan = ${p.leaf}, ${p.fan}
split(span=max(2 ** ceil(log2(n)), 2 * leaf), stop=leaf, nodes=1, spare=order)
${shared.boxes(p)}

homes = buffer(q * 2)
locate(count=ceil(n / leaf))
search(order=np.int32(homes.view(np.uint16).argsort()), first=0, last=q)
% if not p.sorts:
${sort()}
% endif
</%def>

<%def name="blocks(most)">\
work_items, per_block = 4, ${most}  # a work-item for each core takes so many queries at a time
queries_at_once = work_items * per_block\
</%def>

<%def name="search_blocks()">\
outcomes = buffer(q)  # not 0 for a query that the bound failed; it needs another kernel
search(last=q, guess=0, budget=2**31 - 1, blocks_taken=buffer(4))
${sort()}\
</%def>

<%def name="filter(p)">\
${blocks(p.queries_per_item)}
${shared.buffers(p, but=["rows"])}
${shared.stride()}
${shared.encode_points(p)}
${shared.encode_queries(p)}
${search_blocks()}\
</%def>

<%def name="project(p)">\
${blocks(p.queries_per_item)}
lead = ${longest_prefix(p.shape.d)}  # the PCA prefix's length; knn may choose a lower multiple of ${PREFIX_STEP}
query_lead_words = ${shared.padded("q", p.query_panel)} * (lead // 4 + 1)
${shared.buffers(p, but=["rows"])}
${shared.stride()}
${shared.encode_points(p)}
${shared.encode_queries(p)}

# Any directions will do too, if their matrix has a norm of at most 1.
strongest = np.linalg.svd(centred[:n], full_matrices=False)[2][: lead - 1]
directions = np.pad(0.999 * strongest, ((0, ${round_up(longest_prefix(p.shape.d), 2 * p.width)} - len(strongest)), (0, 0)))
basis = np.float32(directions.reshape(-1, ${2 * p.width}, d).transpose(0, 2, 1))
lead_scale, lead_shift = min(scale, ${p.prefix_dot.reach} / longest), 0
encode_lead(vectors=points, last=n, group=${p.rows}, are_queries=0, scale=lead_scale,
            codes=point_leads, summaries=point_summaries)
${shared.largest_error("lead_error")}
encode_lead(vectors=queries, rows=order, last=q, group=${p.query_panel}, are_queries=1,
            scale=lead_scale, codes=query_leads, summaries=lead_summaries)
${search_blocks()}\
</%def>

<%def name="sweep(p)">\
# With more shares, each has its own lists, work-items and keys.
lists, work_items = ${shared.padded("q", p.query_panel)}, ceil(q / ${p.queries_per_item})
${shared.buffers(p)}
centre = np.float32(points.mean(axis=0))  # any will do
encode(high=None, codes=high)
% if p.bits == 8:
encode(codes=low)
% endif
search(last=q, shares=1, stride=1, budget=2**31 - 1${", low=None" * (p.bits == 4)})
${sort()}\
</%def>

<%def name="cells(p)">\
cells = ${p.tile}  # a multiple of that, up to ${family.MOST_CELLS}; knn gives each ${family.POINTS_PER_CELL} points or more
${blocks(family.PAIRS_IN_A_BLOCK // family.MOST_CELLS)}
pairs = queries_at_once * cells
${shared.buffers(p, but=["rows"])}
${shared.coding(p)}
centres = points[np.arange(cells) * n // cells]  # any will do; those of k-means are faster
centre_codes = buffer(cells * ${4 * (p.words + 1)})
encode(vectors=centres, rows=np.int32(np.arange(cells)), last=cells, group=${p.point_panel},
       are_queries=0, codes=centre_codes, summaries=buffer(cells * 12))
words = centre_codes.view(np.int8).reshape(-1, ${p.words + 1}, ${p.point_panel}, 4)[:, 1:]
coded = words.transpose(0, 2, 1, 3).reshape(cells, -1).astype(float)
gaps = np.linalg.norm(coded[:, None] - coded, axis=2)
closeness = np.float32((gaps > 0) * (1 - 2**-20) / np.maximum(gaps, 1))

group, are_queries, is_bounded = 1, 1, ${int(p.shape.d <= family.LONGEST_EXACT_ROW)}
encode(vectors=points, rows=np.int32(np.arange(n)), last=n,
       codes=row_codes, summaries=point_summaries)
${shared.largest_error()}
assign(summaries=point_summaries, last=n)
places = np.sort(places.view(np.int64))  # a cell, the distance to its centre, and a row
rows = np.int32(places % 2**${family.RADIUS_SHIFT})
arrange()
starts = np.int32(places.searchsorted(np.arange(cells + 1) << ${family.CELL_SHIFT}))
ends = starts[:-1, None] + np.diff(starts)[:, None] * np.arange(1, ${family.SHELLS + 1}) // ${family.SHELLS}
lasts = places.take(np.maximum(ends - 1, starts[:-1, None]), mode="clip") % 2**${family.CELL_SHIFT}
shells = np.int32(lasts >> ${family.RADIUS_SHIFT} << ${family.RADIUS_DROPPED_BITS})  # the bits of floats

encode(vectors=queries, rows=np.int32(np.arange(q)), last=q, codes=query_codes)
order = buffer(q * 8)
assign(row_codes=query_codes, last=q, places=order)
order = np.sort(order.view(np.int64))
${search_blocks()}\
</%def>
