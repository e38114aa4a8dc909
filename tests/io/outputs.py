"""Generated segmentation results, written as the commands write them."""

import numpy as np

from mitoshot import Compute
from mitoshot.blocks.runner import open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.core.provenance import Provenance
from mitoshot.io.writing import write_dataset

STACK_NAMES = ["m.tif", "m.ome.zarr", "m.mrc", "m.h5", "m.nii", "m.nii.gz", "m"]
# One object through eight slices, cut in two by a blank slice.
MASK = np.zeros((8, 40, 48), np.uint8)
MASK[:, 10:30, 10:30] = 255
MASK[4] = 0


def write_mask(path, *, images=None, mask=MASK, overwrite=False):
    provenance = Provenance(
        version="0.1.0",
        kind="mask",
        layout="stack",
        model_digest="0123456789abcdef",
        trained_slices=(0, 6) if len(mask) > 1 else (),
        discontinuities=(4, 5) if len(mask) > 1 else (),
        nodata_count=mask[4:5].size,
        padding=((0, 0, 0, 0),) * len(mask),
        images=images and str(images),
    )
    size = VoxelSize(10, 10, 10)
    volume = Volume("s", SlicedArray(mask), size, provenance=provenance.to_mapping())
    with (
        open_workspace([path], overwrite=overwrite) as workspace,
        open_runner(workspace.scratch_directory, Compute(threads=1)) as runner,
    ):
        write_dataset(workspace.get_staged_path(path), Dataset((volume,)), runner, kind="mask")
    return path


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
