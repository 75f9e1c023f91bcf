## Quickselect on distinct 64-bit keys in the address space `space`.

<%def name="partition(space)">\
// Moves the `count` smallest of `size` distinct keys to the front.
static void partition(${space} long *keys, int size, int count)
{
    int begin = 0, end = size;
    for (uint random = size; begin < count && count < end;) {
        // The pivot is the median of three keys from scattered places.
        int places[3];
        for (int i = 0; i < 3; i++) {
            random = random * 1664525 + 1013904223;
            places[i] = begin + (int)((ulong)random * (end - begin) >> 32);
        }
        const long a = keys[places[0]], b = keys[places[1]], c = keys[places[2]];
        const long pivot = max(min(a, b), min(max(a, b), c));
        keys[pivot == a ? places[0] : pivot == b ? places[1] : places[2]] = keys[end - 1];

        // Every key is swapped, whichever side it belongs on, so that there is no branch.
        long split = begin;
        for (long i = begin; i < end - 1; i++) {
            const long key = keys[i];
            keys[i] = keys[split];
            keys[split] = key;
            split += key < pivot;
        }
        keys[end - 1] = keys[split];
        keys[split] = pivot;

        begin = split < count ? split + 1 : begin;
        end = split < count ? end : split;
    }
}\
</%def>
