"""The migration from result format 1, which has no result.json. No other code knows that format.

Format 1 keeps per-volume metadata in the masks, and everything else only in report.html.
"""

import html
import os
import re
import shlex
from contextlib import suppress
from dataclasses import fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import InputError
from mitoshot.inference.options import Segmenting
from mitoshot.io.checks import reading
from mitoshot.io.images import open_masks
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.options import ImageOptions
from mitoshot.io.results import MODEL_NAMES, REPORT_NAMES, ArrayNames
from mitoshot.models.manifest import Validation
from mitoshot.models.settings import Training
from mitoshot.results.record import (
    FileRecord,
    ResultRecord,
    Settings,
    build_volume_records,
    decode_path,
    to_relative_path,
)

_OPTION_GROUPS = {
    option.name: group
    for group, options in {
        "training": Training,
        "segmenting": Segmenting,
        "labelling": LabelOptions,
        "reading": ImageOptions,
    }.items()
    for option in fields(options)
}
_FLAGS = {
    "--validate": ("validate", True),
    "--invert": ("invert", True),
    "--no-invert": ("invert", False),
    "--no-z-context": ("z_context", False),
    "--no-clean-up": ("clean_up", False),
    "--stack": ("stack", True),
    "--separate": ("stack", False),
}
_PRECEDES_PATH = re.compile(
    r"run|-o|--(labels|model|nucleus-labels|cell-labels|exclude|within|weights|region)"
)
# These notes follow from the measurements, so each report derives them again.
_DERIVED_NOTE = re.compile(r"The border cuts|The (pixel size|voxel size|z step) of|There are \d+ m")
# The plot area of the uncertainty chart, in SVG units.
_PLOT_LEFT, _PLOT_WIDTH, _PLOT_BOTTOM, _PLOT_HEIGHT = 60, 954, 182, 170


def migrate_format_1(directory: Path, names: ArrayNames) -> ResultRecord:
    """Build the record of a format 1 directory. Nothing is written."""
    report_path = directory / REPORT_NAMES["report"]
    arrays = {
        "mask": _try_open(directory / names.mask),
        "objects": _try_open(directory / names.objects),
    }
    # An editor drops the provenance of the file that it saves; the other file still has it.
    unedited = {
        role: dataset
        for role, dataset in arrays.items()
        if dataset and all(map(_has_provenance, dataset.volumes))
    }
    masks = next(iter(unedited.values()), None) or open_masks(directory / names.objects)
    provenance = masks.volumes[0].typed_provenance
    with reading(report_path):
        page = report_path.read_text("utf-8", "replace") if report_path.is_file() else ""
        details = {
            html.unescape(name): html.unescape(value)
            for name, value in re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", page, re.DOTALL)
        }
        arguments = _rebase_command(details.pop("command", ""), directory)
        options = _parse_arguments(arguments)
        images = provenance.images
        if images and (not arguments or (directory / images).exists()):
            options["images"] = to_relative_path(directory / images, directory)
        settings = msgspec.convert(options, Settings, strict=False, dec_hook=decode_path)
        uncertainty = _parse_uncertainty(page, len(masks.slices))
        versions = dict(re.findall(r"(\w+) ([^\s,]+)", details.pop("versions", "")))
        validation = _parse_validation(page)
    details.pop("layout", None)
    model_digest = details.pop("model", provenance.model_digest)

    volumes = build_volume_records(masks, uncertainty)
    if not masks.separate and (title := re.search(r"<h1>(.*?)</h1>", page)):
        volumes = (replace(volumes[0], name=html.unescape(title[1])),)

    file_names = {"mask": names.mask, "objects": names.objects, **REPORT_NAMES}
    file_names.update(MODEL_NAMES.items())
    for role, labels in (("cell", settings.cell_labels), ("nucleus", settings.nucleus_labels)):
        # An earlier run into the same directory may have left this model.
        if arguments and labels is None:
            del file_names[f"{role}_model"]
    notes = map(html.unescape, re.findall(r"<li>(.*?)</li>", page, re.DOTALL))
    return ResultRecord(
        command=shlex.join(arguments) or None,
        versions=versions,
        settings=settings,
        model_digest=model_digest,
        model_details=details,
        validation=validation,
        notes=tuple(note for note in notes if not _DERIVED_NOTE.match(note)),
        files={
            role: FileRecord(name, "" if role in arrays and role not in unedited else None)
            for role, name in file_names.items()
            if (directory / name).exists()
        },
        volumes=volumes,
    )


def _has_provenance(volume: Volume) -> bool:
    provenance = volume.typed_provenance
    return provenance.model_digest is not None and not provenance.modified


def _try_open(path: Path) -> Dataset | None:
    with suppress(InputError):
        return open_masks(path)
    return None


def _rebase_command(command: str, directory: Path) -> list[str]:
    """Split the command, and make its paths relative to the result directory."""
    # On Windows the command was quoted with double quotes, and a backslash is a separator.
    arguments = shlex.split(command.replace("\\", "/"))
    if "-o" not in arguments:
        return []
    output = arguments[arguments.index("-o") + 1]

    def rebase(path: str) -> str:
        if path.startswith("<") or re.fullmatch(r"all|[\d:, ]*:[\d:, ]*", path):
            return path
        if path == output or (
            Path(path).is_absolute() == Path(output).is_absolute() and ".." not in output
        ):
            return Path(os.path.relpath(path, output)).as_posix()
        # The working directory of the run is unknown, so a relative path stays as it is.
        return to_relative_path(path, directory) if Path(path).is_absolute() else path

    return [
        rebase(argument) if _PRECEDES_PATH.fullmatch(previous) else argument
        for previous, argument in pairwise(["", *arguments])
    ]


def _parse_arguments(arguments: list[str]) -> dict[str, Any]:
    """Return the fields of `Settings` that `mitoshot run IMAGES OPTION...` gives."""
    if not arguments:
        return {}
    options: dict[str, Any] = {group: {} for group in _OPTION_GROUPS.values()}
    options["images"], paper_options = arguments[2], {}
    tokens = iter(arguments[3:])
    for token in tokens:
        name, value = _FLAGS.get(token) or (token.lstrip("-").replace("-", "_"), next(tokens))
        if name.startswith("paper."):
            paper_options[name.removeprefix("paper.")] = value
        else:
            (options[_OPTION_GROUPS[name]] if name in _OPTION_GROUPS else options)[name] = value
    # Format 1 accepted, and ignored, the options of the other method.
    if options["training"].get("method") == "paper":
        options["training"].pop("effort", None)
        options["training"]["paper"] = paper_options
    return options


def _parse_validation(page: str) -> Validation | None:
    match = re.search(
        r"IoU</span><b>(.*?)</b>.*?F1</span><b>(.*?)</b>.*?From \w+ (.*?), each scored",
        page,
        re.DOTALL,
    )
    if match is None:
        return None
    slices = tuple(html.unescape(match[3]).split(", "))
    return Validation(iou=float(match[1]), f1=float(match[2]), slices=slices)


def _parse_uncertainty(page: str, slice_count: int) -> list[float]:
    """Read the values from the chart, to three digits. Above 500 slices they are bin means."""
    chart = re.search(r'aria-label="Doubt against.*?</svg>', page, re.DOTALL)
    if chart is None:
        single_value = re.search(r"</b> doubt ([\d.]+)<", page)
        return [float(single_value[1])] if single_value and slice_count == 1 else []
    y_max = float(re.findall(r'text-anchor="end">(.*?)<', chart[0])[-1])
    x = _PLOT_LEFT + (np.arange(slice_count) + 0.5) / slice_count * _PLOT_WIDTH
    y = np.full(slice_count, float(_PLOT_BOTTOM))
    if line := re.search(r'points="(.*?)"', chart[0]):
        y = np.interp(x, *np.array([point.split(",") for point in line[1].split()], float).T)
    for bar in re.findall(r'class="pale" d="M(\S+) \d+V([\d.]+)H([\d.]+)V', chart[0]):
        left, top, right = map(float, bar)
        y[(left <= x) & (x <= right)] = top
    return np.round((_PLOT_BOTTOM - y) / _PLOT_HEIGHT * y_max, 4).tolist()
