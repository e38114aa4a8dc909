"""Boosted trees, read from XGBoost's JSON and evaluated on many pixels at once."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.errors import ModelError
from mitoshot.models.paper.hypercolumns import compute_bilinear_weights
from mitoshot.models.paper.jit import compile_kernel
from mitoshot.models.paper.layers import Layer
from mitoshot.models.paper.vgg import Band

# Pixels evaluated together. Their features should about fit in the L2 cache.
_LANES = 128
# A pixel's state in a tree is one float: its leaf's value, or this value minus its node's index.
_ROOT_STATE = 2.0**22


@dataclass(frozen=True)
class Forest:
    """Trees as flat lists of splits, each parent before its children.

    Attributes
    ----------
    features
        The hypercolumn features that some split uses, in order. No others are upsampled.
    slots
        For each split, its feature's position in `features`.
    splits
        For each split: its node's state, its threshold, and its left and right children's states.
    starts
        Each tree's first split, and the end of the last tree.
    bias
        The logit that every pixel starts from.
    """

    features: Array
    slots: Array
    splits: Array
    starts: Array
    bias: float

    def predict_logits(self, band: Band) -> Array:
        """The (y, x) logits of a band."""
        (height, width), layers = band.shape, band.layers
        layer_offsets = np.cumsum([0, *(layer.channels for layer in layers)])
        bounds = np.searchsorted(self.features, layer_offsets)
        offsets = np.repeat(layer_offsets[:-1], np.diff(bounds))
        channels = (self.features - offsets).astype(np.uint32)
        rows, columns = np.arange(band.start, band.stop), np.arange(width + -width % _LANES)
        result = np.full((len(rows), len(columns)), self.bias, np.float32)
        _evaluate_band(
            band.ring_buffers,
            _stack_bilinear_weights(rows, layers, height),
            _stack_bilinear_weights(columns, layers, width),
            bounds,
            (channels, band.steps[self.features]),
            (self.slots, self.splits, self.starts),
            result,
        )
        return result[:, :width]

    def predict_matrix_logits(self, matrix: Array) -> Array:
        """The logit of each row of a (pixel, feature) matrix."""
        table, states = _allocate_aligned(len(self.features)), _allocate_aligned(2)
        result = np.full(len(matrix) + -len(matrix) % _LANES, self.bias, np.float32)
        for start in range(0, len(matrix), _LANES):
            lanes = slice(start, start + _LANES)
            table[:, : len(matrix[lanes])] = matrix[lanes].take(self.features, axis=1).T
            _evaluate_trees(table, (self.slots, self.splits, self.starts), states, result[lanes])
        return result[: len(matrix)]


def read_forest(trees_json: bytes, features: Array, *, tree_count: int | None = None) -> Forest:
    """Parse the first `tree_count` trees, or all. `features` maps columns to feature indices."""
    try:
        learner = json.loads(trees_json)["learner"]
        if learner["objective"]["name"] != "binary:logistic":
            raise ValueError("they are not a binary classifier")
        (prior,) = np.ravel(json.loads(learner["learner_model_param"]["base_score"]))
        trees = learner["gradient_booster"]["model"]["trees"][:tree_count]
        if not trees or not 0 < prior < 1:
            raise ValueError("they are empty")
        if features.shape != (int(learner["learner_model_param"]["num_feature"]),):
            raise ValueError("they were trained on other features")
        columns, splits, constants = zip(*map(_flatten_tree, trees), strict=True)
        used_features, slots = np.unique(features[np.concatenate(columns)], return_inverse=True)
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise ModelError(f"The model's trees are damaged ({error}). Train it again.") from error
    starts = np.cumsum([0, *map(len, columns)])
    bias = float(np.log(prior / (1 - prior)) + sum(constants))
    return Forest(used_features, slots.astype(np.uint32), np.concatenate(splits), starts, bias)


def _flatten_tree(tree: dict[str, Any]) -> tuple[Array, Array, float]:
    """A tree's columns and splits; and its value if it is a single leaf, else 0."""
    left, right, columns = np.array(
        [tree["left_children"], tree["right_children"], tree["split_indices"]], np.int64
    )
    values = np.array(tree["split_conditions"], np.float32).reshape(left.shape)
    parents = np.flatnonzero(left != -1)
    leaves = np.delete(values, parents)
    if (np.minimum(left, right)[parents] <= parents).any() or (columns[parents] < 0).any():
        raise ValueError("a node index is invalid")
    if not (np.isfinite(values).all() and (abs(leaves) < _ROOT_STATE - len(left)).all()):
        raise ValueError("a value is out of range")
    states = values.copy()
    states[parents] = _ROOT_STATE - parents
    splits = np.stack(
        [states[parents], values[parents], states[left[parents]], states[right[parents]]], 1
    )
    return columns[parents], splits, 0.0 if left[0] != -1 else float(values[0])


def _stack_bilinear_weights(
    positions: Array, layers: Sequence[Layer], length: int
) -> tuple[Array, ...]:
    """`compute_bilinear_weights` for every layer, as three (layer, position) arrays."""
    layer_weights = (compute_bilinear_weights(positions, layer.stride, length) for layer in layers)
    before, after, fraction = map(np.stack, zip(*layer_weights, strict=True))
    return before.astype(np.uint32), after.astype(np.uint32), fraction


@compile_kernel()
def _evaluate_band(
    ring_buffers: tuple[Array, ...],
    vertical: tuple[Array, ...],
    horizontal: tuple[Array, ...],
    bounds: Array,
    sources: tuple[Array, Array],
    trees: tuple[Array, Array, Array],
    result: Array,
) -> None:
    channels, steps = sources
    tops, bottoms, y_fractions = vertical
    lefts, rights, x_fractions = horizontal
    table, states = _allocate_aligned(len(channels)), _allocate_aligned(2)
    # Each layer's latest even and odd row, upsampled along x once for several pixel rows.
    upsampled_rows = _allocate_aligned(2 * len(channels)).reshape(2, len(channels), _LANES)
    for x in range(0, result.shape[1], _LANES):
        lanes = slice(x, x + _LANES)
        cached_rows = np.full((len(ring_buffers), 2), -1)
        for y in range(len(result)):
            for layer in range(len(ring_buffers)):
                ring_buffer = ring_buffers[layer]
                layer_slots = slice(bounds[layer], bounds[layer + 1])
                top, bottom = tops[layer, y], bottoms[layer, y]
                for row in (top, bottom):
                    if cached_rows[layer, row % 2] != row:
                        cached_rows[layer, row % 2] = row
                        x_weights = (
                            lefts[layer, lanes],
                            rights[layer, lanes],
                            x_fractions[layer, lanes],
                        )
                        _interpolate_x(
                            ring_buffer[row % len(ring_buffer)],
                            channels[layer_slots],
                            steps[layer_slots],
                            x_weights,
                            upsampled_rows[row % 2, layer_slots],
                        )
                _interpolate_y(
                    upsampled_rows[top % 2, layer_slots],
                    upsampled_rows[bottom % 2, layer_slots],
                    y_fractions[layer, y],
                    table[layer_slots],
                )
            _evaluate_trees(table, trees, states, result[y, lanes])


@compile_kernel()
def _interpolate_x(
    feature_row: Array, channels: Array, steps: Array, x_weights: tuple[Array, ...], result: Array
) -> None:
    left, right, fraction = x_weights
    for slot in range(len(channels)):
        channel, step = channels[slot], steps[slot]
        for lane in range(_LANES):
            first = np.float32(feature_row[left[lane], channel])
            second = np.float32(feature_row[right[lane], channel])
            result[slot, lane] = (first + (second - first) * fraction[lane]) * step


@compile_kernel()
def _interpolate_y(upper: Array, lower: Array, fraction: float, table: Array) -> None:
    for slot in range(len(table)):
        for lane in range(_LANES):
            first = upper[slot, lane]
            table[slot, lane] = first + (lower[slot, lane] - first) * fraction


@compile_kernel()
def _evaluate_trees(
    table: Array, trees: tuple[Array, Array, Array], states: Array, logits: Array
) -> None:
    """Evaluate every split in every lane, and add the leaf values to `logits`.

    That is more work than following one path, but it has no branches and no scattered reads, so
    it compiles to vector instructions.
    """
    slots, splits, starts = trees
    for tree in range(len(starts) - 1):
        if starts[tree] == starts[tree + 1]:
            continue
        # Double buffering, since updating one row in place compiles to slow masked stores.
        current, following = np.uint64(0), np.uint64(1)
        for lane in range(_LANES):
            states[current, lane] = _ROOT_STATE
        for split in range(np.uint64(starts[tree]), np.uint64(starts[tree + 1])):
            node, threshold = splits[split, 0], splits[split, 1]
            below, above, slot = splits[split, 2], splits[split, 3], slots[split]
            for lane in range(_LANES):
                child = below if table[slot, lane] < threshold else above
                states[following, lane] = (
                    child if states[current, lane] == node else states[current, lane]
                )
            current, following = following, current
        for lane in range(_LANES):
            logits[lane] += states[current, lane]


@compile_kernel()
def _allocate_aligned(row_count: int) -> Array:
    """(row_count, lanes) of float32 that start on a cache line, so that no vector straddles two."""
    buffer = np.empty(row_count * _LANES + 16, np.float32)
    offset = (16 - np.int64(buffer.ctypes.data) // 4 % 16) % 16
    return buffer[offset : offset + row_count * _LANES].reshape(row_count, _LANES)
