"""The parser of job files. One binary serves every file: d and the dialect are arguments."""

from dataclasses import dataclass

from codegen.program import Program
from codegen.recipe import Amount, Launch
from codegen.shape import clamp
from codegen.target import Target

LEAST_POWER, MOST_POWER = -65, 38  # powers of ten; beyond them, float32 under- or overflows


@dataclass(frozen=True)
class Parser(Program):
    template = "parser/parser"

    group: int  # work-items that share a part of the file
    lanes: int  # numbers that a work-item converts at once; 1 where work-items are the lanes

    @classmethod
    def for_target(cls, target: Target) -> "Parser":
        if target.kind == "gpu":
            return cls(group=min(256, target.max_group), lanes=1)
        return cls(group=1, lanes=clamp(target.width // 2, 2, 8))

    @property
    def count(self) -> Launch:
        return Launch(self, "count", "text offsets separator counts", self.group, [Amount("parts")])

    @property
    def parse(self) -> Launch:
        arguments = """text size offsets values separator mark lined n d labels
            coordinates_out labels_out done"""
        return Launch(self, "parse", arguments, self.group, [Amount("parts")])

    @property
    def powers(self) -> range:
        return range(LEAST_POWER, MOST_POWER + 1)

    @staticmethod
    def leading_bits(power: int) -> int:
        """The first 64 bits of 10^power, rounded down."""
        scaled: int = (10 ** (power - LEAST_POWER) << 512) // 10**-LEAST_POWER
        return scaled >> scaled.bit_length() - 64

    @staticmethod
    def set_bits(byte: int) -> list[int]:
        """The indices of a byte's set bits, padded to eight."""
        return ([bit for bit in range(8) if byte >> bit & 1] + [0] * 8)[:8]
