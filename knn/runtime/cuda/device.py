"""One card through CUDA's driver: its programs, buffers and launches."""

from collections.abc import Callable, Mapping
from ctypes import create_string_buffer
from dataclasses import replace
from functools import cached_property, partial

from codegen.recipe import Launch
from codegen.target import TARGETS
from knn.errors import DeviceError
from knn.runtime.cuda.context import Allocation, Context, Module, PackedArguments, TimedWork
from knn.runtime.cuda.driver import Constant, Driver, DriverError, started_driver
from knn.runtime.cuda.ptx import PtxPrograms, architecture_for
from knn.runtime.device import Argument, Buffer, Device
from knn.runtime.queued import EXCLUSIVE_MODE, QueuedDevice
from knn.system import log

HELD_BY_ANOTHER = Constant.CUDA_ERROR_DEVICE_UNAVAILABLE, Constant.CUDA_ERROR_INVALID_DEVICE


class CudaDevice(QueuedDevice[Context]):
    """An NVIDIA card. Kernels run on one stream and copies on another, so the two overlap."""

    platform = "CUDA"
    compute_capability: tuple[int, int]
    driver_error, out_of_memory = DriverError, ("CUDA_ERROR_OUT_OF_MEMORY",)

    def __init__(self, driver: Driver, number: int) -> None:
        self._driver, self._card = driver, driver.ask("cuDeviceGet", number)
        name = create_string_buffer(256)
        driver.call("cuDeviceGetName", name, len(name), self._card)
        self.name, self.address = f"{name.value.decode()} (CUDA)", f"cuda:{number}"
        self.driver = f"{driver.version // 1000}.{driver.version % 1000 // 10}"
        self.identity = f"cuda|{self.name}|{self.driver}"
        self.memory = self.max_buffer = driver.ask("cuDeviceTotalMem_v2", self._card)
        self.is_integrated = bool(self.attribute(Constant.CU_DEVICE_ATTRIBUTE_INTEGRATED))
        self.compute_capability = (
            self.attribute(Constant.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            self.attribute(Constant.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        )
        self.cores = self.attribute(Constant.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        max_group = self.attribute(Constant.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        local_bytes = self.attribute(Constant.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)
        super().__init__(replace(TARGETS["nvidia"], max_group=max_group, local_bytes=local_bytes))

    def attribute(self, which: Constant) -> int:
        value: int = self._driver.ask("cuDeviceGetAttribute", which, self._card)
        return value

    @cached_property
    def programs(self) -> PtxPrograms[Module]:
        architecture = architecture_for(self.compute_capability, self._driver.version)
        return PtxPrograms(architecture, self._load_module, self.name, self.usage)

    def empty(self, size: int) -> Buffer:
        size = self._checked(size)
        with self._using() as context:
            return Buffer(Allocation(context, size), size)

    def zeros(self, size: int) -> Buffer:
        buffer = self.empty(size)
        with self._using(buffer.handle) as context:
            fill = buffer.handle.address, 0, buffer.size, context.kernel_stream
            self._hold(TimedWork(context, "cuMemsetD8Async", *fill), buffer)
        return buffer

    def prepare(self, launch: Launch, values: Mapping[str, Argument]) -> Callable[[], TimedWork]:
        arguments = [values[name] for name in launch.arguments.split()]
        memory = [each.handle for each in arguments if isinstance(each, Buffer)]
        grid = [*(count.given(values) for count in launch.groups), 1, 1][:3]
        return partial(self._enqueue, launch, grid, PackedArguments(arguments), memory)

    def _enqueue(
        self, launch: Launch, grid: list[int], arguments: PackedArguments, memory: list[Allocation]
    ) -> TimedWork:
        self._refuse_forked()
        module = self.programs.get(launch.program)
        with self._using(*memory) as context:
            function, most = module.function(launch.function)
            self._check_group(launch, most)
            sizes = *grid, launch.group, 1, 1, 0  # the last is dynamic shared memory
            call = function, *sizes, context.kernel_stream, arguments.table, None
            self._hold(work := TimedWork(context, "cuLaunchKernel", *call), memory)
        return work

    def _load_module(self, ptx: bytes) -> Module:
        with self._using() as context:
            return Module(context, ptx)

    def _open(self) -> Context:
        try:
            return Context(self._driver, self._card)
        except DriverError as error:
            if error.status not in HELD_BY_ANOTHER:
                raise
            raise DeviceError(f"{self.name}: {EXCLUSIVE_MODE}") from error


def discover() -> list[Device]:
    """Starts the driver, and lists its cards."""
    try:
        driver = started_driver()
        return [CudaDevice(driver, number) for number in range(driver.ask("cuDeviceGetCount"))]
    except (DeviceError, DriverError) as error:
        log.info("there is no CUDA: %s", error)
        return []
