## The steps that several launchers share.
<%!
    from math import isqrt

    from codegen.recipe import Amount
%>

## The recipe's buffers, less those that the steps make as arrays.
<%def name="buffers(p, but=())">\
% for name, amount in p.recipe.buffers.items():
  % if name not in but:
${name} = buffer(${amount})
  % endif
% endfor
</%def>

<%def name="padded(count, size)">${Amount(count, size, per=size)}</%def>

<%def name="stride()">\
stride = round(0.618 * n)  # scatters the points, so that the first are a fair sample
while gcd(stride, n) > 1:
    stride += 1\
</%def>

<%def name="coding(p)">\
# Any centre and scale give the right answer, if the scale lies between 2**-60 and 2**60.
centre = np.float32([*points.mean(axis=0), 0])
centred = np.vstack([points, queries]) - centre[:d]
widest, longest = abs(centred).max() + 1e-9, np.linalg.norm(centred, axis=1).max() + 1e-9
scale, shift = min(${p.dot.reach} / widest, ${isqrt(1 << p.dot.sum_bits - 1)} / longest), 0
first = 0\
</%def>

<%def name="largest_error(name='error')">\
errors = point_summaries.view(np.float32)[::3]
${name} = errors[np.isfinite(errors)].max(initial=0)\
</%def>

<%def name="encode_points(p)">\
${coding(p)}
rows = np.int32(np.arange(n) * stride % n)
encode(vectors=points, last=n, group=${p.point_panel}, are_queries=0,
       codes=point_codes, summaries=point_summaries)
${largest_error()}\
</%def>

<%def name="encode_queries(p)">\
order = np.int32(np.arange(q))
encode(vectors=queries, rows=order, last=q, group=${p.query_panel}, are_queries=1, codes=query_codes)\
</%def>

## From the rows in the order of the leaves to a tree's leaves and boxes.
<%def name="boxes(p)">\
below, nodes = 0, ceil(n / (leaf * fan))
fill_leaves(count=nodes * fan)
while nodes > 1:
    enclose(count=ceil(nodes / fan) * fan)
    below, nodes = below + nodes, ceil(nodes / fan)\
</%def>
