## What the work-groups that walk a tree share.
<%namespace name="sizes" file="/common/sizes.mako"/>

<%def name="keys(p)">\
// Where a level starts among the nodes. A table would not stay in registers.
static inline int level_start(int level, int n)
{
    int start = 0;
    for (int nodes = (n - 1) / (LEAF * FAN) + 1; level > 0; level--, nodes = (nodes - 1) / FAN + 1)
        start += nodes;
    return start;
}

// The key of the point in one column of a leaf.
static inline long point_key(${takes}const global float *x, const global float *column)
{
    float s = 0.0f;
    ${sizes.unroll(p, 16, 4 if p.shape.general else 8)}
    for (int j = 0; j < D; j++)
        s = accumulate(s, x[j], column[j * LEAF]);
    const int row = ((const global int *)column)[D * LEAF];
    return row == NO_ROW ? NO_NEIGHBOUR : neighbour(s, row);
}

// The best key that the box in one column of a node could hold.
static inline long box_key(${takes}const global float *x, const global float *column)
{
    float s = 0.0f;
    ${sizes.unroll(p, 16, 4 if p.shape.general else 8)}
    for (int j = 0; j < D; j++) {
        const float low = column[2 * j * FAN], high = column[(2 * j + 1) * FAN];
        s = accumulate_bound(s, x[j], min(max(x[j], low), high));
    }
    const int row = ((const global int *)column)[2 * D * FAN];
    return row == NO_ROW ? NO_NEIGHBOUR : neighbour(s, row);
}\
</%def>

## A work-item's key in the current node, which is a leaf at level -1.
<%def name="step()">\
        const long key = level < 0
            ? point_key(${gives}x, leaves + (long)node * (D + 1) * LEAF + lane)
            : box_key(${gives}x, boxes + (long)(level_start(level, n) + node) * (2 * D + 1) * FAN + lane);\
</%def>
