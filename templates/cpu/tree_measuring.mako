## What the CPU's walks of the tree share.
<%namespace name="sizes" file="/common/sizes.mako"/>

<%def name="boxes(p)">\
<% f = p.fan %>\
// The distance from x to the nearest point of each of a node's boxes.
static inline int${f} measure_boxes(${takes}const global float *x, const global float${f} *node)
{
    float${f} s = 0.0f;
    ${sizes.unroll(p, 16, 1 if p.shape.general else 4)}
    for (int j = 0; j < D; j++) {
        const float${f} own = x[j], low = node[2 * j], high = node[2 * j + 1];
        const float${f} raised = own > low ? own : low;
        s = accumulate_bound${f}(s, own, raised < high ? raised : high);
    }
    return as_int${f}(s);
}\
</%def>

## The distances s0, s1... from x to the points of the leaf `number`. `leaf` ends at their rows.
<%def name="leaf(p)">\
<% w, vectors = p.width, range(p.leaf // p.width) %>\
    const global float${w} *leaf = (const global float${w} *)(leaves + number * (D + 1) * LEAF);
    float${w} ${", ".join(f"s{v} = 0.0f" for v in vectors[:8])};
% if len(vectors) > 8:
    float${w} ${", ".join(f"s{v} = 0.0f" for v in vectors[8:])};
% endif
    ${sizes.unroll(p, 16, 1 if p.shape.general else 4)}
    for (int j = 0; j < D; j++, leaf += ${len(vectors)}) {
% for v in vectors:
        s${v} = accumulate${w}(s${v}, (float${w})x[j], leaf[${v}]);
% endfor
    }\
</%def>
