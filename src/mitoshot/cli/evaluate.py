from dataclasses import asdict
from pathlib import Path

import mitoshot
from mitoshot.cli import options
from mitoshot.cli.terminal import print_message, print_result


def evaluate(
    mask: Path,
    /,
    *,
    truth: Path,
    mask_label: str | None = None,
    errors: Path | None = None,
    images: Path | None = None,
    include_trained: options.Flag = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    labelling: options.LabellingGroup = options.CliLabelOptions(),
    reading: options.ReadingGroup = options.CliImageOptions(),
    compute: options.ComputeGroup = options.CliCompute(),
) -> None:
    """Score a mask against the truth: IoU, object F1, and the bias of counts and sizes.

    Example: mitoshot evaluate out --truth masks/

    Parameters
    ----------
    mask
        A mask, object ids, or a directory that run wrote.
    truth
        Labels, in any form that train takes.
    mask_label
        The objects' value or colour in the mask, or "ids". Needed only if that is ambiguous.
    errors
        A .png file in which to draw the errors of the worst slices.
    images
        The grey images to draw the errors on. A result supplies its own.
    include_trained
        Also score the slices that the model was trained on, which overstates its accuracy.
    """
    evaluation = mitoshot.evaluate(
        mask,
        truth,
        labelling=labelling,
        reading=reading,
        mask_label=mask_label,
        include_trained=include_trained,
        errors=errors,
        images=images,
        compute=compute,
        overwrite=overwrite,
    )
    values = asdict(evaluation)
    if not json:
        values |= {name: len(values[name]) for name in ("scored", "unlabelled", "trained")}
        objects = values.pop("measured_objects") or {}
        values |= {f"measured_objects.{name}": value for name, value in objects.items()}
    print_result(values, as_json=json)
    if evaluation.measured_objects and not json:
        print_message(evaluation.measured_objects.format_summary())
