"""Serialization of a paper model to and from archive entries."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from mitoshot.core.arrays import Array
from mitoshot.core.errors import InputError, ModelError
from mitoshot.models.manifest import OBJECT, Architecture, NetworkDescription, NetworkGeometry
from mitoshot.models.method import TrainingResult
from mitoshot.models.paper.graphs import Calibration
from mitoshot.models.paper.grey import GreyRange
from mitoshot.models.paper.layers import compute_receptive_radius, get_feature_blocks
from mitoshot.models.paper.linear import LinearModel
from mitoshot.models.paper.settings import PaperSettings

WEIGHTS_ENTRY, FEATURES_ENTRY, TREES_ENTRY = (
    "vgg16.safetensors",
    "features.safetensors",
    "trees.json",
)


@dataclass(frozen=True)
class PaperModel:
    """All that inference needs. Both classifiers take features that are not standardised.

    The trees' columns are the features that `linear` selects. With trees alone it selects all, and
    with the linear model alone there are no trees.
    """

    settings: PaperSettings
    grey: GreyRange
    weights: Mapping[str, Array]
    calibration: Calibration
    linear: LinearModel
    trees: bytes | None

    def serialize(self, scale: float) -> TrainingResult:
        hyperparameters = {
            "settings": asdict(self.settings),
            "grey_range": asdict(self.grey),
            "features_kept": len(self.linear.selected_features),
        }
        features = {
            "coefficient": self.linear.coefficients,
            "intercept": np.array([self.linear.intercept]),
            **self.calibration._asdict(),
        }
        entries = {WEIGHTS_ENTRY: save(dict(self.weights)), FEATURES_ENTRY: save(features)}
        if self.trees:
            entries[TREES_ENTRY] = self.trees
        receptive_radius = compute_receptive_radius(self.settings.blocks)
        network = NetworkDescription(
            architecture=Architecture(name="vgg16-hypercolumns", width=64),
            geometry=NetworkGeometry(output_stride=1, receptive_radius=receptive_radius),
            normalization="grey-range",
            channels=(OBJECT,),
            scale=scale,
            recipe=hyperparameters,
        )
        return TrainingResult(network, entries)

    @classmethod
    def deserialize(cls, training_result: TrainingResult) -> PaperModel:
        try:
            grey = GreyRange(**training_result.network.recipe["grey_range"])
            if not 0 <= grey.low < grey.high <= 255 or tuple(training_result.network.channels) != (
                OBJECT,
            ):
                raise ValueError("its grey_range or channels are invalid")
            settings = PaperSettings(**training_result.network.recipe["settings"])
            features = load(training_result.files[FEATURES_ENTRY])
            step, mean, coefficients = (features[name] for name in ("step", "mean", "coefficient"))
            shapes = {step.shape, mean.shape, coefficients.shape}
            is_finite = all(np.isfinite(values).all() for values in features.values())
            if (
                shapes != {get_feature_blocks(settings.blocks).shape}
                or not is_finite
                or step.min() <= 0
            ):
                raise ValueError(f"{FEATURES_ENTRY} does not match the network")
            return cls(
                settings,
                grey,
                load(training_result.files[WEIGHTS_ENTRY]),
                Calibration(step.astype(np.float32), mean.astype(np.float32)),
                LinearModel(coefficients, float(features["intercept"].item())),
                None if settings.classifier == "linear" else training_result.files[TREES_ENTRY],
            )
        except KeyError as error:
            raise ModelError(f"The model is damaged: it lacks {error}. Train it again.") from error
        except (SafetensorError, InputError, TypeError, ValueError) as error:
            raise ModelError(f"The model is damaged ({error}). Train it again.") from error
