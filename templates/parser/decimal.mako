## Converts one number's text to the bits of numpy.float32(float(text)), with integers alone.

<%def name="conversion(p)">\
#define LEAST_POWER (${p.powers[0]})
#define MOST_POWER ${p.powers[-1]}
#define UNDECIDED 0xffffffffu  // neither a finite float's bits nor a label

// The first 64 bits of each power of ten, rounded down.
constant ulong POWER_BITS[] = {
% for row in range(0, len(p.powers), 4):
    ${" ".join(f"{p.leading_bits(power):#x}ul," for power in p.powers[row : row + 4])}
% endfor
};

// digits * 10^power, or a little more if it is `cut`.
typedef struct {
    ulong digits;
    int power;
    bool negative, cut, valid;
} Decimal;

static inline bool is_digit(uchar c)
{
    return (uchar)(c - '0') < 10;
}

// Reads the token text[at..end-1], and keeps 19 significant digits.
static Decimal read_decimal(const global uchar *text, int at, int end, uchar mark)
{
    Decimal x = {0, 0, text[at] == '-', false, false};
    if (end - at > LONGEST)
        return x;
    at += x.negative || text[at] == '+';
    for (bool fraction = false; at < end; at++) {
        const uchar c = text[at];
        if (is_digit(c)) {
            x.valid = true;
            if (x.digits < 1000000000000000000ul) {
                x.digits = 10 * x.digits + (c - '0');
                x.power -= fraction;
            } else {
                x.cut |= c != '0';
                x.power += !fraction;
            }
        } else if (c == mark && !fraction) {
            fraction = true;
        } else {
            break;
        }
    }
    if (at + 1 < end && (text[at] | 0x20) == 'e') {
        const bool down = text[++at] == '-';
        at += (down || text[at] == '+') && at + 1 < end;
        int exponent = 0;
        for (; at < end && is_digit(text[at]) && exponent < 10000; at++)
            exponent = 10 * exponent + (text[at] - '0');
        x.power += down ? -exponent : exponent;
    }
    x.valid &= at == end;
    return x;
}

// The product below has 63 or 64 bits, and is short of the truth by under 2 units, or 20 if
// digits were cut. Rounding to a double first turns all that is within half a double's step of the
// middle between two floats into a tie. Only at the ends of that range can the shortfall matter.
static uint float_bits(Decimal x)
{
    const uint sign = (uint)x.negative << 31;
    if (!x.valid || x.power > MOST_POWER)
        return UNDECIDED;
    if (x.digits == 0 || x.power < LEAST_POWER)
        return sign;
    const int zeros = clz(x.digits);
    const ulong product = mul_hi(x.digits << zeros, POWER_BITS[x.power - LEAST_POWER]);
    const int top = product >> 63;
    // 217706 / 2^16 is log2(10). A subnormal has the exponent field of 1, and fewer bits.
    const int field = (217706 * x.power >> 16) + 63 - zeros + top + 127;
    const int dropped = 39 + top + max(1 - field, 0);
    if (dropped > 63) {  // x is below the least float. It rounds up to that from half of it on
        const bool near_power_of_two = (product << (2 - top)) + (1 << 14) < 1 << 15;
        return dropped <= 65 && near_power_of_two ? UNDECIDED : sign | (dropped - top == 63);
    }

    const ulong kept = product >> dropped;
    const long above_middle = product - (kept << dropped) - (1ul << (dropped - 1));
    const long half_step = 512 << top, shortfall = x.cut ? 20 : 2;
    bool up = above_middle > 0;
    if (above_middle <= half_step && above_middle + shortfall > -half_step) {
        if (above_middle <= -half_step || above_middle + shortfall > half_step)
            return UNDECIDED;
        up = kept & 1;  // a tie goes to the even float
    }
    const ulong bits = ((ulong)max(field - 1, 0) << 23) + kept + up;
    return bits < 0x7f800000 ? sign | (uint)bits : UNDECIDED;
}

static uint label_of(Decimal x, uint labels)
{
    for (; x.power < -5 && x.digits % 1000000 == 0; x.power += 6)
        x.digits /= 1000000;
    for (; x.power < 0 && x.digits % 10 == 0; x.power++)
        x.digits /= 10;
    for (; x.power > 0 && x.digits < labels; x.power--)
        x.digits *= 10;
    const bool whole = x.valid && !x.cut && !x.negative && x.power == 0;
    return whole && x.digits < labels ? (uint)x.digits : UNDECIDED;
}\
</%def>
