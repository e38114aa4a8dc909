"""A result's objects and table, loaded for display."""

from dataclasses import dataclass
from itertools import accumulate

import pandas as pd

import mitoshot


@dataclass(frozen=True)
class LoadedResult:
    """`slice_offsets` has, for each row of `table`, the index of its volume's first slice."""

    source: mitoshot.Result
    table: pd.DataFrame
    slice_offsets: list[int]

    @classmethod
    def load(cls, source: mitoshot.Result, images: mitoshot.Dataset) -> LoadedResult:
        """Read `source`, whose objects must overlay `images` slice by slice."""
        volumes = source.objects.volumes
        if [volume.shape for volume in volumes] != [volume.shape for volume in images.volumes]:
            raise mitoshot.InputError(f"{source.directory} is the result of other images.")
        starts = accumulate((volume.shape[0] for volume in volumes), initial=0)
        offsets = dict(zip((volume.name for volume in volumes), starts, strict=False))
        table = pd.DataFrame(source.table)
        try:
            table = table.astype({"id": int, "centroid_y_px": float, "centroid_x_px": float})
            names = table["image"] if source.objects.separate else [volumes[0].name] * len(table)
            return cls(source, table, [offsets[name] for name in names])
        except (ValueError, KeyError) as error:
            raise mitoshot.InputError(
                f"The table of {source.directory} has been edited, and no longer matches its "
                "objects. Rebuild it with mitoshot report."
            ) from error

    def get_centroid(self, row: int) -> tuple[int, float, float]:
        """Return the (slice index, y, x) of the object in `row`."""
        values = self.table.iloc[row]
        z = self.slice_offsets[row] + round(values.get("centroid_z_px", 0))
        return z, values["centroid_y_px"], values["centroid_x_px"]
