"""Functions that save a stack in each format, using that format's library."""

from functools import partial

import h5py
import mrcfile
import nibabel
import numpy as np
import tifffile
import zarr
from PIL import Image

_save_tiff = partial(tifffile.imwrite, photometric="minisblack")


def _save_tiff_pages(path, stack):
    with tifffile.TiffWriter(path) as writer:
        for plane in stack:
            writer.write(plane)


def _save_with_pillow(path, stack):
    first, *remaining = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=remaining, compression="tiff_lzw")


def _save_hdf5(path, stack, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("volumes/raw", data=stack, **options)


def _save_nifti(path, stack):
    nibabel.save(nibabel.Nifti1Image(stack.T, np.eye(4)), path)


def _save_zarr(path, stack, version):
    zarr.create_array(path, data=stack, chunks=(4, 32, 32), zarr_format=version)


def _save_directory(path, stack, suffix):
    path.mkdir()
    for z, plane in enumerate(stack):
        Image.fromarray(plane).save(path / f"slice{z}{suffix}")


SAVERS = {
    "plain.tif": _save_tiff,
    "big-endian.tif": partial(_save_tiff, byteorder=">", bigtiff=True),
    "imagej.tif": partial(_save_tiff, imagej=True, metadata={"axes": "ZYX"}),
    "one-header.tif": partial(_save_tiff, imagej=True, metadata={"axes": "ZYX"}, truncate=True),
    "stack.ome.tif": partial(_save_tiff, metadata={"axes": "ZYX"}, compression="zstd"),
    "strips.tif": partial(
        _save_tiff, compression="zlib", predictor=True, rowsperstrip=7, byteorder=">"
    ),
    "tiles.tif": partial(_save_tiff, compression="lzw", tile=(16, 32)),
    "raw-tiles.TIFF": partial(_save_tiff, tile=(16, 16)),
    "pages.tif": _save_tiff_pages,
    "pillow.tif": _save_with_pillow,
    "stack.mrc": mrcfile.write,
    "big-endian.mrc": lambda path, stack: mrcfile.write(path, stack.astype(">u2")),
    "plain.h5": _save_hdf5,
    "chunks.hdf5": partial(_save_hdf5, chunks=(4, 16, 16), compression="gzip", dtype=">u2"),
    "stack.nii": _save_nifti,
    "stack.nii.gz": _save_nifti,
    "two.zarr": partial(_save_zarr, version=2),
    "three.zarr": partial(_save_zarr, version=3),
    "pngs": partial(_save_directory, suffix=".png"),
    "tiffs": partial(_save_directory, suffix=".tif"),
}
