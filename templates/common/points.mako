## Reads the points as they are stored: see Storage in codegen/shape.py. Plain floats are read in
## plain C, and all else through a Row. A template that uses these defs works for every Storage.
<%!
    from codegen.shape import LIFTED

    TYPES = {"float32": "float", "float16": "ushort", "bfloat16": "ushort", "int8": "char", "uint8": "uchar"}

    def widened(element, width, stored):
        n = width if width > 1 else ""
        if element == "bfloat16":
            return f"as_float{n}(convert_uint{n}({stored}) << 16)"
        return stored if element == "float32" else f"convert_float{n}({stored})"
%>

## A kernel's parameters for the points. `floats` is the type as which plain floats are read, and
## `or_floats` says that the kernel may be given queries instead.
<%def name="parameters(name='points', restrict=False, floats='float', or_floats=False)">\
<% star = "*restrict " if restrict else "*" %>\
% if p.shape.storage.is_plain:
const global ${floats} ${star}${name}\
% else:
const global Element ${star}${name}, const global Terms ${star}terms${", int are_floats" * or_floats}\
% endif
</%def>

<%def name="arguments()">${"points" if p.shape.storage.is_plain else "points, terms"}</%def>

<%def name="kind()">${"const global float *" if p.shape.storage.is_plain else "Row "}</%def>

## The i-th point. `within` names a struct that holds the arguments.
<%def name="row(i, name='points', within='', d='D', are_floats='false')">\
% if p.shape.storage.is_plain:
${within}${name} + (long)${i} * ${d}\
% else:
row_of(${within}${name}, ${within}terms, ${i}, ${d}, ${are_floats})\
% endif
</%def>

## Wraps a pointer to plain floats as a Row, if the storage needs one.
<%def name="floats(x)">${x if p.shape.storage.is_plain else f"(Row){{0, {x}}}"}</%def>

<%def name="value(y, j)">${f"{y}[{j}]" if p.shape.storage.is_plain else f"value({y}, {j})"}</%def>

## A vector of the coordinates from j on. They must end at or before `columns`.
<%def name="values(width, y, j, is_loose=True)">\
% if not p.shape.storage.is_plain:
values${width}(${y}, ${j})\
% elif is_loose:
GLOBAL(float${width}, ${y} + ${j})\
% else:
vload${width}(0, ${y} + ${j})\
% endif
</%def>

<%def name="columns()">${"(D - 1)" if p.shape.storage.terms == LIFTED else "D"}</%def>

## The address of a row.
<%def name="start(y)">${f"({y})" if p.shape.storage.is_plain else f"{y}.elements"}</%def>

## Prefetches the start of a row, up to `most` bytes.
<%def name="fetch(y, most)">\
% if p.shape.storage.is_plain:
fetch(${y}, min(4 * D, ${most}))\
% else:
fetch(${y}.elements, min(D * (int)sizeof(Element), ${most}))\
% endif
</%def>

## Emits Row, `value`, and `values` for each width. `is_loose` allows unaligned vector loads, on
## which a GPU would fault.
<%def name="reader(*widths, is_loose=True)">\
<%
    element, terms = p.shape.storage
    def finished(n, stored):
        if not terms:
            return stored
        return f"fma({stored}, (float{n})y.factor, (float{n})y.offset)"
%>\
% if not p.shape.storage.is_plain:
typedef ${TYPES[element]} Element;  // ${element}

typedef struct {
    int row;  // that holds the point
    float factor${", offset, last" * (terms == LIFTED)};
} Terms;${"  // these points have none" * (not terms)}

// A stored point, or else a query in plain floats.
% if terms:
// Each of a point's coordinates is one fma, which no compiler can merge with what follows.
% endif
typedef struct {
    const global Element *elements;
    const global float *floats;
% if terms:
    float factor, offset${", last" * (terms == LIFTED)};
% endif
% if terms == LIFTED:
    int columns;
% endif
} Row;

static inline Row row_of(const global Element *points, const global Terms *terms, long i, int d,
                         bool are_floats)
{
    if (are_floats) {
        const global float *floats = (const global float *)points + i * d;
        return (Row){(const global Element *)floats, floats};
    }
% if terms == LIFTED:
    return (Row){points + terms[i].row * (d - 1L), 0, terms[i].factor, terms[i].offset, terms[i].last, d - 1};
% elif terms:
    return (Row){points + (long)terms[i].row * d, 0, terms[i].factor, 0.0f};
% else:
    return (Row){points + i * d, 0};
% endif
}

static inline float value(Row y, int j)
{
    if (y.floats)
        return y.floats[j];
% if terms == LIFTED:
    if (j == y.columns)
        return y.last;
% endif
    return ${finished("", "vload_half(j, (const global half *)y.elements)" if element == "float16" else widened(element, 1, "y.elements[j]"))};
}
  % for w in dict.fromkeys(widths):
<%
    def loaded(name, pointer):
        return f"*(const global {name}{w} *)({pointer} + j)" if is_loose else f"vload{w}(0, {pointer} + j)"
    stored = f"vload_half{w}(0, (const global half *)y.elements + j)" if element == "float16" else widened(element, w, loaded("Elements", "y.elements"))
%>
__attribute__((always_inline))
static inline float${w} values${w}(Row y, int j)
{
    % if is_loose:
    typedef float${w} __attribute__((aligned(4))) Floats${w};
      % if element != "float16":
    typedef ${TYPES[element]}${w} __attribute__((aligned(1))) Elements${w};
      % endif
    % endif
    if (y.floats)
        return ${loaded("Floats", "y.floats")};
    return ${finished(w, stored)};
}
  % endfor
% endif
</%def>

## Emits `read_slice`, for a CPU.
<%def name="slices(w)">\
// Copies `size` of a point's coordinates, from the `first`.
__attribute__((always_inline))
static inline void read_slice(${takes}${kind()}y, int first, int size, float *to)
{
    typedef float${w} __attribute__((aligned(4))) Floats;
    int j = 0;
    for (; j + ${w} <= min(size, ${columns()} - first); j += ${w})
        *(Floats *)(to + j) = ${values(w, "y", "first + j")};
    for (; j < size; j++)
        to[j] = ${value("y", "first + j")};
}\
</%def>
