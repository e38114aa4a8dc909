"""Checks of a stated voxel size: against limits, against another file, and against the pixels."""

import math
from dataclasses import replace

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import to_triple
from mitoshot.core.dataset import Volume, VoxelSize
from mitoshot.core.errors import InputError
from mitoshot.core.progress import log

# A size outside these limits is in another unit, such as metres, micrometres or ITK's default mm.
MIN_SIZE_NM, MAX_SIZE_NM = 0.05, 10_000
MAX_PIXEL_ASPECT_RATIO = 10
MIN_Z_RATIO, MAX_Z_RATIO = 0.05, 2000
# Two statements of a size agree within this relative tolerance.
_SIZE_TOLERANCE = 0.02

# Adjacent slices of isotropic data differ about as much as pixels that are 1 apart.
_REFERENCE_LAG = 3
_SAMPLE_SHAPE = (6, 512, 512)
_MAX_SLICE_SHIFT = 24
_MIN_REFERENCE_CORRELATION = 0.15


def format_voxel_size(size: VoxelSize) -> str:
    """Return Z,Y,X as --voxel-size takes it, with ? for an unknown axis."""
    return ",".join("?" if step is None else f"{step:g}" for step in size)


def find_violated_limit(size: VoxelSize) -> str | None:
    """Return the limit that `size` violates, as a clause; None if it is plausible."""
    z, y, x = size
    if not all(step is None or MIN_SIZE_NM <= step <= MAX_SIZE_NM for step in size):
        return f"each size must be from {MIN_SIZE_NM:g} to {MAX_SIZE_NM:,} nm"
    if y and x and max(y / x, x / y) > MAX_PIXEL_ASPECT_RATIO:
        return f"y and x must be within a factor of {MAX_PIXEL_ASPECT_RATIO} of each other"
    if z and not all(MIN_Z_RATIO <= z / step <= MAX_Z_RATIO for step in (y, x) if step):
        return f"z must be from {MIN_Z_RATIO:g} to {MAX_Z_RATIO:,} times the pixel size"
    return None


def describe_implausible_size(volume: Volume) -> str | None:
    """Return the message for a voxel size outside the limits, or None."""
    # A single image may state any thickness, which nothing uses.
    size = volume.voxel_size if volume.shape[0] > 1 else volume.voxel_size._replace(z=None)
    limit = find_violated_limit(size)
    return limit and (
        f"The voxel size of {volume.name}, {format_voxel_size(size)} nm (z, y, x), is "
        f"implausible: {limit}. Its unit may be wrong. Give --voxel-size Z,Y,X in nanometres."
    )


def check_voxel_size(volume: Volume) -> None:
    """Raise InputError if the voxel size is implausible. Call it before work that uses the size."""
    if message := describe_implausible_size(volume):
        raise InputError(message)


def sizes_conflict(first: VoxelSize, second: VoxelSize) -> bool:
    """Return whether both state a size for some axis, and disagree on it."""
    return any(
        first_step and second_step and not steps_agree(first_step, second_step)
        for first_step, second_step in zip(first, second, strict=True)
    )


def steps_agree(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_SIZE_TOLERANCE)


def merge_voxel_sizes(mask: Volume, image: Volume) -> VoxelSize:
    """Return the size of `mask`, with its unknown axes taken from `image`."""
    mask_size, image_size = mask.voxel_size, image.voxel_size
    comparable_size = image_size if image.shape[0] > 1 else image_size._replace(z=None)
    # A result of mitoshot records the --voxel-size that corrected its images.
    if mask.typed_provenance.version is None and sizes_conflict(mask_size, comparable_size):
        raise InputError(
            f"The voxel sizes disagree by more than {_SIZE_TOLERANCE:.0%}: the mask {mask.name} "
            f"states {format_voxel_size(mask_size)} nm, and the image {image.name} "
            f"{format_voxel_size(image_size)} nm. Give the right one with --voxel-size Z,Y,X."
        )
    pairs = zip(mask_size, image_size, strict=True)
    return VoxelSize(*(mask_step or image_step for mask_step, image_step in pairs))


def discard_copied_z_step(volume: Volume, *, exact: bool) -> Volume:
    """Make z unknown if it equals x although the slices are clearly further apart.

    Fiji's Set Scale and IMOD's tif2mrc copy the pixel width into z. `exact` denotes a mask.
    """
    z, _, x = volume.voxel_size
    is_copy = z and x and math.isclose(z, x, rel_tol=1e-4)
    if not is_copy or volume.provenance or volume.shape[0] == 1:
        return volume
    box = volume.valid_box
    margins = np.maximum(np.subtract(box.shape, _SAMPLE_SHAPE), 0) // 2
    sample = volume.data.read(box.grow(to_triple(-margins)))
    if not _has_distant_slices(sample != 0 if exact else sample):
        return volume
    log.warning(
        f"{volume.name} states a z step equal to its pixel size, {x:g} nm, but adjacent slices "
        f"differ more than pixels {_REFERENCE_LAG} apart do. The z step is taken as unknown: "
        "give the section thickness in nm, as in --voxel-size 50,,"
    )
    return replace(volume, voxel_size=volume.voxel_size._replace(z=None))


def _has_distant_slices(sample: Array) -> bool:
    """Return whether most adjacent slices correlate less than a slice with its shifted self.

    Noise lowers both correlations alike, since the shift is no smaller than the smoothing kernel.
    """
    import cv2

    margin = min(_MAX_SLICE_SHIFT, min(sample.shape[1:]) // 4)
    if margin < 2 * _REFERENCE_LAG:
        return False
    planes = np.nan_to_num(sample.astype(np.float32), posinf=0, neginf=0)
    bands = [cv2.blur(plane, (_REFERENCE_LAG,) * 2) - cv2.blur(plane, (41, 41)) for plane in planes]
    votes = []
    for z in range(len(bands) - 1):
        if not np.ptp(planes[z : z + 2, margin:-margin, margin:-margin], axis=(1, 2)).all():
            continue
        template = bands[z][margin:-margin, margin:-margin]
        within, across = (
            cv2.matchTemplate(band, template, cv2.TM_CCOEFF_NORMED) for band in bands[z : z + 2]
        )
        # Scan noise correlates along x and curtaining along y, so use the lower of the two.
        shifted = margin + _REFERENCE_LAG
        reference = min(within[margin, shifted], within[shifted, margin])
        votes.append(reference > max(across.max(), _MIN_REFERENCE_CORRELATION))
    return 2 * sum(votes) > len(votes)
