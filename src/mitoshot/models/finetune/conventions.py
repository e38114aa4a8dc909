"""What training and inference agree on. This module imports no torch."""

from mitoshot.core.arrays import Array
from mitoshot.imaging.intensity import SliceStats

WEIGHTS_FILE = "weights.safetensors"
FLOAT_FILE = "float32.onnx"
INT8_FILE = "int8.onnx"


def standardize(image: Array, stats: SliceStats) -> Array:
    """Convert a float32 working image from raw units to z-scores."""
    standardized = image - float(stats.mean)
    standardized *= float(1 / stats.std)
    return standardized
