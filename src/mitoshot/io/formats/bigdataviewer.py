"""BigDataViewer's conventions: its HDF5 layout, and the XML file that holds the voxel size."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from mitoshot.io.raw_array import Spacing, to_nanometres

# Time point, view setup and pyramid level.
BDV_KEY = re.compile(r"/t\d{5,}/s(?P<setup>\d{2,})/(?P<level>\d+)/cells")


def read_bdv_spacing(path: Path, setup_id: int) -> Spacing:
    """Return the full-resolution voxel size from the XML file beside `path`, if there is one."""
    xml_path = path.with_suffix(".xml")
    if not xml_path.is_file():
        return {}
    for setup in ElementTree.parse(xml_path).iterfind(".//ViewSetup"):
        if setup.findtext("id", "").strip() == str(setup_id):
            unit, sizes = setup.findtext("voxelSize/unit"), setup.findtext("voxelSize/size", "")
            pairs = zip("XYZ", sizes.split(), strict=False)
            return {axis: to_nanometres(size, unit) for axis, size in pairs}
    return {}


def describe_bdv_dataset(path: Path, array: Any) -> tuple[np.dtype[Any], Spacing]:
    """Return the true dtype and the voxel size of an HDF5 dataset whose name fits `BDV_KEY`."""
    key = BDV_KEY.fullmatch(array.name)
    assert key is not None
    setup = array.file.get(f"s{key['setup']}")
    # Unless the setup states a type, an int16 dataset holds the bits of uint16 values.
    stated_type = np.ravel(setup.attrs.get("dataType", "")).astype(str)[0] if setup else ""
    is_unsigned = stated_type.startswith("uint") or (not stated_type and array.dtype.itemsize == 2)
    dtype = np.dtype(array.dtype.str.replace("i", "u")) if is_unsigned else array.dtype
    level = int(key["level"])
    factors = dict(zip("XYZ", setup["resolutions"][level] if level else (1, 1, 1), strict=True))
    spacing = read_bdv_spacing(path, int(key["setup"]))
    return dtype, {axis: size and size * float(factors[axis]) for axis, size in spacing.items()}
