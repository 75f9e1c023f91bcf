## The sweep's scan, which takes a block of queries over a tile of points.
<%namespace name="dots" file="/common/dots.mako"/>

## The v-th vector of points from the lanes of a plane, at the C expression `index`.
<%def name="word(p, plane, v, index)">\
<% panel, within = divmod(v * p.width, 16) %>\
VECTOR(${plane}${f" + {panel} * PANEL_INTS" * bool(panel)}${f" + {within}" * bool(within)}, ${index})\
</%def>

## The end of a register tile's function, which has the sums s{query}_{vector}.
<%def name="tested(p, vectors, count)">\
<% w = p.width %>\
    const global int *own = corpus->${"high" if p.bits == 4 else "low"} + lane_of(${gives}row);
    uint hits = 0;
% for v in range(vectors):
    const Operands t${v} = operands_of(${", ".join(capture(word, p, "own", v, name) for name in ("INVERSE", "ALONG", "ACROSS"))});
  % for i in range(count):
    hits |= passes(&queries[${i}], s${i}_${v}, t${v}) << ${i * vectors + v};
  % endfor
% endfor
    if (!hits)
        return false;
    const uint${w} sums[] = {${", ".join(f"s{i}_{v}" for i in range(count) for v in range(vectors))}};
    return collect(${gives}corpus, row, wanted, queries, ${vectors}, hits, sums);\
</%def>

<%def name="functions(p)">\
<% w = p.width %>\
#define VECTORS ${p.vectors}  // of points in a register tile with several queries
#define PANELS ${max(p.vectors * w // 16, 1)}  // that hold those points
#define VECTOR(lanes, index) (*(const global uint${w} *)((lanes) + (index) * 16))
#define NIBBLES 0x0f0f0f0fu

// The codes of a vector of points: coordinates 8j to 8j + 3 for part 0, and the next four for part 1.
static inline int${w} codes_of(const Corpus *corpus, long lane, int j, int part)
{
    const uint${w} high = VECTOR(corpus->high + lane, FIRST_WORD + j);
% if p.bits == 4:
    return as_int${w}((part ? high >> 4 : high) & NIBBLES);
% else:
    const uint${w} low = VECTOR(corpus->low + lane, FIRST_WORD + j);
    const uint${w} bytes = (part ? high : high << 4) & ~NIBBLES | (part ? low >> 4 : low) & NIBBLES;
    return as_int${w}(bytes${"" if p.dot.offset else " ^ 0x80808080u"});${"" if p.dot.offset else "  // signed"}
% endif
}

// The points' side of the test that `narrow` describes.
typedef struct {
    float${w} unit, e, rest;
} Operands;

static inline Operands operands_of(uint${w} inverse, uint${w} along, uint${w} across)
{
    const float${w} a = as_float${w}(along), e = as_float${w}(across);
    return (Operands){2.0f * a * as_float${w}(inverse), e, e * e * (0.5f + MARGIN) - a * a * (0.5f - MARGIN)};
}

// Whether any of a vector of points passes that test. NaN passes.
static inline uint passes(const Query *query, uint${w} sums, Operands y)
{
    const float${w} product = convert_float${w}(as_int${w}(sums)) * y.unit;
    const float${w} score = fma(product, (float${w})query->step, fma(y.e, (float${w})query->leeway, y.rest));
    return lane_mask(!(score < query->bar)) != 0;
}

// The rare path. For each of a register tile's `hits`, it bounds a vector of points from both sides,
// and lists those within the query's reach. It says whether a list is due.
__attribute__((noinline))
static bool collect(${takes}const Corpus *corpus, long first, ulong wanted, Query *queries, uint vectors,
                    uint hits, const uint${w} *sums)
{
    bool is_crowded = false;
    for (; hits; hits &= hits - 1) {
        const uint hit = first_lane(hits), offset = hit % vectors * ${w};
        Query *query = &queries[hit / vectors];
        const global int *own = corpus->${"high" if p.bits == 4 else "low"} + lane_of(${gives}first + offset);
        const float${w} product = 2.0f * convert_float${w}(as_int${w}(sums[hit])) - query->parity;
        const float${w} u = product * as_float${w}(VECTOR(own, INVERSE)), e = as_float${w}(VECTOR(own, ACROSS));
        const float${w} v = sqrt(max(query->norm - u * u, (float${w})0.0f)) * query->step;
        const float${w} gap = u * query->step - as_float${w}(VECTOR(own, ALONG));
        const float${w} near = max(v - e, (float${w})0.0f), far = v + e;
        const float${w} lower = gap * gap + near * near, upper = gap * gap + far * far;
        const float${w} listed = lower > 0.0f ? lower : 0.0f;  // and not NaN

        uint lanes = query->reach < 0.0f ? 0 : lane_mask(!(lower > query->reach * query->reach)) & wanted >> offset;
        for (; lanes; lanes &= lanes - 1) {
            const int lane = first_lane(lanes);
            query->list[query->count++] = neighbour(((const float *)&listed)[lane], first + offset + lane);
            if (((const float *)&upper)[lane] < query->upper) {
                insert(${gives}query->uppers, neighbour(((const float *)&upper)[lane], 0));
                query->upper = as_float(distance_bits(worst(${gives}query->uppers)));
                narrow(query, reach_of_upper_bound(${gives}query, query->upper));
            }
        }
        is_crowded |= query->count > query->due;
    }
    return is_crowded;
}

// Fetches the `step`-th part of the panels that lie a tile after those of `scan_alone`.
static inline void fetch_ahead(${takes}const Corpus *corpus, long lane, int step)
{
    const long first = lane + TILE / 16 * PANEL_INTS + step * ${4 * w};
    #pragma unroll
    for (int line = 0; line < ${4 * w}; line += 16)
        fetch_line(corpus->high + first + line)${", fetch_line(corpus->low + first + line)" * (p.bits == 8)};
}

// Takes one query, whose codes are the `words`, over ${4 * w} points from `row`. Meanwhile it fetches
// the same part of the next tile. It says whether the query's list is due.
__attribute__((noinline${dots.attribute(p.dot)}))
static bool scan_alone(${takes}const Corpus *corpus, long row, ulong wanted, Query *queries, const global int *words)
{
    const long lane = lane_of(${gives}row);
    uint${w} ${", ".join(f"s0_{v} = queries->start" for v in range(4))};
    for (int j = 0; j < FIRST_WORD; j++)
        fetch_ahead(${gives}corpus, lane, WORDS + j);
    for (int j = 0; j < WORDS; j++) {
        fetch_ahead(${gives}corpus, lane, j);
        #pragma unroll
        for (int part = 0; part < 2; part++) {
% for v in range(4):
            s0_${v} = add_products(s0_${v}, codes_of(corpus, lane + lane_of(${gives}${v * w}), j, part), words[2 * j + part]);
% endfor
        }
    }

${tested(p, 4, 1)}
}

// The same for TOGETHER queries and ${p.vectors * w} points, whose codes have been `unpacked`. It fetches so many
// `panels` from the lane `later` on.
__attribute__((noinline${dots.attribute(p.dot)}))
static bool scan_together(${takes}const Corpus *corpus, long row, ulong wanted, Query *queries,
                          const global int *words, const global int${w} *unpacked, long later, int panels)
{
% for i in range(p.query_panel):
    uint${w} ${", ".join(f"s{i}_{v} = queries[{i}].start" for v in range(p.vectors))};
% endfor
    for (int j = 0; j < 2 * WORDS; j += 2) {
        for (int panel = 0; panel < panels; panel++, later += 16)
            fetch_line(corpus->high + later)${", fetch_line(corpus->low + later)" * (p.bits == 8)};
        #pragma unroll
        for (int part = 0; part < 2; part++, unpacked += VECTORS) {
% for i in range(p.query_panel):
  % for v in range(p.vectors):
            s${i}_${v} = add_products(s${i}_${v}, unpacked[${v}], words[${f"{2 * i} * WORDS + " * bool(i)}j + part]);
  % endfor
% endfor
        }
    }

${tested(p, p.vectors, p.query_panel)}
}

// Takes `count` queries over the `wanted` points of the tile from `row`.
static inline bool scan(${takes}const Corpus *corpus, long row, ulong wanted, Query *queries, int count,
                        const global int *words, global int${w} *unpacked)
{
    const int together = count % TOGETHER > 2 ? count : count / TOGETHER * TOGETHER;
    bool is_crowded = false;
    for (int first = 0; first < TILE && together; first += VECTORS * ${w}) {
        for (int j = 0; j < WORDS; j++)
            #pragma unroll
            for (int v = 0; v < 2 * VECTORS; v++)
                unpacked[2 * j * VECTORS + v] = codes_of(corpus, lane_of(${gives}row + first) + lane_of(${gives}v % VECTORS * ${w}), j, v / VECTORS);
        // The first calls divide among them the fetching of the same points in the next tile.
        const int each = (PANELS * TOGETHER - 1) / together + 1;
        long later = lane_of(${gives}row + TILE + first);
        for (int i = 0, left = PANELS; i < together; i += TOGETHER, left -= each, later += each * PANEL_INTS)
            is_crowded |= scan_together(${gives}corpus, row + first, wanted >> first, queries + i,
                                        words + i * 2L * WORDS, unpacked, later, min(each, left));
    }
    for (int first = 0; first < TILE; first += ${4 * w})
        for (int i = together; i < count; i++)
            is_crowded |= scan_alone(${gives}corpus, row + first, wanted >> first, queries + i, words + i * 2L * WORDS);
    return is_crowded;
}\
</%def>
