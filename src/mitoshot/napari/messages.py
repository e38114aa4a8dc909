"""Status messages of the panel."""

from mitoshot.napari.annotation import Annotation
from mitoshot.napari.project import Project
from mitoshot.napari.result import LoadedResult

OUTLINE_HINT = (
    "Paint every object on the slice, with a new id where two touch. Hold Space to drag the "
    "view; [ and ] size the brush."
)
SCRIBBLE_HINT = (
    "Draw strokes inside some objects, and Background strokes on everything else, close to "
    "their edges too."
)
RESULT_MODEL_HINT = (
    "Its model is loaded: to correct it, go to a slice and press “Accept this slice”."
)


def describe_dataset(project: Project) -> str:
    volume, slice_count = project.dataset.volumes[0], len(project.slices)
    size = f"{volume.shape[1]} × {volume.shape[2]}"
    if project.dataset.separate:
        return f"{project.images.name}: {len(project.dataset.volumes)} separate images."
    description = (
        f"a stack of {slice_count} slices of {size}" if slice_count > 1 else f"one image of {size}"
    )
    steps = volume.voxel_size[slice_count == 1 :]
    scale = " × ".join("?" if step is None else f"{step:g}" for step in steps)
    hint = "" if all(steps) else " Give the voxel size under Options, to measure in µm."
    return f"{project.images.name}: {description}" + f", {scale} nm" * any(steps) + f".{hint}"


def format_opened_message(project: Project) -> str:
    if any(annotation.annotated_indices for annotation in project.annotations.values()):
        return "Your earlier labels are restored."
    if project.mismatched_directories:
        return (
            f"The labels in {project.mismatched_directories[0]} were painted on other images, "
            "or on these read with other Options. They are kept, but not shown."
        )
    return "Press “Suggest a slice”, or scroll to a typical one, and paint."


def format_finished_message(labelled_count: int, *, filled: bool, empty: bool) -> str:
    return (
        "Closed outlines were filled; Ctrl+Z undoes that. " * filled
        + "Paint inside any outline that is still hollow: it is not closed. " * filled
        + "Nothing is painted here, so all of this slice counts as background. " * empty
        + (
            "Label a second slice if you can, and then train."
            if labelled_count == 1
            else "Ready to train."
        )
    )


def format_accepted_message(*, changed: bool, scribbled: bool) -> str:
    return (
        ("Accepted; Ctrl+Z takes it back." if changed else "The prediction adds nothing here.")
        + " Correct this slice"
        + " (“Pick id” to extend an object)" * (not scribbled)
        + ", then press “Update model”."
    )


def format_result_message(result: LoadedResult) -> str:
    cell = result.source.segmenting.cell
    unscaled = result.source.objects.volumes[0].voxel_size.x is None
    return (
        f"{len(result.table):,} objects, saved in {result.source.directory}. Click a row or an "
        "object to show only that object, and the background to show all."
        + " Sizes are in pixels: for µm, give the voxel size under Options and segment again."
        * unscaled
        + f" Only one cell is segmented (--cell {cell})." * (cell != "all")
    )


def format_slice_title(project: Project, slice_index: int) -> str:
    volume, z = project.slices[slice_index]
    if not project.dataset.separate:
        return f"Slice {volume.slice_name(z)}"
    return volume.name if volume.shape[0] == 1 else f"{volume.name}, slice {z}"


def format_slice_state(annotation: Annotation, slice_index: int) -> str:
    mask = annotation.stack.slices.get(slice_index)
    if slice_index in annotation.labelled_indices:
        empty = mask is None or not mask.any()
        return "labelled as having none" if empty else "labelled"
    return "not labelled" if mask is None else "unfinished, not trained on"
