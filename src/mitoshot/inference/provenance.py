"""The provenance that is stored in each mask, id volume and probability volume."""

from typing import Any

from mitoshot.core.dataset import Dataset
from mitoshot.core.provenance import Provenance
from mitoshot.core.version import __version__
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.io.raw_array import ResultKind
from mitoshot.models.model import Model


def build_provenance(
    kind: ResultKind,
    images: Dataset,
    model: Model,
    statistics: StackStatistics,
    object_width: float,
) -> dict[str, Any]:
    """Return the value of `Volume.provenance` for one result of `statistics.volume`."""
    volume, digests = statistics.volume, model.manifest.trained_digests
    nodata_count = int(sum(stats.nodata_count for stats in statistics.stats))
    padding = (tuple(stats.margins.tolist()) for stats in statistics.stats)
    return Provenance(
        version=__version__,
        kind=kind,
        layout=images.layout,
        model_digest=model.digest,
        trained_slices=tuple(
            z
            for z, stats in enumerate(statistics.stats)
            if stats.digest in digests and not stats.blank
        ),
        discontinuities=tuple(statistics.find_discontinuities(object_width)),
        slice_names=volume.slice_names,
        region=volume.region,
        images=images.source_path,
        nodata_count=nodata_count,
        padding=tuple(padding) if nodata_count else (),
    ).to_mapping()
