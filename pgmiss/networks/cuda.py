"""Compiling and launching the CUDA kernels in this folder's `.cu` files.

It takes only the driver and NVRTC, the compiler library that comes with torch's CUDA builds.
Triton would need a C compiler on the worker, and torch's own wrapper of NVRTC the CUDA toolkit.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from importlib.resources import files

import torch
from torch import Tensor

Shape = tuple[int, int]


def launch(kernel: str, size: int, blocks: Shape, threads: Shape, *given: Tensor | int) -> None:
    """Queue `kernel`, as "FILE.FUNCTION", on torch's current stream. `size` is the file's SIZE."""
    for each in given:
        if isinstance(each, Tensor):
            assert each.is_cuda
            assert each.is_contiguous()
            assert each.dtype in (torch.float32, torch.uint8)
    values = [c_void_p(x.data_ptr()) if isinstance(x, Tensor) else c_int(x) for x in given]
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
    function = _function(kernel, size, torch.cuda.current_device())
    stream = c_void_p(torch.cuda.current_stream().cuda_stream)
    _driver("cuLaunchKernel", function, *blocks, 1, *threads, 1, 0, stream, pointers, None)


@cache
def _function(kernel: str, size: int, device: int) -> c_void_p:
    file, name = kernel.split(".")
    module, function = c_void_p(), c_void_p()
    code = _compile(file, size, torch.cuda.get_device_capability(device))
    _driver("cuModuleLoadData", byref(module), code)
    _driver("cuModuleGetFunction", byref(function), module, name.encode())
    return function


@cache
def _compile(file: str, size: int, capability: tuple[int, int]) -> bytes:
    """Machine code, which unlike PTX loads with a driver that is older than the compiler."""
    source = files(__package__).joinpath(f"{file}.cu").read_bytes()
    flags = [b"--gpu-architecture=sm_%d%d" % capability, b"-DSIZE=%d" % size]
    program, length = c_void_p(), c_size_t()
    _nvrtc("nvrtcCreateProgram", byref(program), source, file.encode(), 0, None, None)
    try:
        _nvrtc("nvrtcCompileProgram", program, len(flags), (c_char_p * len(flags))(*flags))
        _nvrtc("nvrtcGetCUBINSize", program, byref(length))
        _nvrtc("nvrtcGetCUBIN", program, code := ctypes.create_string_buffer(length.value))
    finally:
        _nvrtc("nvrtcDestroyProgram", byref(program))
    return code.raw


def _library(on_linux: str, on_windows: str) -> Callable[..., None]:
    """A way to call the library's functions by name. It is opened at the first call."""
    opened = cache(lambda: ctypes.CDLL(on_windows if sys.platform == "win32" else on_linux))

    def call(name: str, *arguments: object) -> None:
        if status := getattr(opened(), name)(*arguments):
            raise RuntimeError(f"{name} gave error {status}")

    return call


_MAJOR = str(torch.version.cuda).split(".")[0]
_driver = _library("libcuda.so.1", "nvcuda.dll")
_nvrtc = _library(f"libnvrtc.so.{_MAJOR}", f"nvrtc64_{_MAJOR}0_0.dll")
