"""A trained model: a manifest and the archive entries that it describes."""

import hashlib
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mitoshot.core.atomic import write_whole
from mitoshot.core.dataset import VoxelSize
from mitoshot.core.errors import InputError, ModelError
from mitoshot.core.geometry import Geometry
from mitoshot.core.options import Compute
from mitoshot.models.archive import encode_archive, read_archive
from mitoshot.models.manifest import MAX_SCALE, Manifest
from mitoshot.models.method import TrainingResult, get_loader
from mitoshot.models.predictor import Predictor
from mitoshot.models.tta import RotationAveragingPredictor

SUFFIX = ".mitoshot"
_MIN_SCALE = 0.25


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model, with all that segmenting needs.

    Attributes
    ----------
    manifest
        The fields that docs/model-format.md lists.
    files
        The content of each other entry of the model file, by name.

    Examples
    --------
    >>> model.save("my.mitoshot")
    >>> mitoshot.Model.load("my.mitoshot").manifest.structure
    'mitochondria'
    """

    manifest: Manifest
    files: Mapping[str, bytes]

    def __repr__(self) -> str:
        return f"Model({self.manifest.method}, {len(self.manifest.trained_on)} labelled slices)"

    @classmethod
    def load(cls, path: Path | str) -> Model:
        """Read the model file at `path`, of this release or any earlier one."""
        manifest, entries, content = read_archive(Path(path))
        model = cls(manifest, entries)
        # Results name their model by its digest, which a migration must therefore not change.
        vars(model)["archive"] = content
        return model

    def save(self, path: Path | str) -> None:
        """Write the model atomically, replacing any file at `path`."""
        write_whole(Path(path), self.archive)

    @cached_property
    def archive(self) -> bytes:
        return encode_archive(self.manifest, self.files)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.archive).hexdigest()[:16]

    @property
    def training_result(self) -> TrainingResult:
        return TrainingResult(self.manifest, self.files)

    def get_pixel_size_ratio(self, voxel_size: VoxelSize) -> tuple[float, float]:
        """Return the training images' pixel size over `voxel_size`, along y and x."""
        trained = self.manifest.pixel_size_nm
        if trained is None or voxel_size.y is None or voxel_size.x is None:
            return 1, 1
        ratios = trained[0] / voxel_size.y, trained[1] / voxel_size.x
        if not all(_MIN_SCALE <= self.manifest.scale * ratio <= MAX_SCALE for ratio in ratios):
            raise InputError(
                f"The model was trained on pixels of {trained[1]:g} nm, too unlike these of "
                f"{voxel_size.x:g} nm. If the file's pixel size is wrong, give --voxel-size."
            )
        return ratios

    def get_geometry(self, voxel_size: VoxelSize) -> Geometry:
        """Return the geometry of the network on images of `voxel_size`."""
        y, x = (self.manifest.scale * ratio for ratio in self.get_pixel_size_ratio(voxel_size))
        network = self.manifest.geometry
        return Geometry.at((y, x), network.output_stride, network.receptive_radius)

    def load_predictor(self, geometry: Geometry, compute: Compute) -> Predictor:
        """`compute.threads` is the number of threads for one call of the predictor."""
        predictor = get_loader(self.manifest.method)(self.training_result, geometry, compute)
        rotations = self.manifest.inference.tta_rotations
        return predictor if rotations == 1 else RotationAveragingPredictor(predictor, rotations)


ModelSource = Model | Path | str


def to_model(source: ModelSource) -> Model:
    if not isinstance(source, Model | str | os.PathLike):
        raise ModelError(f"A model must be a Model or a path, not {type(source).__name__}.")
    return source if isinstance(source, Model) else Model.load(source)


def is_model(source: object) -> bool:
    """Tell a model from images, where an option takes either."""
    if isinstance(source, str | Path):
        # A .zip holds ImageJ ROIs.
        suffix = Path(source).suffix.lower()
        return suffix == SUFFIX or (suffix != ".zip" and zipfile.is_zipfile(source))
    return isinstance(source, Model)
