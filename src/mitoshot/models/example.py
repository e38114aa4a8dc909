"""A training example: an image, its object ids and its label mask."""

from dataclasses import dataclass

from mitoshot.core.arrays import Array
from mitoshot.imaging.intensity import SliceStats


@dataclass(frozen=True)
class Example:
    """A raw (y, x) image with its labels. All arrays have the image's shape.

    Attributes
    ----------
    ids
        An id for each connected object, on a background of 0.
    label_mask
        The pixels that hold data and whose label is given.
    stats
        The statistics of the whole slice that the image is from.
    pseudo_labelled
        Whether a model made the labels.
    probability
        Soft pseudo-labels from 0 to 1, which replace `ids` as the target.
    neighbor_mean
        The mean of the neighbouring slices, in the image's units.
    """

    name: str
    image: Array
    ids: Array
    label_mask: Array
    stats: SliceStats
    scribbled: bool = False
    pseudo_labelled: bool = False
    probability: Array | None = None
    neighbor_mean: Array | None = None
