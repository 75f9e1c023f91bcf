<%namespace name="dots" file="/common/dots.mako"/>
// Tries the ${p.instructions} instructions. Where the compiler lacks them the kernel does nothing,
// so that this finding is cached like any other binary.

#ifdef ${p.offered.macro}
% for dot in p.offered.dots:
<% n = dot.width if dot.width > 1 else "" %>
${dots.multiply_add(dot, dot.bits)}

__attribute__((noinline${dots.attribute(dot)}))
static void try${dot.bits}(const global int *x, const global int *y, global int *scores)
{
    const uint${n} s = add_products${dot.bits}(0, *(const global int${n} *)x, y[0]);
    *(global int${n} *)scores = score${dot.bits}(add_products${dot.bits}(s, *(const global int${n} *)x, y[0]));
}
% endfor
#endif

// Each instruction has a row of 16 words in each array.
kernel void probe(const global int *x, const global int *y, global int *scores)
{
#ifdef ${p.offered.macro}
% for row, dot in enumerate(p.offered.dots):
    try${dot.bits}(x + ${16 * row}, y + ${16 * row}, scores + ${16 * row});
% endfor
#endif
}
