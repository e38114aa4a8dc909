"""Measure the objects of a mask, an id volume or a result."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from mitoshot.analysis.instances import separate_instances
from mitoshot.analysis.measurements import Measurements, get_summary_path, measure_objects
from mitoshot.analysis.meshes import check_meshable, write_meshes
from mitoshot.analysis.source import MeasureSource
from mitoshot.api.job_description import select_paths
from mitoshot.blocks.runner import Runner, open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.arrays import LazyArray
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import InputError
from mitoshot.core.options import Compute
from mitoshot.core.progress import log
from mitoshot.inference.roi import read_roi
from mitoshot.io.calibration import check_voxel_size, merge_voxel_sizes
from mitoshot.io.checks import format_shape
from mitoshot.io.files import to_absolute_path
from mitoshot.io.images import Source, open_images, open_masks
from mitoshot.io.labels.pairing import match_by_name
from mitoshot.io.labels.reading import LabelSource, align_masks
from mitoshot.io.options import ImageOptions
from mitoshot.io.results import has_record
from mitoshot.results.result import Result, is_result, open_result
from mitoshot.results.sources import open_sources, resolve_objects
from mitoshot.results.stored_columns import merge_stored_columns


def measure(
    objects: Source,
    output: str | Path | None = None,
    *,
    label: str | int | None = None,
    images: Source | None = None,
    nucleus: LabelSource | None = None,
    cells: LabelSource | None = None,
    meshes: str | Path | None = None,
    reading: ImageOptions = ImageOptions(),
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> Measurements:
    """Measure each object, in 3D for a stack and in 2D for single images.

    Parameters
    ----------
    objects : path, array or Dataset
        Object ids or a binary mask, of shape (z, y, x) or (y, x), or a directory that `run`
        wrote. Touching objects of a binary mask are separated by shape. A result directory also
        supplies its images and its cell, nucleus and excluded masks. The mask or objects file in
        a result directory uses those masks too.
    output : Path or str, optional
        A .csv file for the objects. The summary is written beside it, as NAME_summary.csv.
    label : str or int, optional
        The objects' value or colour, or "ids" if every non-zero value is an object id. It is
        needed only for classes, or a background other than 0.
    images : path, array or Dataset, optional
        The grey images, for mean intensities. They also give the voxel size and any data bar.
    nucleus : path or array, optional
        A mask of the nuclei, for distances and to subtract them from the cytoplasm.
    cells : path or array, optional
        A mask or ids of the cells, for a summary row of each.
    meshes : Path or str, optional
        A .ply file for the objects' surfaces.
    reading : ImageOptions
        How to read `objects`, such as its voxel size.
    compute : Compute
        Threads and memory.
    overwrite : bool
        Replace outputs that exist.

    Returns
    -------
    Measurements
        `objects` (a row for each object) and `summary`, each a dict of 1D column arrays.

    Examples
    --------
    >>> ids = np.zeros((8, 8, 8), np.uint8)
    >>> ids[2:6, 2:6, 2:6] = 1
    >>> reading = mitoshot.ImageOptions(voxel_size="500,250,250")
    >>> mitoshot.measure(ids, reading=reading).objects["volume_um3"]
    array([2.])
    """
    table_path, mesh_path = (None if path is None else Path(path) for path in (output, meshes))
    if table_path is not None and table_path.suffix.lower() != ".csv":
        raise InputError(f"Measurements are written as CSV: end {table_path} in .csv.")
    result = open_result(str(objects), images=images) if is_result(objects) else None
    if result is not None:
        if label is not None:
            raise InputError(f"--label applies to a mask, but {objects} is a result directory.")
        dataset = result.open_array(result.current_role, reading)
        image_dataset = result.find_images(reading)
        sources = open_sources(result, dataset, image_dataset, reading)
    else:
        dataset, sources = _open_objects(objects, reading)
        image_dataset = None if images is None else _open_images_like(images, dataset, reading)
        if image_dataset is not None:
            sources = list(map(_attach_image, sources, _pair_images(image_dataset, dataset)))
    inputs = [*dataset.files, *select_paths(nucleus, cells)]
    inputs += image_dataset.files if image_dataset else ()
    dataset = Dataset(tuple(source.ids for source in sources))
    for volume in dataset.volumes:
        check_voxel_size(volume)
    if mesh_path is not None:
        if dataset.separate:
            raise InputError("--meshes needs one stack, not separate images or stacks.")
        check_meshable(mesh_path, sources[0])
    nuclei = None if nucleus is None else align_masks(nucleus, dataset, option="--nucleus")
    regions = None if cells is None else align_masks(cells, dataset, option="--cells")

    outputs = [] if table_path is None else [table_path, get_summary_path(table_path)]
    outputs += [] if mesh_path is None else [mesh_path]
    with (
        open_workspace(outputs, inputs=inputs, overwrite=overwrite) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        if nuclei is not None:
            masks = read_roi(runner, _to_volumes("--nucleus", nuclei, dataset), ids=False)
            sources = [replace(s, nucleus=mask) for s, mask in zip(sources, masks, strict=True)]
        if regions is not None:
            masks = read_roi(runner, _to_volumes("--cells", regions, dataset), ids=True)
            sources = [replace(s, cells=mask) for s, mask in zip(sources, masks, strict=True)]
        if result is None:
            sources, notes = separate_instances(runner, sources, label)
        else:
            sources, notes = _resolve_sources(runner, result, sources, reading)
        measurements = measure_objects(runner, sources)
        # With other options, the stored values would not belong in the new tables.
        if result is not None and nucleus is None and cells is None and _is_default(reading):
            measurements = merge_stored_columns(result, sources, measurements)
        if table_path is not None:
            measurements.write_csv(
                workspace.get_staged_path(table_path),
                workspace.get_staged_path(get_summary_path(table_path)),
            )
        if mesh_path is not None:
            write_meshes(workspace.get_staged_path(mesh_path), runner, sources[0])
    return replace(measurements, notes=(*notes, *measurements.notes))


def _open_objects(objects: Source, reading: ImageOptions) -> tuple[Dataset, list[MeasureSource]]:
    """The mask or objects file of a result is measured with that result's saved masks."""
    for path in map(to_absolute_path, select_paths(objects)):
        if not has_record(path.parent):
            continue
        result = open_result(path.parent)
        for role in ("mask", "objects"):
            if path == result.find_path(role) and (result.cells or result.excluded):
                log.info("Using the masks of --within and --exclude in %s.", result.directory.name)
                dataset = result.open_array(role, reading)
                return dataset, open_sources(result, dataset, None, reading)
    dataset = open_masks(objects, reading)
    return dataset, [MeasureSource(volume) for volume in dataset.volumes]


def _resolve_sources(
    runner: Runner, result: Result, sources: Sequence[MeasureSource], reading: ImageOptions
) -> tuple[list[MeasureSource], list[str]]:
    objects, notes = resolve_objects(runner, result, reading)
    for note in notes:
        log.info("%s", note)
    return [
        replace(source, ids=volume, breaks=frozenset(volume.provenance.get("breaks", ())))
        for source, volume in zip(sources, objects.volumes, strict=True)
    ], notes


def _is_default(reading: ImageOptions) -> bool:
    return all(value is None for value in astuple(reading))


def _open_images_like(images: Source, masks: Dataset, reading: ImageOptions) -> Dataset:
    """Open `images` with the layout of `masks`."""
    is_flat = all(volume.shape[0] == 1 for volume in masks.volumes)
    # Neither --stack nor --separate describes a single image, or several stacks.
    is_settled = is_flat if masks.separate else not is_flat
    stack = not masks.separate if is_settled else None
    return open_images(images, replace(reading, stack=stack, key=None))


def _pair_images(images: Dataset, masks: Dataset) -> list[Volume]:
    """Pair by name among files, and in order if each side is one file or arrays."""
    in_order = (
        not masks.separate
        or max(len(images.files), len(masks.files)) <= 1
        or not (images.files and masks.files)
    )
    if in_order and len(images.volumes) == len(masks.volumes):
        return list(images.volumes)
    indices = match_by_name(*([volume.name for volume in side.volumes] for side in (masks, images)))
    for mask in masks.volumes:
        if mask.name not in indices:
            raise InputError(f"--images has no image named like the mask {mask.name}.")
    return [images.volumes[indices[mask.name]] for mask in masks.volumes]


def _attach_image(source: MeasureSource, image: Volume) -> MeasureSource:
    mask = source.ids
    if image.shape != mask.shape:
        raise InputError(
            f"The image {image.name} is {format_shape(image.shape)}, but the mask {mask.name} is "
            f"{format_shape(mask.shape)}. Give --images of the mask's shape."
        )
    voxel_size = merge_voxel_sizes(mask, image)
    mask = replace(mask, voxel_size=voxel_size, region=mask.valid_box.clip(image.valid_box))
    names = mask.slice_names or image.slice_names
    return replace(source, ids=replace(mask, slice_names=names), image=image.data)


def _to_volumes(option: str, arrays: Sequence[LazyArray], dataset: Dataset) -> list[Volume]:
    return [
        Volume(f"{option} of {volume.name}", array, region=volume.region)
        for array, volume in zip(arrays, dataset.volumes, strict=True)
    ]
