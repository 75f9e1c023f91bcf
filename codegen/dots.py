"""The multiply-add instructions that a filter can run on.

Each takes 32-bit words of codes in every lane, multiplies them pairwise, and adds the products
to the lane's sum. A word holds four bytes, two shorts, or one float with a whole value.
"""

from typing import NamedTuple

MOST_COMPONENTS = 128  # of a projected vector
UNCODED_SHARE = 0.03  # of a neighbour's squared distance, in the columns that wide codes leave out


class Dot(NamedTuple):
    instruction: str  # names its def in templates/common/dots.mako
    bits: int  # of a code
    width: int  # lanes
    reach: int  # codes lie in -reach..reach
    offset: int = 0  # added to a query's codes, where the instruction wants them unsigned
    sum_bits: int = 32  # sums wrap round beyond these, or for floats stop being exact
    feature: str = ""  # what the compiler must be told that the processor has

    @property
    def per_word(self) -> int:
        return 32 // self.bits


class Instructions(NamedTuple):
    """What one kind of processor offers."""

    isa: str
    feature: str  # that the processor must have, by NumPy's name for it
    macro: str  # defined by a compiler that can emit them
    dots: tuple[Dot, ...]


def _x86(width: int, vnni: str = "") -> tuple[Dot, Dot]:
    if vnni:
        return (
            Dot("vpdpbusd", 8, width, 127, offset=128, feature=vnni),
            Dot("vpdpwssd", 16, width, 32767, feature=vnni),
        )
    # pmaddubsw saturates, unless two products of 2 * 90 by 90 are the most that it meets.
    return Dot("pmaddubsw", 8, width, 90, offset=90, sum_bits=16), Dot("pmaddwd", 16, width, 32767)


# The fastest first.
INSTRUCTIONS = {
    "avx512vnni": Instructions("x86", "AVX512VNNI", "__AVX512BW__", _x86(16, "avx512vnni")),
    "avx512": Instructions("x86", "AVX512BW", "__AVX512BW__", _x86(16)),
    "avxvnni": Instructions("x86", "AVXVNNI", "__AVX2__", _x86(8, "avxvnni")),
    "avx2": Instructions("x86", "AVX2", "__AVX2__", _x86(8)),
    "ssse3": Instructions("x86", "SSSE3", "__SSSE3__", _x86(4)),
    "dotprod": Instructions(
        "arm", "ASIMDDP", "__aarch64__", (Dot("sdot", 8, 4, 127, feature="dotprod"),)
    ),
    "dp4a": Instructions("ptx", "", "__OPENCL_VERSION__", (Dot("dp4a", 8, 1, 127),)),
}
PORTABLE = "portable"


def lead_of(components: int) -> int:
    """The first features of a projected vector, on which a point is tested before the others."""
    return components // 4


def native_dot(instructions: str, bits: int) -> Dot | None:
    offered = INSTRUCTIONS[instructions].dots if instructions != PORTABLE else ()
    return next((dot for dot in offered if dot.bits == bits), None)


def portable_dot(bits: int, width: int) -> Dot:
    """The same sums in plain OpenCL C."""
    if bits == 32:
        return Dot("fma", 32, width, 4095, sum_bits=24)
    return Dot(PORTABLE, bits, width, 2 ** (bits - 1) - 1)
