"""Launching kernels and graphs on torch's tensors.

This goes through NVIDIA's `cuda.bindings`, which torch's CUDA wheels for Linux bring.
`torch.cuda.CUDAGraph` would put the global generator out of use during a capture, in
every thread, and leave it so after one that fails.
"""

import ctypes
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from operator import attrgetter
from typing import Any

import torch
from cuda.bindings import driver, nvrtc

from arrayflows.autodiff.replay import Function
from arrayflows.backend import Array, Shape
from arrayflows.fusion.cuda import rows
from arrayflows.fusion.cuda.graphs import Graphs
from arrayflows.fusion.cuda.runtime import THREADS, Runtime
from arrayflows_torch.replay import record_dispatch

_layout = attrgetter("shape", "dtype")


def _checked(reply: tuple[Any, ...]) -> Any:
    """Take the value out of a binding's reply, or raise its error."""
    if reply[0]:
        raise RuntimeError(f"CUDA failed with {reply[0].name}.")
    return reply[-1]


def compile_cubin(source: str, architecture: str) -> bytes:
    """Compile CUDA C for an architecture such as "sm_90". This needs no GPU."""
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"run.cu", 0, [], []))
    try:
        options = [f"--gpu-architecture={architecture}".encode()]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"A kernel failed to compile:\n{log.decode()}")
        cubin = bytes(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class _Context:
    """Makes torch's context on a device current: a new thread starts without one."""

    def __init__(self, device: int) -> None:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        handle = _checked(driver.cuDeviceGet(device))
        self.context = _checked(driver.cuDevicePrimaryCtxRetain(handle))

    def __enter__(self) -> None:
        _checked(driver.cuCtxPushCurrent(self.context))

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()


_context = cache(_Context)


@cache  # a graph may hold any of them
def _kernel(source: str, device: int) -> Any:
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability(device))
    module = _checked(driver.cuModuleLoadData(compile_cubin(source, architecture)))
    return _checked(driver.cuModuleGetFunction(module, b"run"))


def _stream(device: int) -> int:
    """The current stream. `torch.cuda.current_stream` takes as long as a launch."""
    return torch._C._cuda_getCurrentRawStream(device)


class TorchRuntime(Runtime):
    """Works on the device of its tensors, whichever is current."""

    def address(self, x: Array) -> int:
        return x.data_ptr()

    def strides(self, x: Array) -> Shape:
        return x.stride()

    def contiguous(self, arrays: Sequence[Array]) -> bool:
        return all(map(torch.Tensor.is_contiguous, arrays))

    def empty(self, shape: Shape, like: Array) -> Array:
        return like.new_empty(shape)

    def launch(
        self, source: str, blocks: int, words: Sequence[int], like: Array
    ) -> None:
        device, packed = like.get_device(), (ctypes.c_int64 * len(words))(*words)
        arguments = ctypes.c_void_p(ctypes.addressof(packed))
        with _context(device):
            shape = (blocks, 1, 1, THREADS, 1, 1, 0)
            kernel, pointer = _kernel(source, device), ctypes.addressof(arguments)
            _checked(driver.cuLaunchKernel(kernel, *shape, _stream(device), pointer, 0))


RUNTIME = TorchRuntime()
in_one_launch = partial(rows.in_one_launch, RUNTIME)


class _Executable:
    """A graph, ready to launch on the current stream."""

    def __init__(self, graph: Any, device: int) -> None:
        self.handle, self.device = _checked(driver.cuGraphInstantiate(graph, 0)), device
        weakref.finalize(self, driver.cuGraphExecDestroy, self.handle)

    def __call__(self) -> None:
        _checked(driver.cuGraphLaunch(self.handle, _stream(self.device)))


class TorchGraphs(Graphs):
    """The graphs of one device."""

    def __init__(self, device: int) -> None:
        super().__init__()
        self.device, self.context = device, _context(device)
        with self.context:
            # Not one of torch's streams, which it hands out again and again.
            apart = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
            untimed = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
            self.stream = _checked(driver.cuStreamCreate(apart))
            self.finished = _checked(driver.cuEventCreate(untimed))
        self.renew_pool()

    def key(self, fixed: Sequence[Array], inputs: Sequence[Array]) -> Hashable:
        arrays, cudnn = (*fixed, *inputs), torch.backends.cudnn
        return (
            torch.backends.cuda.matmul.fp32_precision,
            (cudnn.enabled, cudnn.deterministic, cudnn.conv.fp32_precision),  # type: ignore[attr-defined]
            torch.are_deterministic_algorithms_enabled(),
            *map(torch.Tensor.data_ptr, fixed),
            *map(torch.Tensor.stride, arrays),
            *map(_layout, arrays),
        )

    def record(self, function: Function, arrays: Sequence[Any]) -> Function | None:
        with torch.autograd.set_multithreading_enabled(False):
            return record_dispatch(function, arrays)

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    @contextmanager
    def pooled(self) -> Iterator[None]:
        stream = torch.cuda.ExternalStream(int(self.stream), self.device)  # type: ignore[no-untyped-call]
        with (
            torch.inference_mode(False),  # or only that mode could write the inputs
            torch.no_grad(),
            torch.cuda.stream(stream),
            torch.cuda.use_mem_pool(self.pool, self.device),
        ):
            yield

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], object], Any]:
        # The relaxed mode lets the pool grow, and other threads carry on.
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self.context:
            _checked(driver.cuStreamBeginCapture(self.stream, relaxed))
            try:
                result = work()
            finally:
                graph = _checked(driver.cuStreamEndCapture(self.stream))
            try:
                return _Executable(graph, self.device), result
            finally:
                driver.cuGraphDestroy(graph)

    def pool_bytes(self) -> int:
        return sum(segment["total_size"] for segment in self.pool.snapshot())  # type: ignore[no-untyped-call]

    def renew_pool(self) -> None:
        with self.context, torch.cuda.device(self.device):
            _checked(driver.cuEventSynchronize(self.finished))
            self.pool = torch.cuda.MemPool()

    def empty_like(self, x: Array) -> Array:
        return torch.empty_like(x)

    def copy(self, targets: Sequence[Array], sources: Sequence[Array]) -> None:
        torch._foreach_copy_(list(targets), list(sources))

    def in_order(self, work: Callable[[], Any]) -> Any:
        stream = _stream(self.device)
        with self.context:
            _checked(driver.cuStreamWaitEvent(stream, self.finished, 0))
            try:
                return work()
            finally:
                driver.cuEventRecord(self.finished, stream)


graphs = cache(TorchGraphs)
