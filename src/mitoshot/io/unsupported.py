"""Advice for files of known programs that cannot be read as images or masks."""

from pathlib import Path

from mitoshot.core.errors import InputError

_LABELS_ONLY = "It can be given as --labels or --truth. For anything else,"
# Longer suffixes come before their own endings.
_ADVICE_BY_SUFFIX = {
    "_seg.npy": ("Cellpose", "Choose File > Save masks as PNG/tif."),
    ".npy": ("NumPy", "Save the array as TIFF, or pass it to mitoshot in Python."),
    ".npz": ("NumPy", "Save the array as TIFF, or pass it to mitoshot in Python."),
    ".ilp": ("ilastik", "Name its images, or export its labels as TIFF or HDF5."),
    ".xml": (
        "BigDataViewer, TrakEM2 or another program",
        "Name the .h5 or .n5 beside it, or export the labels as TIFF.",
    ),
    ".model": ("MIB", "Choose Models > Save model as, in TIF or Amira Mesh binary format."),
    ".mask": ("MIB", "Save the mask in TIF or Amira Mesh binary format."),
    ".mat": ("MATLAB or MIB", "Save the labels as TIFF."),
    ".labeling": ("Labkit", "Export the labeling as a TIFF image."),
    ".qpdata": ("QuPath", "Choose File > Export objects as GeoJSON."),
    ".qpproj": ("QuPath", "Choose File > Export objects as GeoJSON."),
    ".mrb": ("3D Slicer", "Save the segmentation as .seg.nrrd."),
    ".mrml": ("3D Slicer", "Save the segmentation as .seg.nrrd."),
    ".seg.vtm": ("3D Slicer", "Save the segmentation as a binary labelmap, in .seg.nrrd."),
    ".hx": ("Amira or Avizo", "Export the label field as a binary .am file."),
    ".surf": ("Amira or Avizo", "Export the label field as a binary .am file."),
    ".orsobject": ("Dragonfly", "Export the ROI or Multi-ROI as TIFF images."),
    ".orssession": ("Dragonfly", "Export the ROI or Multi-ROI as TIFF images."),
    ".vss": ("VAST", "Export the segmentation as a TIFF or PNG image stack."),
    ".vsseg": ("VAST", "Export the segmentation as a TIFF or PNG image stack."),
    ".nml": ("WEBKNOSSOS or KNOSSOS", "Export the volume annotation as TIFF."),
    ".wkw": ("WEBKNOSSOS", "Export the volume annotation as TIFF."),
    ".jser": ("PyReconstruct", "Export the traces as a label image in Zarr or TIFF format."),
    ".xcf": ("GIMP", "Export the layer with the mask as PNG."),
    ".psd": ("Photoshop", "Export the layer with the mask as PNG."),
    ".mod": ("IMOD", f"{_LABELS_ONLY} paint it into an MRC file with imodmop."),
    ".geojson": ("QuPath", f"{_LABELS_ONLY} export a labelled image as TIFF."),
    ".roi": ("ImageJ", f"{_LABELS_ONLY} save a mask as TIFF."),
    ".nrrd": ("3D Slicer", f"{_LABELS_ONLY} save it as NIfTI."),
}


def reject_known_format(path: Path) -> None:
    """Raise `InputError` with export advice if `path` is named as another program's file."""
    for suffix, (program, advice) in _ADVICE_BY_SUFFIX.items():
        if path.name.lower().endswith(suffix):
            raise InputError(f"{path} is a file of {program}, which cannot be read here. {advice}")
