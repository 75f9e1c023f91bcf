## The contract's distance. Every kernel gets its formula from here.

## Emits `accumulate` for width 1, `accumulate8` for width 8, and so on.
<%def name="accumulate(shape, width=1)">\
<% n = width if width > 1 else "" %>\
// Adds one dimension to a squared distance. Taken from s = 0 over j = 0..d-1,
// it gives the same bits on every device.
static inline float${n} accumulate${n}(float${n} s, float${n} x, float${n} y)
{
    const float${n} t = x - y;
    return fma(t, t, s);
}\
</%def>
