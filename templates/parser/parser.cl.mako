<%namespace name="decimal" file="/parser/decimal.mako"/>
// parser: reads the records of a job file, a part of the text per work-group.
//
// `count` finds how many values each part holds, which tells the host where they belong, and
// `parse` stores them. Neither reports errors or guesses. A part that is not plain rows of
// numbers, or has a number that they cannot decide, is left to the host.

#define GROUP ${p.group}  // work-items that share a part
#define LONGEST 400  // characters of a number that is decided here

${decimal.conversion(p)}

// What the work-items of a launch share.
typedef struct {
    const global uchar *text;
    int size;
    uchar separator, mark;
    bool lined;  // every record has a line to itself
    int n, d;
    uint labels;
    global uint *coordinates_out, *labels_out;
} Job;

// Where the next value goes. Column -1 is a label.
typedef struct {
    int points_left, column;
    int coordinate, label;  // indices in the outputs
    int room;  // values that the part has yet to hold
} Place;

static inline bool is_line_end(uchar c)
{
    return c == '\n' || c == '\r';
}

static inline bool is_gap(uchar c, uchar separator)
{
    return c == ' ' || (uchar)(c - '\t') < 5 || c == separator;
}

// The first place from `at` on where a token has just ended, or else `end`.
static int token_end(const global uchar *text, int at, int end, uchar separator)
{
    while (at < end && (is_gap(text[at - 1], separator) || !is_gap(text[at], separator)))
        at++;
    return min(at, end);
}

// Counts the tokens in a range that begins outside one. The result is negative if the range may
// hold a comment, a quote or anything but ASCII, which only the host can count.
static int count_tokens(const global uchar *text, int at, int end, uchar separator)
{
    int count = 0;
    for (bool after_gap = true; at < end; at++) {
        const char c = text[at];
        const bool gap = is_gap(c, separator);
        if (!gap && (c < '+' || c == '/'))
            return -1;
        count += after_gap && !gap;
        after_gap = gap;
    }
    return count;
}

static inline int first_column(Place place)
{
    return place.points_left > 0 ? -1 : 0;
}

static inline void end_record(Place *place)
{
    place->points_left -= place->points_left > 0;
    place->column = first_column(*place);
}

// Stores a token. False if it cannot be decided.
__attribute__((noinline))
static bool store_token(const Job *job, Place place, int begin, int end)
{
    const Decimal x = read_decimal(job->text, begin, end, job->mark);
    uint bits;
    if (place.column < 0)
        job->labels_out[place.label] = bits = label_of(x, job->labels);
    else
        job->coordinates_out[place.coordinate] = bits = float_bits(x);
    return bits != UNDECIDED;
}

// Parses a range that begins outside a token, a character at a time. False if its lines or
// separators are not what the header and the dialect say, or a token cannot be decided.
__attribute__((noinline))
static bool parse_tokens(const Job *job, Place *place, int at, int end, bool opens_line)
{
    for (;; opens_line = false) {
        int separators = 0;
        for (; at < end && is_gap(job->text[at], job->separator); at++) {
            opens_line |= is_line_end(job->text[at]);
            separators += job->text[at] == job->separator;
        }
        if (at == end)
            return true;
        if (job->lined && (opens_line != (place->column == first_column(*place))
                           || (!opens_line && job->separator != ' ' && separators != 1)))
            return false;

        const int begin = at;
        while (at < end && !is_gap(job->text[at], job->separator))
            at++;
        const bool is_remark = job->text[begin] < '+';  // a comment or a quote
        if (is_remark || place->room-- <= 0 || !store_token(job, *place, begin, at))
            return false;
        place->label += place->column < 0;
        place->coordinate += place->column >= 0;
        if (++place->column == job->d)
            end_record(place);
    }
}

% if p.lanes > 1:
<%include file="/parser/parser_blocks.mako"/>
<%include file="/parser/parser_vectors.mako"/>
% else:
// This work-item's range of its group's part.
static int2 own_range(const global uchar *text, int2 part, uchar separator)
{
    const int size = (part.y - part.x) / GROUP + 1, at = part.x + size * get_local_id(0);
    return (int2)(at == part.x ? at : token_end(text, at, part.y, separator),
                  token_end(text, at + size, part.y, separator));
}
% endif

// Part i is text[offsets[i]..offsets[i+1]-1]. Its count is negative if the host must make it.
kernel void count(const global uchar *text, const global int *offsets, int separator,
                  global int *counts)
{
    const int part = get_group_id(0);
    const int2 bytes = vload2(0, offsets + part);
% if p.lanes > 1:
    counts[part] = count_blocks(text, bytes.x, bytes.y, separator);
% else:
    local int total;
    if (get_local_id(0) == 0)
        total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    const int2 mine = own_range(text, bytes, separator);
    const int found = count_tokens(text, mine.x, mine.y, separator);
    if (found < 0)
        atomic_or(&total, INT_MIN);
    else
        atomic_add(&total, found);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0)
        counts[part] = total;
% endif
}

// How many of the job's first `values` values are labels.
static int labels_among(long values, int n, int d)
{
    return min((values + d) / (d + 1), (long)n);
}

// The place of the job's `value`, in outputs that begin with its value `first`, and in a part
// that ends before its value `last`.
static Place place_of(long value, long first, long last, int n, int d)
{
    const long past_points = value - (long)n * (d + 1);
    const int labels = labels_among(value, n, d) - labels_among(first, n, d);
    Place place = {0, 0, value - first - labels, labels, last - value};
    place.points_left = past_points < 0 ? n - value / (d + 1) : 0;
    place.column = past_points < 0 ? value % (d + 1) - 1 : past_points % d;
    return place;
}

// Part i begins with the job's value number values[i]. It never stores beyond its own values.
kernel void parse(const global uchar *text, int size, const global int *offsets,
                  const global long *values, int separator, int mark, int lined,
                  int n, int d, uint labels, global uint *coordinates_out,
                  global uint *labels_out, global int *done)
{
    const Job job = {text, size, separator, mark, lined, n, d, labels,
                     coordinates_out, labels_out};
    const int part = get_group_id(0);
    const int2 bytes = vload2(0, offsets + part);
    const long last = values[part + 1];
    const Place after = place_of(last, values[0], last, n, d);
    const bool ends_well = !lined || after.column == first_column(after);
% if p.lanes > 1:
    const Place place = place_of(values[part], values[0], last, n, d);
    done[part] = ends_well && parse_part(&job, place, bytes.x, bytes.y);
% else:
    local int counts[GROUP], is_valid;
    const int item = get_local_id(0);
    const int2 mine = own_range(text, bytes, separator);
    counts[item] = count_tokens(text, mine.x, mine.y, separator);
    if (item == 0)
        is_valid = true;
    barrier(CLK_LOCAL_MEM_FENCE);

    int before = 0, total = 0, least = 0;
    for (int i = 0; i < GROUP; i++) {
        before += i < item ? counts[i] : 0;
        total += counts[i];
        least = min(least, counts[i]);
    }
    const bool plain = ends_well && least == 0 && total == last - values[part];
    Place place = place_of(values[part] + before, values[0], last, n, d);
    if (!plain || !parse_tokens(&job, &place, mine.x, mine.y, item == 0))
        atomic_and(&is_valid, false);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0)
        done[part] = is_valid;
% endif
}
