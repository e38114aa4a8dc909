"""The plugin must open a format 1 project and result directory. No window is needed."""

from contextlib import closing

import numpy as np
import pytest

import mitoshot
from mitoshot.napari.project import Project


def test_project_restores_labels_and_settings(fixture_directory, expected_arrays):
    with closing(Project(fixture_directory / "stack.tif", mitoshot.ImageOptions())) as project:
        assert project.directory == (fixture_directory / "stack.tif_mitoshot").resolve()
        assert project.dataset.volumes[0].voxel_size == (25, 10, 8)
        assert project.state["trained"] == {"nucleus": 1430800986, "mitochondria": 1900176989}
        # The stored path of the cell model does not exist, so the model is ignored.
        assert not project.in_cells

        outlines = project.get_annotation("mitochondria")
        # Slice 2 is painted but unfinished.
        assert (outlines.scribbled, outlines.labelled_indices) == (False, {0, 4})
        for index in (0, 2, 4):
            np.testing.assert_array_equal(outlines.get_mask(index), expected_arrays["truth"][index])

        scribbles = project.get_annotation("nucleus")
        assert (scribbles.scribbled, scribbles.labelled_indices) == (True, {2})
        np.testing.assert_array_equal(scribbles.get_mask(2), expected_arrays["scribbles"])


@pytest.mark.parametrize(
    ("name", "images"), [("result-stack", "stack.tif"), ("result-images", "images")]
)
def test_plugin_opens_result_directory(fixture_directory, name, images):
    pytest.importorskip("pandas", reason="pandas is not installed: install mitoshot[napari]")
    from mitoshot.napari.loading import OpenRequest, load_project

    jobs, result = load_project(OpenRequest(fixture_directory / name, mitoshot.ImageOptions()))
    with closing(jobs.project) as project:
        assert project.images == (fixture_directory / images).resolve()
        assert len(result.table) == 9
        for volume, objects in zip(
            project.dataset.volumes, result.source.objects.volumes, strict=True
        ):
            assert volume.voxel_size == objects.voxel_size
