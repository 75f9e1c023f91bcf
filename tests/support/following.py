"""A host that knows nothing of knn: it does what an emitted program's opening comment says."""

import math
import re
import warnings

import numpy as np

from knn.runtime.opencl.api import cl

KERNEL = re.compile(r"^(\w+)\(([^)]*)\)\n +(.*) work-groups of (.*)", re.MULTILINE)
SCALARS = {"int": np.int32, "long": np.int64, "float": np.float32}


def indented(source, first, last):
    """The indented lines of the comment between two of its headings."""
    part = source[source.index(f"// {first}") : source.index(f"// {last}")]
    return "\n".join(re.findall(r"^//   (.*)", part, re.MULTILINE))


class Follower:
    def __init__(self, handle, source):
        self.source, self.launched = source, []
        self.queue = cl.CommandQueue(cl.Context([handle]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            options = "-cl-kernel-arg-info -cl-opt-disable"  # optimising would outlast the jobs
            self.program = cl.Program(self.queue.context, source).build(options)
        self.listed = KERNEL.findall(indented(source, "KERNELS", "STEPS"))

    def search(self, points, queries, *edits):
        """The keys. Each edit replaces one piece of the steps with another."""
        names = {"points": points, "queries": queries, "n": len(points), "q": len(queries)}
        names |= {"np": np, "ceil": math.ceil, "gcd": math.gcd, "log2": math.log2}
        names["buffer"] = lambda size: np.zeros(size, np.uint8)
        for function, *rest in self.listed:
            names[function] = self._launcher(names, function, *rest)
        steps = indented(self.source, "STEPS", "KEYS")
        for old, new in edits:
            assert old in steps
            steps = steps.replace(old, new)
        exec(steps, names)
        assert not np.any(names.get("outcomes", 0))
        return names["keys"].view(np.int64).reshape(len(queries), -1)

    def _launcher(self, names, function, arguments, groups, group):
        kernel, queue = cl.Kernel(self.program, function), self.queue

        def launch(**given):
            self.launched.append(function)
            values, copies = names | given, {}
            for index, name in enumerate(re.findall(r"\w+", arguments)):
                value = values[name]
                if isinstance(value, np.ndarray):
                    flags, array = cl.mem_flags.COPY_HOST_PTR, np.ascontiguousarray(value)
                    copy = array, cl.Buffer(queue.context, flags, hostbuf=array)
                    value = copies.setdefault(id(value), copy)[1]
                elif value is not None:
                    value = SCALARS[kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)](value)
                kernel.set_arg(index, value)
            local = [int(size) for size in group.split(" by ")]
            counts = [eval(count, values) for count in groups.split(" by ")]
            cl.enqueue_nd_range_kernel(queue, kernel, list(np.multiply(counts, local)), local)
            for array, buffer in copies.values():
                cl.enqueue_copy(queue, array, buffer)

        return launch
