"""Upgrades the manifests of earlier formats. No other module knows of them."""

from typing import Any

import msgspec

# The receptive radius of format 1's paper models, by the number of VGG-16 blocks.
_VGG_RADII = {1: 2, 2: 8, 3: 23, 4: 53, 5: 113}


def _migrate_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    thorough = fields.pop("thorough", False)
    fields["channels"] = ["boundary" if name == "outline" else name for name in fields["channels"]]
    if fields["method"] == "paper":
        radius = _VGG_RADII[fields["recipe"]["settings"]["blocks"]]
        fields["architecture"] = {"name": "vgg16-hypercolumns", "width": 64}
        fields["geometry"] = {"output_stride": 1, "receptive_radius": radius}
        fields["normalization"] = "grey-range"
    else:
        fields["architecture"] = {"name": "resnet18-fpn", "width": 32}
        fields["geometry"] = {"output_stride": 2, "receptive_radius": 152}
        fields["normalization"] = "slice-z-score"
    fields["inference"] = {
        "tta_rotations": 4 if thorough else 1,
        "z_fusion": "optical-flow" if thorough else "translation",
        "skip_slices": not thorough,
    }
    return fields | {"format_version": 2}


_MIGRATIONS = {1: _migrate_format_1}


def migrate_manifest(text: bytes) -> dict[str, Any]:
    """Decode a JSON manifest and apply each migration from its version on."""
    fields = msgspec.json.decode(text, type=dict[str, Any])
    while migrate := _MIGRATIONS.get(fields["format_version"]):
        fields = migrate(fields)
    return fields
