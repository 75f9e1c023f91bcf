"""The multiply-add instructions that a filter can run on.

A *code* is a coordinate that has been quantised to a small integer. Each instruction takes 32-bit
words of codes in every lane, multiplies them pairwise, and adds the products to the lane's sum. A
word holds four bytes, two shorts, or one float with a whole value.
"""

from typing import NamedTuple


class Dot(NamedTuple):
    """One multiply-add instruction, and the codes that it takes."""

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

    @property
    def widened(self) -> "Dot":
        """This dot with 32-bit sums, which allow finer codes but cost an extra instruction."""
        return self._replace(sum_bits=32) if self.sum_bits == 16 else self

    def pair_nanoseconds(self, words: float) -> float:
        """The time for one query and one point of so many words, within a register tile."""
        step = 1.5 * self.per_word if self.instruction == "portable" else 0.3
        if self.instruction == "pmaddubsw" and self.sum_bits == 32:
            step = 0.5
        if self.instruction.startswith("pmadd") and self.width == 16:
            step *= 1.5
        return words * step / self.width

    def check_nanoseconds(self, words: float) -> float:
        """The time for one pair outside a register tile, if its codes are in cache."""
        return 4 + 1.5 * self.pair_nanoseconds(words)


class Instructions(NamedTuple):
    """The set of multiply-add instructions that one kind of processor offers."""

    isa: str
    feature: str  # the processor feature that they need, by NumPy's name for it
    macro: str  # defined by a compiler that can emit them
    dots: tuple[Dot, ...]
    capability: tuple[int, int] = 0, 0  # the least compute capability of an NVIDIA card with them
    has_mma: bool = False  # whether it includes a tensor core's product, whose shape is its name


def _x86(width: int, vnni: str = "") -> tuple[Dot, Dot]:
    if vnni:
        return (
            Dot("vpdpbusd", 8, width, 127, offset=128, feature=vnni),
            Dot("vpdpwssd", 16, width, 32767, feature=vnni),
        )
    # pmaddubsw saturates at 16 bits. Codes up to 90 avoid that, as 2 × 180 × 90 is below 2^15.
    return Dot("pmaddubsw", 8, width, 90, offset=90, sum_bits=16), Dot("pmaddwd", 16, width, 32767)


def _card(capability: tuple[int, int], *, has_mma: bool) -> Instructions:
    dp4a = Dot("dp4a", 8, 1, 127)
    return Instructions("ptx", "", "__OPENCL_C_VERSION__", (dp4a,), capability, has_mma)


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
    "m16n8k32": _card((8, 0), has_mma=True),
    "m8n8k16": _card((7, 5), has_mma=True),
    "dp4a": _card((6, 1), has_mma=False),
}
PORTABLE = "portable"


def sets_of_card(capability: tuple[int, int]) -> list[str]:
    """Names the sets that an NVIDIA card of this compute capability has, the fastest first."""
    sets = INSTRUCTIONS.items()
    return [name for name, each in sets if each.isa == "ptx" and each.capability <= capability]


def mma_shape(instructions: str) -> str:
    """Names the shape of a set's product on tensor cores. It is empty if the set has none."""
    return instructions if instructions != PORTABLE and INSTRUCTIONS[instructions].has_mma else ""


def native_dot(instructions: str, bits: int) -> Dot | None:
    offered = INSTRUCTIONS[instructions].dots if instructions != PORTABLE else ()
    return next((dot for dot in offered if dot.bits == bits), None)


def portable_dot(bits: int, width: int) -> Dot:
    """Returns a dot that computes the same sums in plain OpenCL C."""
    if bits == 32:
        return Dot("fma", 32, width, 4095, sum_bits=24)
    return Dot(PORTABLE, bits, width, 2 ** (bits - 1) - 1)
