import shutil

import numpy as np
import pytest
import tifffile

import mitoshot
from tests.results.helpers import READING


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory, sample, sample_model):
    """stack.tif, its masks, and the result out/ of a run with --within and --exclude."""
    directory = tmp_path_factory.mktemp("project")
    tifffile.imwrite(directory / "stack.tif", sample.image)
    tifffile.imwrite(directory / "cells.tif", sample.cells.astype(np.uint8))
    excluded = np.zeros(sample.image.shape[1:], np.uint8)
    excluded[:40] = 255
    tifffile.imwrite(directory / "fold.tif", excluded)
    sample_model.save(directory / "my.mitoshot")
    mitoshot.run(
        directory / "stack.tif",
        None,
        directory / "out",
        model=directory / "my.mitoshot",
        segmenting=mitoshot.Segmenting(
            within=directory / "cells.tif", exclude=directory / "fold.tif"
        ),
        reading=READING,
    )
    return directory


@pytest.fixture
def result_directory(finished_project, tmp_path):
    """The result in a writable copy of the project, which also tests that paths are relative."""
    return shutil.copytree(finished_project, tmp_path / "project") / "out"


@pytest.fixture
def format_1(tmp_path, request):
    return shutil.copytree(request.path.parents[1] / "released" / "format-1", tmp_path / "format-1")
