"""Acquisition artefacts, simulated on a uint8 (z, y, x) stack.

Each function is named after its artefact, since the tables use those names as headings.
"""

import cv2
import numpy as np


def defocus(stack: np.ndarray) -> np.ndarray:
    """A Gaussian blur of σ = 2.5 pixels."""
    return np.stack([cv2.GaussianBlur(image, (0, 0), 2.5) for image in stack])


def curtaining(stack: np.ndarray) -> np.ndarray:
    """Vertical stripes, the same on every slice, of 0.4 times the stack's standard deviation."""
    stripes = cv2.GaussianBlur(_create_rng().normal(size=(1, stack.shape[2])), (0, 0), 3)
    return _to_uint8(stack + (0.4 * stack.std() * stripes / stripes.std()).astype(np.float32))


def noise(stack: np.ndarray) -> np.ndarray:
    """White noise, of 0.6 times the stack's standard deviation."""
    return _to_uint8(
        stack + _create_rng().standard_normal(stack.shape, np.float32) * 0.6 * stack.std()
    )


def shading(stack: np.ndarray) -> np.ndarray:
    """Brightness that rises by twice the stack's standard deviation from left to right."""
    return _to_uint8(stack + np.linspace(-1, 1, stack.shape[2], dtype=np.float32) * stack.std())


ARTEFACTS = (defocus, curtaining, noise, shading)


def _create_rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _to_uint8(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)
