"""The provenance of masks, ids and probabilities, and the versioned record that stores it.

The stored field names are part of the file format and of the public `Volume.provenance`.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from mitoshot.core.box import Box, Triple
from mitoshot.core.errors import InputError

FORMAT_VERSION = 2


class Provenance(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a volume was produced. Every field has its default for a file of other software.

    Attributes
    ----------
    version
        The version of mitoshot that segmented the images.
    kind
        The meaning of the pixel values; None if they must be inspected.
    layout
        The layout of the images: "stack" or "separate".
    model_digest
        The digest of the model.
    trained_slices
        The z of each slice that the model was trained on.
    discontinuities
        Each z that does not continue from z - 1; None if they must be measured.
    slice_names
        The file stem of each slice, if the images were a directory.
    region
        The box that shows the specimen, if a data bar or strip was excluded.
    images
        The path of the images. Files store it relative to their own directory.
    nodata_count
        The number of voxels without image data.
    padding
        The width of the padding on each of the four sides, per slice.
    labels
        The arguments of `save_labels`, in a file that it wrote.
    modified
        Whether the pixels changed after the record was written.
    """

    version: str | None = field(default=None, name="mitoshot")
    kind: Literal["mask", "probability", "ids", "scribbles"] | None = None
    layout: str | None = None
    model_digest: str | None = field(default=None, name="model")
    trained_slices: tuple[int, ...] = ()
    discontinuities: tuple[int, ...] | None = field(default=None, name="breaks")
    slice_names: tuple[str, ...] = ()
    region: Box | None = None
    images: str | None = None
    nodata_count: int = field(default=0, name="no_data_voxels")
    padding: tuple[tuple[int, ...], ...] = ()
    labels: Mapping[str, Any] | None = None
    modified: bool = False

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Provenance:
        """Validate the mapping of `Volume.provenance`. Unknown keys are ignored."""
        return msgspec.convert(dict(mapping), cls)

    def to_mapping(self) -> dict[str, Any]:
        """Return the JSON values under their stored names, for `Volume.provenance`."""
        mapping = msgspec.to_builtins(self)
        if self.version is not None:
            # Programs may index these keys in any segmentation result.
            empty = {"trained_slices": (), "slice_names": (), "region": None, "images": None}
            mapping |= {key: value for key, value in empty.items() if key not in mapping}
        return json.loads(json.dumps(mapping))

    def select_slices(self, indices: Sequence[int | None]) -> Provenance:
        """Return the provenance of a volume whose slice z was slice `indices[z]` of this one.

        An index of None denotes a slice of unknown origin. Discontinuities and padding are
        dropped.
        """
        trained_slices = set(self.trained_slices)
        region = self.region and Box(
            (0, *self.region.start[1:]), (len(indices), *self.region.stop[1:])
        )
        return msgspec.structs.replace(
            self,
            trained_slices=tuple(z for z, index in enumerate(indices) if index in trained_slices),
            discontinuities=None,
            slice_names=(),
            region=region,
            nodata_count=0,
            padding=(),
            labels=None,
        )


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The JSON document in the header of an output file, or in a directory's mitoshot.json.

    Attributes
    ----------
    provenance
        The mapping of a `Provenance`.
    voxel_size_nm
        In a file: the exact (z, y, x) size. Not every header can express "unknown".
    header_voxel_size_nm
        In a file whose header was copied from the images: the size that the header states.
    shape, slice_checksums
        In a file: its (z, y, x) shape, and (z, CRC-32) pairs of sampled slices.
    layout
        In a directory: "stack" or "separate".
    file_checksums
        In a directory: the CRC-32 of each file by name, in slice order.
    """

    format_version: int
    provenance: Mapping[str, Any]
    voxel_size_nm: tuple[float | None, float | None, float | None] = (None, None, None)
    header_voxel_size_nm: tuple[float | None, ...] | None = None
    shape: Triple | None = None
    slice_checksums: tuple[tuple[int, int], ...] = ()
    layout: str | None = None
    file_checksums: Mapping[str, int] | None = None

    @classmethod
    def decode(cls, text: str | bytes, source: object) -> Record:
        """Parse and validate a record of any released format. `source` names it in errors."""
        # Unlike msgspec.json, json accepts the surrogates of file names that are not UTF-8.
        document = migrate_record(json.loads(text))
        if document["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{source} has provenance format {document['format_version']}, and this mitoshot "
                f"reads formats up to {FORMAT_VERSION}. Upgrade mitoshot."
            )
        record = msgspec.convert(document, cls)
        Provenance.from_mapping(record.provenance)
        return record

    def encode(self, indent: int | None = None) -> str:
        return json.dumps(msgspec.to_builtins(self), indent=indent)


def migrate_record(document: dict[str, Any]) -> dict[str, Any]:
    """Convert a format 1 record to the current format; other records are unchanged.

    Format 1 has no version field, shape or checksums, which therefore become None. Its "images"
    path is absolute, and stays so: joining it to the result's directory leaves it unchanged.
    """
    if "format_version" in document:
        return document
    return document | {"format_version": FORMAT_VERSION, "shape": None, "file_checksums": None}
