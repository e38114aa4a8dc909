"""A cache that cannot be read or written never stops a job.

Permissions do not restrict root, so these tests block each directory with a regular file.
"""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core.caching import IndexDataCacheFile
from PIL import Image

import mitoshot
from mitoshot.models.paper.jit import compile_kernel
from tests.models.test_paper import generate_discs, write_random_weights


def increment(value):
    return value + 1


@pytest.fixture
def temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def test_writable_cache_is_used(temporary_cache):
    first, second = (compile_kernel()(increment) for _ in range(2))
    assert first(1) == second(1) == 2
    assert not first.stats.cache_hits
    assert second.stats.cache_hits


@pytest.mark.parametrize(("method", "code"), [("load", errno.EACCES), ("save", errno.ENOSPC)])
def test_cache_io_error_is_ignored(temporary_cache, monkeypatch, method, code):
    calls = []

    def raise_error(*arguments):
        calls.append(arguments)
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(IndexDataCacheFile, method, raise_error)
    assert compile_kernel()(increment)(1) == 2
    assert calls


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not locate caches by HOME")
def test_study_runs_from_read_only_install_without_home(tmp_path):
    """A study of the paper's method uses both numba's cache and matplotlib's."""
    package = tmp_path / "site-packages" / "mitoshot"
    source = Path(mitoshot.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "NUMBA_", "MPL", "HF_"))
    } | {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(package.parent)}

    for index in range(3):
        for name, pixels in zip(("images", "truth"), generate_discs(index), strict=True):
            (tmp_path / name).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / name / f"{index}.png")
    write_random_weights(tmp_path)
    arguments = (
        "study curve images --truth truth -o output --separate --threads 1 --patch-counts 2 "
        "--method paper --weights . --paper.blocks 1 --paper.pixels 300 --paper.trees 10"
    )
    process = subprocess.run(
        [sys.executable, "-m", "mitoshot", *arguments.split()],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    assert "cache" not in process.stderr
    assert (tmp_path / "output" / "curve.png").is_file()
