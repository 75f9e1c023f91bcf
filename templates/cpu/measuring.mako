## Measures a query's candidates with the formula. The program defines the structs Corpus and Query.
<%namespace name="stored" file="/common/points.mako"/>
<%namespace name="distance" file="/common/distance.mako"/>

## A candidate's lower half is its row, or with `has_places` its place among the corpus's `rows`.
<%def name="functions(p, has_places=True)">\
<% element = "float" if p.shape.storage.is_plain else "Element" %>\
${distance.accumulate(p.shape, 8)}

// Transposes both 4 x 4 halves.
static inline void transpose(float8 *r)
{
    const float8 a = (float8)(r[0].s0145, r[1].s0145), b = (float8)(r[2].s0145, r[3].s0145);
    const float8 c = (float8)(r[0].s2367, r[1].s2367), e = (float8)(r[2].s2367, r[3].s2367);
    r[0] = (float8)(a.s04, b.s04, a.s26, b.s26);
    r[1] = (float8)(a.s15, b.s15, a.s37, b.s37);
    r[2] = (float8)(c.s04, e.s04, c.s26, e.s26);
    r[3] = (float8)(c.s15, e.s15, c.s37, e.s37);
}

// The formula for eight candidates, one to a lane. Candidates lie scattered, so meanwhile it fetches
// the `next` eight, if there are any, as fast as it reads these.
#define PER_LINE (64 / (int)sizeof(*next[0]))  // coordinates in a line of the cache
static inline float8 distances(${takes}const global float *x, ${stored.kind()}*y, const global ${element} **next)
{
    float8 s = 0.0f;
    for (int j = 0; j + 4 <= ${stored.columns()}; j += 4) {
        if (next && j % PER_LINE == 0)
            #pragma unroll
            for (int c = 0; c < 8; c++)
                fetch_line(next[c] + j);
        float8 r[4];
        #pragma unroll
        for (int c = 0; c < 4; c++)
            r[c] = (float8)(${stored.values(4, "y[c]", "j")}, ${stored.values(4, "y[c + 4]", "j")});
        transpose(r);
        #pragma unroll
        for (int i = 0; i < 4; i++)
            s = accumulate8(s, (float8)x[j + i], r[i]);
    }
    for (int j = ${stored.columns()} / 4 * 4; j < D; j++)
        s = accumulate8(s, (float8)x[j], (float8)(${", ".join(capture(stored.value, f"y[{c}]", "j") for c in range(8))}));
    return s;
}

// Computes the distances of the first `count` candidates. Those within the threshold become
// neighbours, in place.
__attribute__((noinline))
static void measure(${takes}const Corpus *corpus, Query *query, int count)
{
    global long *candidates = query->list + query->found;
    for (int i = 0; i < count; i++)
        candidates[i] = ${"corpus->rows[(int)candidates[i]]" if has_places else "(int)candidates[i]"};
    query->measured += count;
    for (int i = 0, fetched = 0; i < count; i += 8) {
        for (; fetched < min(i + 16, count); fetched++) {
            ${stored.kind()}later = ${stored.row("(int)candidates[fetched]", within="corpus->")};
            ${stored.fetch("later", 512)};
        }
        ${stored.kind()}y[8];
        const global ${element} *next[8];
        for (int c = 0; c < 8; c++) {
            y[c] = ${stored.row("(int)candidates[min(i + c, count - 1)]", within="corpus->")};
            next[c] = ${stored.start(capture(stored.row, "(int)candidates[min(i + 8 + c, count - 1)]", within="corpus->"))};
        }
        const float8 s = distances(${gives}query->x, y, i + 8 < count ? next : 0);
        for (int c = 0; c < min(8, count - i); c++) {
            const float distance = ((const float *)&s)[c];
            query->list[query->found] = neighbour(distance, candidates[i + c]);
            query->found += distance <= query->threshold;
        }
    }
}

// A query's first threshold. Its sentinel is NO_NEIGHBOUR, or as far as a wanted point can be.
static inline float threshold_of(long sentinel)
{
    return as_float(min(distance_bits(sentinel), as_int(INFINITY)));
}\
</%def>
