"""The region of each slice in which the labels are complete."""

import re
from dataclasses import dataclass

from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import LabelError
from mitoshot.io.labels.options import EVERYWHERE, LabelOptions
from mitoshot.io.labels.sources import SliceMapping, pair_source

_RECTANGLE = re.compile(r"(\d*):(\d*),(\d*):(\d*)")
_UNBOUNDED = 2**62


@dataclass(frozen=True)
class LabelRegion:
    """A rectangle that applies to every slice, and an optional mask for each slice."""

    rectangle: Box = Box.of((_UNBOUNDED, _UNBOUNDED, _UNBOUNDED))  # noqa: RUF009
    masks: SliceMapping | None = None


def open_region(options: LabelOptions, dataset: Dataset) -> LabelRegion:
    region = options.region
    if region is None or (text := str(region).replace(" ", "")) == EVERYWHERE:
        return LabelRegion()
    if match := _RECTANGLE.fullmatch(text):
        top, bottom, left, right = match.groups()
        stop = (_UNBOUNDED, int(bottom or _UNBOUNDED), int(right or _UNBOUNDED))
        rectangle = Box((0, int(top or 0), int(left or 0)), stop)
        if all(0 in rectangle.clip(volume.valid_box).shape for volume in dataset.volumes):
            raise LabelError(f"--region {region} contains no pixel of the images.")
        return LabelRegion(rectangle)
    if re.fullmatch(r"[\d:,x-]*[:,][\d:,x-]*", text):
        raise LabelError(
            f"--region {region} is not rows and columns as TOP:BOTTOM,LEFT:RIGHT (0:512,0:512)."
        )
    masks = pair_source(
        region, dataset, first_slice=options.first_slice, ignore_unmatched=True, broadcast=True
    )
    return LabelRegion(masks=masks)
