import builtins
import ctypes
import runpy
import sys
from types import SimpleNamespace

import lightgbm
import psutil
import pytest

from pipeseer.space.primitives import private_lightgbm

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires memfd_create")


def execute_module():
    return runpy.run_path(private_lightgbm.__file__)


@linux_only
def test_private_copy_is_separate_from_the_users_library():
    assert not issubclass(private_lightgbm.Booster, lightgbm.Booster)


def test_missing_openmp_runtime_raises_installation_instructions(monkeypatch):
    def import_without_openmp(name, *args):
        if name == "lightgbm":
            raise OSError("Library not loaded: @rpath/libomp.dylib")
        return original_import(name, *args)

    original_import = builtins.__import__
    monkeypatch.setattr(builtins, "__import__", import_without_openmp)
    with pytest.raises(ImportError, match=r"(?s)libomp\.dylib.*brew install libomp"):
        execute_module()


@linux_only
@pytest.mark.parametrize("failure", ["missing symbol", "system call", "executable mapping"])
def test_original_library_is_used_when_the_copy_fails(monkeypatch, failure):
    libc = {
        "missing symbol": SimpleNamespace(),
        "system call": SimpleNamespace(memfd_create=lambda name, flags: -1),
        "executable mapping": ctypes.CDLL(None),
    }[failure]

    def load_library(path):
        if path is None:
            return libc
        raise OSError("failed to map segment from shared object")

    monkeypatch.setattr(ctypes, "CDLL", load_library)
    descriptor_count = psutil.Process().num_fds()
    assert issubclass(execute_module()["Booster"], lightgbm.Booster)
    assert psutil.Process().num_fds() == descriptor_count
