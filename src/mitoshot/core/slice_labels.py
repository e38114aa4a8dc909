"""The one representation of training labels: whole slices, patches, regions or scribbles."""

from dataclasses import dataclass

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume


@dataclass(frozen=True)
class SliceLabels:
    """The labels of one slice, cropped to the region used for training.

    Attributes
    ----------
    slice_index
        The slice's index in `Dataset.slices`.
    box
        The part of `volume`, one slice deep, that `ids` and `label_mask` cover.
    ids
        (y, x) integers: 0 for background, else the object's id. A binary mask has only id 1.
    label_mask
        (y, x) booleans: true for labelled pixels.
    scribbled
        Whether the labels are scribbles, which do not indicate object size.
    """

    volume: Volume
    slice_index: int
    box: Box
    ids: Array
    label_mask: Array
    scribbled: bool = False

    @property
    def name(self) -> str:
        return self.volume.slice_name(self.box.start[0])
