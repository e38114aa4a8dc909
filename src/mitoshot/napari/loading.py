"""Opening images, or a result with its images, as a project."""

from dataclasses import dataclass, replace
from pathlib import Path

import mitoshot
from mitoshot.napari.jobs import JobFactory
from mitoshot.napari.project import Project, get_explicit_options
from mitoshot.napari.result import LoadedResult


@dataclass(frozen=True)
class OpenRequest:
    """`path` is images or a result directory. `images` overrides a result's recorded images."""

    path: Path
    reading: mitoshot.ImageOptions
    project_directory: Path | None = None
    images: Path | None = None
    reset_options: bool = False


def load_project(request: OpenRequest) -> tuple[JobFactory, LoadedResult | None]:
    """Open and lock the project. Options in `request.reading` override those of a result."""
    images, reading, result = request.path, request.reading, None
    if mitoshot.is_result(request.path):
        result = mitoshot.open_result(request.path)
        images = request.images or _find_images(result)
        reading = replace(_get_reading(result), **get_explicit_options(reading))
    project = Project(
        images, reading, request.project_directory, reset_options=request.reset_options
    )
    try:
        return JobFactory(project), LoadedResult.load(result, project.dataset) if result else None
    except BaseException:
        project.close()
        raise


def _find_images(result: mitoshot.Result) -> Path:
    path = result.images_path
    if path is None or not path.exists():
        raise mitoshot.InputError(
            f"The images of {result.directory.name} cannot be found"
            + (f" at {path}" if path else "")
            + ". Open the images first, and then press “Open result…”."
        )
    return path


def _get_reading(result: mitoshot.Result) -> mitoshot.ImageOptions:
    """Return the run's options. The voxel size may be recorded only in the masks."""
    size, *other_sizes = {volume.voxel_size for volume in result.objects.volumes}
    if result.reading.voxel_size is None and any(size) and not other_sizes:
        return replace(result.reading, voxel_size=tuple(size))
    return result.reading
