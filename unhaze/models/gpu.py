"""Finds the GPU and NVIDIA's libraries, which ONNX Runtime does not report until it has fallen back."""

import ctypes
import os
import sys
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from unhaze.models.onnx_runtime import import_onnxruntime

_WINDOWS = sys.platform == "win32"
_DRIVER = "nvcuda.dll" if _WINDOWS else "libcuda.so.1"
_TENSORRT = [f"nvinfer_{major}.dll" if _WINDOWS else f"libnvinfer.so.{major}" for major in (8, 10, 11)]
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute
_STUB_LIBRARY, _NO_DEVICE = 34, 100  # of CUresult
_JETSON_DEVICE = Path("/dev/nvmap")


@cache
def _start_driver() -> tuple[ctypes.CDLL, int] | None:
    """The driver and its CUresult, or None where there is no driver."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    return driver, driver.cuInit(0)


def why_unusable() -> str | None:
    """Why a GPU that seems to be there does not start. None if it does, or if there is none."""
    _, result = _start_driver() or (None, 0)
    # To a user who may not open its devices, a Jetson can also seem to have no GPU.
    is_built_in = _JETSON_DEVICE.exists() and "CUDA_VISIBLE_DEVICES" not in os.environ
    if not result or (result in (_STUB_LIBRARY, _NO_DEVICE) and not is_built_in):
        return None
    return (
        f"NVIDIA's driver does not start (CUDA error {result}). "
        "On a Jetson, the user needs the host's video and render groups"
    )


@cache
def gpu_name() -> str | None:
    """The first visible GPU and its compute capability, as "Orin sm87"; None without a GPU or a driver."""
    if not (started := _start_driver()):
        return None
    driver, result = started
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    failed = (
        result
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    )
    return None if failed else f"{name.value.decode()} sm{major.value}{minor.value}"


@cache
def load_cuda() -> None:
    """Load CUDA and cuDNN from NVIDIA's pip packages, whose folders the system's loader does not search."""
    if preload := getattr(import_onnxruntime(), "preload_dlls", None):  # from release 1.21
        with redirect_stdout(sys.stderr):  # it prints its complaints, and standard output may be JSON
            preload()


@cache
def tensorrt_version() -> str | None:
    """The version number of each TensorRT that loads, as "100300" for 10.3.0; None without any."""
    with suppress(ImportError):
        import_module("tensorrt_libs")  # NVIDIA's pip package, which loads its libraries on import
    versions = []
    for library in _TENSORRT:
        with suppress(OSError):
            versions.append(str(ctypes.CDLL(library).getInferLibVersion()))
    return "+".join(versions) or None
