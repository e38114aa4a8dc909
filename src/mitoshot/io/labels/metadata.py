"""Metadata that makes a label TIFF self-describing, so that reading it needs no options."""

import io
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import cast

import numpy as np

from mitoshot.core.arrays import Array, SlicedArray
from mitoshot.core.dataset import Volume
from mitoshot.io.formats.tiff import write_strips
from mitoshot.io.strips import compress_strip, get_rows_per_strip

OBJECT, BACKGROUND = 1, 2


@dataclass(frozen=True)
class LabelMetadata:
    """The arguments of `save_labels`, as stored in the TIFF's provenance."""

    scribbled: bool
    first_slice: int | None
    in_cells: bool

    @classmethod
    def of(cls, volume: Volume) -> LabelMetadata | None:
        fields = volume.provenance.get("labels")
        return fields and cls(fields["scribbled"], fields["first_slice"], fields["in_cells"])

    def encode_tiff(self, mask: Array) -> bytes:
        data, file = SlicedArray(mask[None]), io.BytesIO()
        provenance = {"kind": "scribbles" if self.scribbled else "ids", "labels": asdict(self)}
        strips = np.split(
            mask, range(get_rows_per_strip(data), len(mask), get_rows_per_strip(data))
        )
        volume = Volume("labels", data, provenance=provenance)
        write_strips(cast(Path, file), volume, map(compress_strip, strips))
        return file.getvalue()
