"""What test_oclgrind.py runs on the simulated GPU: `simulated.py KERNEL [OLD NEW]`.

OLD and NEW plant a fault: they are replaced in every program's source.
"""

import sys

import numpy as np

from codegen.kernels import KERNELS
from codegen.program import Program
from codegen.shape import Shape
from knn.runtime.devices import choices
from knn.search import reference
from knn.search.driver import open_driver

# (n, q, d, k). Every last tile is ragged.
JOBS = [
    (530, 3, 3, 2),  # several tiles, and two shares of the points
    (150, 2, 34, 33),  # several slabs, and lists too long for registers
    (20, 1, 130, 2),  # rows too long for local memory
]
OWN_JOBS = {
    "tree-gpu": [(1100, 65, 2, 3), (530, 1, 1, 520)],  # two levels; lists in global memory
    "matrix": [(300, 1, 2, 270), (9, 130, 1, 1)],  # lists longer than a batch; two panels
    "blocked": [(9, 260, 1, 1)],
}


def main(name, *fault):
    if fault:
        render = Program.render
        Program.render = lambda program: render(program).replace(*fault)
    (device,) = choices(None)
    assert device.platform == "Oclgrind" and device.target.kind == "gpu"
    rng = np.random.default_rng(0)
    for n, q, d, k in JOBS[1:2] if fault else JOBS + OWN_JOBS.get(name, []):
        rows = rng.integers(0, 9, (n + q, d)).astype(np.float32)
        kernel = KERNELS[name].default(Shape(d, k), device.target)
        keys = open_driver(kernel.driver, device, rows[:n]).search(kernel, rows[n:], int)
        right = np.array_equal(keys, reference.search(rows[:n], rows[n:], kernel.shape))
        print("right" if right else "wrong")


if __name__ == "__main__":
    main(*sys.argv[1:])
