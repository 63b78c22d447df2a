"""LightGBM's `Booster` and `Dataset`, on a private copy of its shared library.

LightGBM keeps one thread count for the whole process, and crashes if it changes during a call.
pipeseer always requests one thread, but user code in another thread may not. On Linux, a second
copy of the library is loaded from memory, and has a separate thread count. Where that is not
possible, the original library is used.
"""

import ctypes
import importlib
import os
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

try:
    import lightgbm
except OSError as error:
    raise ImportError(
        f"LightGBM's shared library could not be loaded: {error}\n"
        "It requires an OpenMP runtime. Install one with `brew install libomp` on macOS, "
        "`apt install libgomp1` or `dnf install libgomp` on Linux, or the Microsoft Visual C++ "
        "Redistributable on Windows."
    ) from error

MFD_CLOEXEC = 1


def _load_library_from_memory(library_path: Path) -> ctypes.CDLL:
    # conda's Python lacks `os.memfd_create`, so the C function is called.
    descriptor = ctypes.CDLL(None).memfd_create(b"lib_lightgbm", MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError("memfd_create failed")
    path = Path(f"/proc/self/fd/{descriptor}")
    try:
        path.write_bytes(library_path.read_bytes())
        # The descriptor stays open, or the loader would mistake a later library at `path` for this.
        return ctypes.CDLL(str(path))
    except OSError:
        os.close(descriptor)
        raise


def _load_private_copy() -> ModuleType:
    if sys.platform != "linux":
        return lightgbm.basic
    try:
        library = _load_library_from_memory(Path(lightgbm.basic._LIB._name))
    except OSError, AttributeError:  # A sandbox can block memfd_create, /proc or executable memory.
        return lightgbm.basic
    package, libpath = ModuleType("_pipeseer_lightgbm"), ModuleType("_pipeseer_lightgbm.libpath")
    package.__path__ = lightgbm.__path__
    vars(libpath)["_LIB"] = library
    sys.modules.update({package.__name__: package, libpath.__name__: libpath})
    basic = importlib.import_module(f"{package.__name__}.basic")
    # The two copies share the log callback, so this one forwards to the user's logger.
    vars(basic)["_log_native"] = lightgbm.basic._log_native
    return basic


_basic = _load_private_copy()
_thread_state = threading.local()
Dataset = _basic.Dataset
Sequence = _basic.Sequence


class Booster(_basic.Booster):  # type: ignore[name-defined]
    """Trains silently in any thread. LightGBM's log level is set per thread, by parsing params."""

    def update(self, fobj: Any = None) -> Any:
        if not hasattr(_thread_state, "is_silent"):
            Dataset(np.zeros((1, 1)), params={"verbosity": -1, "num_threads": 1}).construct()
            _thread_state.is_silent = True
        return super().update(fobj=fobj)
