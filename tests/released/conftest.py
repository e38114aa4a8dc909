import shutil
from pathlib import Path

import numpy as np
import pytest

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture
def fixture_directory(tmp_path):
    """A writable copy of the format 1 fixtures."""
    return shutil.copytree(FORMAT_1, tmp_path / "format-1")


@pytest.fixture(scope="session")
def expected_arrays():
    """Keys are "truth", "scribbles" and "DIRECTORY/KIND/SLICE_INDEX"."""
    with np.load(FORMAT_1 / "expected.npz") as archive:
        return dict(archive)
