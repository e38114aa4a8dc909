"""Refuses images that are far from a model's training images in contrast, scale or content.

Confidence is only compared with the same model's: on its training images, or on the same images
inverted or rescaled. benchmarks/unlike_images.py measures the false stops and the misses.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from statistics import median
from typing import Literal, NamedTuple

from mitoshot.core.errors import InputError
from mitoshot.core.mapper import Mapper
from mitoshot.core.progress import log
from mitoshot.imaging.polarity import MIN_RELIABLE_POLARITY
from mitoshot.inference.contrast_groups import format_slices, group_by_polarity
from mitoshot.inference.model_fit import FitSampler, ModelFit, is_fit_measurable
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.models.manifest import Manifest
from mitoshot.models.model import Model

# For a model that does not store its confidence on its training images.
_DEFAULT_CONFIDENCE = 0.85
# A model that is unsure of its own training images says nothing about others.
_MIN_TRAINING_CONFIDENCE = 0.4
# Fractions of the confidence on the training images.
_GOOD_FIT, _FAIR_FIT, _POOR_FIT = 0.85, 0.7, 0.5
_MIN_GOOD_CONFIDENCE = 0.45
_MIN_CONFIDENCE_GAIN, _DECISIVE_GAIN = 0.12, 0.5
_MIN_COVERED_FRACTION = 0.15
# The predicted area, in squared object widths, that is evidence of each cause.
_MIN_OBJECT_AREA = {"clear contrast": 0.5, "contrast": 2, "scale": 16, "content": 30}
# Objects are too abundant above both of these.
_MAX_OBJECT_FRACTION, _MAX_FRACTION_RATIO = 0.25, 4
_MIN_EMPTY_AREA = 40
_MAGNIFICATIONS = (1 / 4, 1 / 2, 2, 4)
# The polarity that ordinary images never reach with the wrong sign.
_MIN_DECISIVE_POLARITY = 0.1


class Mismatch(NamedTuple):
    """`magnification` is the estimated width of objects over the width that the model expects."""

    cause: Literal["contrast", "scale", "content"]
    evidence: str = ""
    magnification: float = 1


def check_compatibility(
    mapper: Mapper, statistics: Sequence[StackStatistics], model: Model, invert: bool | None
) -> None:
    """Raise InputError for unlike images. If `invert` is given, their contrast is only logged."""
    manifest, sampler = model.manifest, FitSampler(mapper, statistics, model)
    digests = manifest.trained_digests
    for group in group_by_polarity(statistics):
        # A volume that the model was trained on is like its training images by definition.
        trained = {index for index, z in group if statistics[index].stats[z].digest in digests}
        if not (slices := [(index, z) for index, z in group if index not in trained]):
            continue
        polarity = median(statistics[index].polarities[z] for index, z in slices)
        mismatch = find_mismatch(manifest, polarity, partial(sampler.measure_fit, slices))
        if mismatch is None:
            continue
        name = format_slices(statistics, slices)
        if mismatch.cause != "contrast" or invert is None:
            pixel_size = statistics[slices[0][0]].volume.voxel_size.x
            raise InputError(_format_mismatch(mismatch, name, manifest, pixel_size))
        option = "--invert" if invert else "--no-invert"
        log.info(f"With {option}, the contrast of {name} looks inverted to the model.")
    sizes = (item.volume.voxel_size for item in statistics)
    if manifest.pixel_size_nm and any(size.x is None for size in sizes):
        log.info(
            f"The images state no pixel size, so the model's {manifest.pixel_size_nm[1]:g} nm is "
            "assumed. If it differs, give --voxel-size."
        )


def get_trained_polarity(manifest: Manifest) -> float:
    """Return the polarity of the training images, or 0 if its sign is not reliable."""
    # Without a profile, it is a skewness, which is also positive for packed dark mitochondria.
    polarity = manifest.polarity if manifest.profile else min(manifest.polarity, 0)
    return polarity if abs(polarity) >= MIN_RELIABLE_POLARITY else 0


def find_mismatch(
    manifest: Manifest, polarity: float, measure_fit: Callable[..., ModelFit]
) -> Mismatch | None:
    """Diagnose images of one `polarity`. `measure_fit` takes the keywords of `FitSampler`'s."""
    trained_polarity = get_trained_polarity(manifest)
    # Positive if the membranes have the shade that they had in training.
    agreement = polarity * trained_polarity / (abs(trained_polarity) or 1)
    profile = manifest.profile
    reference = _DEFAULT_CONFIDENCE if profile is None else profile.confidence or 0
    if not is_fit_measurable(manifest) or reference < _MIN_TRAINING_CONFIDENCE:
        shade = "bright" if polarity > 0 else "dark"
        evidence = f"its membranes are {shade}, unlike those of the training images"
        return Mismatch("contrast", evidence) if agreement < -_MIN_DECISIVE_POLARITY else None

    fit = measure_fit()
    excess = _find_excess_objects(manifest, fit)
    if fit.confidence >= _GOOD_FIT * reference and agreement > -MIN_RELIABLE_POLARITY:
        return excess

    good_confidence = max(_GOOD_FIT * reference, _MIN_GOOD_CONFIDENCE)
    inverse = measure_fit(inverted=True)
    is_poor = fit.confidence < _POOR_FIT * reference
    has_many_objects = fit.object_area >= _MIN_OBJECT_AREA["content"]
    may_be_inverted = agreement < 0 if trained_polarity else is_poor
    is_inverse_fair = inverse.confidence >= _FAIR_FIT * reference
    # The clearer the polarity, the less evidence is needed from the model.
    min_gain = 0 if agreement < -MIN_RELIABLE_POLARITY else _MIN_CONFIDENCE_GAIN
    if (may_be_inverted and is_inverse_fair and _is_better(inverse, fit, "contrast", min_gain)) or (
        agreement < -_MIN_DECISIVE_POLARITY and _is_better(inverse, fit, "clear contrast")
    ):
        return Mismatch("contrast", _format_gain("inverted", inverse, fit))
    # Inversion lowers the confidence in real objects, but not in a region that is merely dark.
    is_covered = has_many_objects and fit.object_area > _MIN_COVERED_FRACTION * fit.area
    if is_covered and inverse.confidence >= max(fit.confidence, good_confidence):
        return Mismatch("content", "the model fits it no better than it fits its negative")

    # A small crop without objects, such as one of a nucleus, says nothing about the scale.
    if fit.area < _MIN_EMPTY_AREA and fit.object_area < 1:
        return None
    fits = {factor: measure_fit(magnification=factor) for factor in _MAGNIFICATIONS}
    better = {factor: other for factor, other in fits.items() if _is_better(other, fit, "scale")}
    # Upsampling can make one dark blob look like many objects, so it needs more confidence.
    if any(
        other.confidence >= (good_confidence if factor < 1 else _GOOD_FIT * reference)
        or other.confidence >= max(_FAIR_FIT * reference, fit.confidence + _DECISIVE_GAIN)
        for factor, other in better.items()
    ):
        best = max(better, key=lambda factor: better[factor].confidence)
        for factor in (best / sqrt(2), best * sqrt(2)):
            if _is_better(other := measure_fit(magnification=factor), fit, "scale"):
                better[factor] = other
        best = max(better, key=lambda factor: better[factor].confidence)
        return Mismatch("scale", _format_gain("rescaled", better[best], fit), best)
    if is_poor and has_many_objects and profile:
        return Mismatch(
            "content",
            f"the model is confident of {fit.confidence:.0%} of what it finds, against "
            f"{reference:.0%} in its training images",
        )
    return excess


def _is_better(
    other: ModelFit, fit: ModelFit, cause: str, min_gain: float = _MIN_CONFIDENCE_GAIN
) -> bool:
    has_evidence = other.object_area >= _MIN_OBJECT_AREA[cause]
    return has_evidence and other.confidence >= fit.confidence + min_gain


def _find_excess_objects(manifest: Manifest, fit: ModelFit) -> Mismatch | None:
    # A small crop can be full of objects.
    if manifest.profile is None or fit.object_area < 3 * _MIN_OBJECT_AREA["content"]:
        return None
    fraction, labelled = fit.object_area / fit.area, manifest.profile.object_fraction
    if fraction <= max(_MAX_OBJECT_FRACTION, _MAX_FRACTION_RATIO * labelled):
        return None
    return Mismatch(
        "content",
        f"the model finds objects in {fraction:.0%} of it, against {labelled:.0%} labelled",
    )


def _format_gain(change: str, other: ModelFit, fit: ModelFit) -> str:
    return (
        f"the model is confident of {fit.confidence:.0%} of what it finds, and of "
        f"{other.confidence:.0%} once it is {change}"
    )


def _format_mismatch(
    mismatch: Mismatch, name: str, manifest: Manifest, pixel_size: float | None
) -> str:
    if mismatch.cause == "contrast":
        return (
            f"The contrast of {name} looks inverted: {mismatch.evidence}. Give --invert to reverse "
            "all the images, or --no-invert to take them as they are. If only some are inverted, "
            "segment those separately."
        )
    override = "or give --no-check-images to segment it anyway."
    if mismatch.cause == "content":
        return (
            f"The content of {name} is unlike the model's training images: {mismatch.evidence}. "
            f"Train on labels of these images, {override}"
        )
    factor = mismatch.magnification
    ratio = f"{max(factor, 1 / factor):.2g} times {'larger' if factor > 1 else 'smaller'}"
    advice = "The model has no pixel size, so resize the images or train on them,"
    if manifest.pixel_size_nm:
        assumed = pixel_size or manifest.pixel_size_nm[1]
        advice = (
            f"That suggests pixels of about {assumed / factor:.3g} nm, not the "
            f"{'stated' if pixel_size else 'assumed'} {assumed:g} nm. Give the true size with "
            "--voxel-size,"
        )
    return (
        f"The scale of {name} looks wrong, with objects about {ratio} than the model expects: "
        f"{mismatch.evidence}. {advice} {override}"
    )
