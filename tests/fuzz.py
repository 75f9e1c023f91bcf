"""Fuzzes the parser kernel against the host's reader: `python -m tests.fuzz [--seconds N]`.

A sound file must give what Python's float() does. A mutated one must give both readers the same
arrays or the same refusal. A third of the time goes to Oclgrind, which checks every access.
With `--files N` it tries that many small files instead, in batches, in a process for each core.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np

from knn.runtime.devices import Selection
from tests.support.readers import FORMS, outcome

ROOT = Path(__file__).parent.parent
BATCH_FILES = 10
SIMULATED_FORMS = ("gpu", "sse")
FORMATS = ("%f", "%g", "%.9g", "%.18e", "%r", "%.2f", "%+.4E", "%d", "%.30f", "%#.0f", "%012.4f")
SEPARATORS = (" ", " ", "\t", "   ", ",", ", ", ";", " ; ", "|")
LINE_ENDS = ("\n", "\n", "\r\n", "\r", " \n", "\n\n", "\n  ")
SPLINTERS = (
    *(bytes([code]) for code in b'0123456789.,;|+-eEdD \t\n\r\v\f\0\x1a\x7f\xa0\xff"#%/:x'),
    *b"nan inf 1e39 1e-46 e+05 e-99 e+1 1e99999999999 -0 .. ,, ;; // 16777217".split(),
    *(text.encode() for text in ("−", "\ufeff", "\u00a0", "\n# note\n", " 1 ", "\n1\n")),
    *(character * count for character in (b"0", b"9", b" ", b"\n") for count in (17, 70, 1200)),
)


def near_a_tie(rng):
    """The middle between two floats, or nearly: where rounding twice differs from once."""
    bits = rng.choice((rng.randrange(0x7F7FFFFF), rng.randrange(0x3F000000, 0x4F000000)))
    middle = Decimal(sum(struct.unpack("2f", struct.pack("2I", bits, bits + 1))) / 2)
    middle += middle.scaleb(-rng.randrange(12, 22)) * rng.choice((-1, 0, 1))
    return f"{middle:.{rng.randrange(8, 30)}{rng.choice('eg')}}"


def number_source(rng):
    """A way of drawing numbers, as text."""
    form = rng.choice(FORMATS)
    spread = rng.choice((0, 0, 3, 8, 37))
    digits = rng.choice(((1, 2, 3), (1, 4), (*[4] * 200, 5), (9,)))
    kinds = (
        lambda: form % (rng.gauss(0, 1) * 10 ** rng.uniform(-1.25 * spread, spread)),
        lambda: str(rng.randrange(10 ** rng.choice(digits))),
        lambda: near_a_tie(rng),
    )
    weights = rng.choice(((1, 0, 0), (1, 0, 0), (0, 1, 0), (50, 10, 1), (1, 1, 1)))
    return lambda: rng.choices(kinds, weights)[0]()


def sound_file(rng, most_values):
    """A job in some dialect, and what reading it must give."""
    d = rng.choice((1, 2, 3, 7, 16, 50, most_values // 4))
    n = rng.randint(1, most_values // (d + 1))
    q, classes = rng.randint(0, n // 2 + 1), rng.choice((2, 10, 1000, 2**31))
    number, label_form = number_source(rng), rng.choice(("%d", "%d", "%d", "%.1f", "%.18e"))
    labels = [rng.randrange(classes) for _ in range(n)]
    rows = [[number() for _ in range(d)] for _ in range(n + q)]
    values = np.float32([[float(text) for text in row] for row in rows])
    for row, label in zip(rows, labels, strict=False):
        row.insert(0, label_form % label)

    separator = rng.choice(SEPARATORS)
    end = rng.choice((*LINE_ENDS, separator + "\n", separator))
    lines = [map(str, (n, d, classes, q, 1)), *rows]
    text = end.join(separator.join(line) for line in lines) + rng.choice((end, ""))
    if ";" in separator and rng.random() < 0.5:
        text = text.replace(".", ",")
    return text.encode(), (np.int32(labels).tobytes(), values[:n].tobytes(), values[n:].tobytes())


def mutated(rng, data):
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        at, other = (rng.randrange(len(data) + 1) for _ in range(2))
        splinter = rng.choice(SPLINTERS)
        data = rng.choice((
            data[:at] + splinter + data[at:],
            data[:at] + splinter + data[at + 1 :],
            data[:at] + bytes([rng.randrange(256)]) + data[at + 1 :],
            data[:at] + data[at + rng.choice((1, 1, 2, 12, 100, len(data))) :],
            data[:at] + data[other : other + 20] + data[at:],
            data[:at] + data[at : at + 2][::-1] + data[at + 2 :],
            data[:at] + re.sub(rb"\n(\S+) ", rb" \1\n", data[at:], count=1),
        ))  # fmt: skip
    return data


def fuzz_one(seed, forms, most_values, mutants):
    """Tries one file and its mutants, and counts them by what became of them."""
    rng = random.Random(seed)
    data, truth = sound_file(rng, most_values)
    tally = Counter()
    for mutant in range(mutants + 1):
        tried = mutated(rng, data) if mutant else data
        part = rng.choice((500, 3000, 1 << 17))
        expected = outcome(tried, None, part)
        assert mutant or expected == truth, f"seed {seed}: the host's reader is wrong"
        for form in forms:
            assert outcome(tried, form, part) == expected, f"seed {seed}, mutant {mutant}: {form}"
        tally["refused" if isinstance(expected, str) else "read"] += 1
    return tally


def batch(seed):
    """A small file and its mutants, on one form of the kernel."""
    return fuzz_one(seed, [FORMS[seed % len(FORMS)]], 200, BATCH_FILES - 1)


def in_batches(files, first):
    os.environ.setdefault("POCL_DEVICES", "basic")  # its launches wake no thread
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    seeds = range(first, first - (-files // BATCH_FILES))
    with multiprocessing.get_context("spawn").Pool() as pool:
        tally = sum(pool.imap_unordered(batch, seeds, chunksize=20), Counter())
    print(f"{tally.total():,} files agree ({dict(tally)}); seeds {first} to {seeds[-1]}")


def under_oclgrind(*arguments):
    """Runs this program on Oclgrind's simulated device, and returns what it printed."""
    program = sys.executable, "-m", "tests.fuzz", "--simulated"
    # In optimised code, Oclgrind widens some true vector lanes to 1 instead of -1.
    simulator = "oclgrind", "--data-races", "--build-options", "-cl-opt-disable"
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run(
            [*simulator, *program, *arguments],
            env=os.environ | {"KNN_CACHE_DIR": folder, "KNN_DEVICE": "oclgrind"},
            cwd=ROOT, capture_output=True, text=True,
        )  # fmt: skip
    assert run.returncode == 0 and not run.stderr, run.stderr[:4000]
    return run.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first one")
    parser.add_argument("--seeds", type=int, help="stop after this many")
    parser.add_argument("--files", type=int, help="try this many small ones, on all cores")
    parser.add_argument("--simulated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.files:
        return in_batches(options.files, options.seed)
    forms, most_values, mutants = (
        (SIMULATED_FORMS, 500, 3) if options.simulated else (FORMS, 2000, 9)
    )
    simulate = not options.simulated and shutil.which("oclgrind")

    deadline = time.monotonic() + options.seconds * (2 / 3 if simulate else 1)
    tally = Counter()
    for seed in itertools.islice(itertools.count(options.seed), options.seeds):
        tally += fuzz_one(seed, forms, most_values, mutants)
        if time.monotonic() > deadline:
            break
    print(
        f"{Selection().best.name}: {tally.total():,} files agree "
        f"({tally['read']:,} read, {tally['refused']:,} refused) on {', '.join(forms)}; "
        f"seeds {options.seed} to {seed}"
    )
    if simulate:
        seeds = [f"--seeds={options.seeds}"] if options.seeds else []
        print(
            under_oclgrind(f"--seconds={options.seconds / 3}", f"--seed={options.seed}", *seeds),
            end="",
        )
    elif not options.simulated:
        print("Oclgrind is not installed, so accesses were not checked")


if __name__ == "__main__":
    main()
