"""Kernels are cached on disk, and never outlive a source that went into them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from skhsn._numerics import compile

TOY = {
    "__init__.py": "",
    "constants.py": "STEP = 1",
    "unrelated.py": "",
    "callee.py": """
from skhsn.compile import inline
from skhsn.constants import (
    STEP,
)

@inline
def step(x):
    return x + STEP
""",
    "caller.py": """
from skhsn import callee
from skhsn.compile import kernel

@kernel
def run(x):
    return callee.step(x)
""",
}


@pytest.fixture
def package(tmp_path):
    """A tiny package under our name, as the real one takes far longer to import and compile."""
    folder = tmp_path / "skhsn"
    folder.mkdir()
    shutil.copy(compile.__file__, folder)
    for name, source in TOY.items():
        (folder / name).write_text(source)
    return folder


def result_and_cache_hits(package: Path, **variables):
    program = "from skhsn.caller import run; print(run(0), len(run.stats.cache_hits))"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | variables
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", program], cwd=package.parent, env=environment
    )
    return tuple(map(int, output.split()))


def test_only_an_edit_that_a_kernel_can_see_recompiles_it(package):
    assert result_and_cache_hits(package) == (1, 0)
    (package / "unrelated.py").write_text("STEP = 3")
    assert result_and_cache_hits(package) == (1, 1)
    (package / "constants.py").write_text("STEP = 2")
    assert result_and_cache_hits(package) == (2, 0)


def test_kernels_run_where_nothing_is_writable(package):
    blocked = package / "__pycache__"
    blocked.touch()  # unlike permissions, a file in the folder's place also stops root
    assert result_and_cache_hits(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (1, 0)


def test_real_kernels_depend_on_their_helpers_and_on_no_estimator():
    modules = compile.imported_modules("skhsn.ising.ctqmc.kernels")
    assert {"skhsn._numerics.lanes", "skhsn._numerics.compile", "skhsn.ising.blocks"} <= modules
    assert not any(name.startswith("skhsn.estimators") for name in modules)
