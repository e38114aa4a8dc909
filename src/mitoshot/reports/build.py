"""The tables, the overlay and the report of a result. `run` and `report` both write them here."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mitoshot.analysis.measurements import Measurements, measure_objects
from mitoshot.analysis.source import MeasureSource
from mitoshot.core.arrays import Array, ComputedArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset
from mitoshot.core.mapper import Mapper
from mitoshot.reports.content import ReportContent, TruthScores
from mitoshot.reports.frames import read_backgrounds
from mitoshot.reports.overlay import write_overlay
from mitoshot.reports.page import write_report
from mitoshot.results.record import ResultRecord
from mitoshot.results.result import Result
from mitoshot.results.stored_columns import has_same_objects, merge_stored_columns


def write_reports(
    mapper: Mapper,
    paths: Mapping[str, Path],
    record: ResultRecord,
    sources: Sequence[MeasureSource],
    *,
    previous: Result | None = None,
    truth_scores: TruthScores | None = None,
) -> Measurements:
    """Measure `sources`, and write the "table", "summary", "overlay" and "report" of `paths`.

    `previous` supplies the columns and thumbnails that cannot be computed from `sources`.
    """
    measurements = measure_objects(mapper, sources)
    if previous is not None:
        measurements = merge_stored_columns(previous, sources, measurements)
    measurements.write_csv(paths["table"], paths["summary"])

    content = replace(_build_content(record, sources, measurements), truth_scores=truth_scores)
    stored_overlay = None
    if previous is not None and all(source.image is None for source in sources):
        stored_report = previous.find_path("report")
        if stored_report and _has_recorded_shapes(record, sources):
            content = replace(content, backgrounds=read_backgrounds(stored_report))
        if has_same_objects(previous, measurements):
            stored_overlay = previous.find_path("overlay")
    if stored_overlay is None:
        write_overlay(paths["overlay"], content.images, content.ids, mapper, content.backgrounds)
    else:
        shutil.copyfile(stored_overlay, paths["overlay"])
    write_report(paths["report"], content, mapper)
    return measurements


def _build_content(
    record: ResultRecord, sources: Sequence[MeasureSource], measurements: Measurements
) -> ReportContent:
    volumes = (
        replace(
            source.ids,
            data=source.image or ComputedArray(source.ids.shape, np.dtype(np.uint8), _read_zeros),
        )
        for source in sources
    )
    images = Dataset(tuple(volumes))
    recorded = {volume.name: volume.uncertainty for volume in record.volumes}
    uncertainty = [value for volume in images.volumes for value in recorded.get(volume.name, ())]
    settings = {
        "command": record.command,
        "model": record.model_digest,
        "layout": images.layout,
        **record.model_details,
        "versions": ", ".join(map(" ".join, record.versions.items())),
    }
    return ReportContent(
        images=images,
        ids=[source.ids.data for source in sources],
        measurements=measurements,
        uncertainty=uncertainty if _has_recorded_shapes(record, sources) else [],
        trained=[
            index
            for index, (volume, z) in enumerate(images.slices)
            if z in volume.typed_provenance.trained_slices
        ],
        notes=record.notes,
        settings={name: value for name, value in settings.items() if value},
        score=record.validation,
    )


def _has_recorded_shapes(record: ResultRecord, sources: Sequence[MeasureSource]) -> bool:
    shapes = {volume.name: volume.shape for volume in record.volumes}
    return all(source.ids.shape == shapes.get(source.ids.name) for source in sources)


def _read_zeros(box: Box) -> Array:
    return np.zeros(box.shape, np.uint8)
