"""A stand-in for a GPU, which also compiles every kernel that it meets with NVRTC."""

import os
import shutil
from importlib import import_module

import pytest
from emulator import Emulator


def needed(module):
    """Import a module, or skip; but CI, which installs them all, must not skip."""
    if os.environ.get("ARRAYFLOWS_REQUIRE_CUDA_TOOLS"):
        return import_module(module)
    return pytest.importorskip(module)


@pytest.fixture(scope="session")
def need():
    return needed


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    needed("cuda.bindings.nvrtc")
    needed("torch")
    if not (shutil.which("g++") or os.environ.get("ARRAYFLOWS_REQUIRE_CUDA_TOOLS")):
        pytest.skip("needs g++")
    from arrayflows_torch.cuda import compile_cubin

    def check(source):
        assert compile_cubin(source, "sm_90").startswith(b"\x7fELF")

    return Emulator(tmp_path_factory.mktemp("kernels"), check)
