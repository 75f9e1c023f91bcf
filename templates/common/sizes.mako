## D and K in both tiers. A function that needs either opens its parameters with ${takes}, and
## its callers open their arguments with ${gives}. In a specialised source both are empty.

<%def name="define(p)">\
% if p.shape.general:
// D, the dimensions, and K, the neighbours, are arguments.\
% else:
#define D ${p.shape.d}
#define K ${p.shape.k}\
% endif
</%def>

## Unrolls a loop over D wholly up to `most` dimensions, or else by `step`.
<%def name="unroll(p, most, step)">\
#pragma unroll${f" {step}" if p.shape.general or p.shape.d > most else ""}\
</%def>
