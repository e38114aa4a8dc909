"""L1 logistic regression, which selects the features.

The problem is liblinear's: minimise |w|₁ + |b| + C × the summed logistic loss. liblinear passes
over the whole matrix for each sweep of coordinate descent. This proximal Newton method sweeps
over an explicit Hessian instead, built from the few pixels that are still uncertain. Gradients
and the line search use every pixel, so the optimum is the same.
"""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from mitoshot.core.arrays import Array
from mitoshot.core.progress import report_progress
from mitoshot.models.paper.jit import compile_kernel
from mitoshot.models.paper.linear import LinearModel, sigmoid

_PROGRESS_TITLE = "Selecting features"
_HESSIAN_ROWS = 6000
_MAX_STEPS = 100
_MAX_SWEEPS = 100
# Stop when a step is predicted to gain less than this fraction of the objective.
_TOLERANCE = 2e-4
_CHUNK_ROWS = 1024


class StandardizedFeatures(NamedTuple):
    """`matrix` is (features - mean) / deviation. Constant features become 0."""

    matrix: Array
    mean: Array
    deviation: Array

    def unstandardize(self, linear: LinearModel) -> LinearModel:
        """The same model, for features that are not standardised."""
        coefficients = linear.coefficients / self.deviation
        return LinearModel(coefficients, linear.intercept - float(coefficients @ self.mean))


def standardize(features: Array) -> StandardizedFeatures:
    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    matrix = features - mean
    chunks = np.split(matrix, range(_CHUNK_ROWS, len(matrix), _CHUNK_ROWS))
    squares = np.sum([np.einsum("ij,ij->j", rows, rows) for rows in chunks], 0, np.float64)
    deviation = np.sqrt(squares / len(matrix)).astype(np.float32)
    deviation[deviation == 0] = 1
    matrix /= deviation
    return StandardizedFeatures(matrix, mean, deviation)


def compute_objective(linear: LinearModel, matrix: Array, targets: Array, c: float) -> float:
    """What `fit_l1` minimises, for comparing it with other solvers."""
    weights = np.append(linear.coefficients, linear.intercept)
    return _compute_objective(weights, _compute_logits(matrix, weights), targets, c)


def fit_l1(
    matrix: Array, targets: Array, *, c: float, threads: int, start: LinearModel | None = None
) -> LinearModel:
    """Fit a standardised float32 matrix to boolean targets, from `start` if it is given."""
    weights = np.zeros(matrix.shape[1] + 1) if start is None else np.append(*start)
    rng = np.random.default_rng(0)
    # Rows with extreme values contribute most curvature, and must not be left out of the Hessian.
    leverage = np.einsum("ij,ij->i", matrix, matrix) + 1
    # Damping keeps steps short while the sampled Hessian is inaccurate.
    damping = 1e-2
    with threadpool_limits(threads, "blas"):
        logits = _compute_logits(matrix, weights)
        loss = _compute_objective(weights, logits, targets, c)
        for iteration in range(_MAX_STEPS):
            report_progress(_PROGRESS_TITLE, iteration, _MAX_STEPS)
            probability = sigmoid(logits)
            errors = _flush_to_zero(c * (probability - targets))
            gradient = np.append(errors @ matrix, errors.sum())
            # A feature at zero whose gradient the penalty outweighs stays there for this step.
            active = (weights != 0) | (abs(gradient) > 1)
            active[-1] = True
            curvature = c * probability * (1 - probability) + 1e-12
            hessian = _estimate_hessian(matrix, active[:-1], curvature, leverage, rng)
            hessian[np.diag_indices_from(hessian)] += damping * curvature.sum() + 1e-6
            step = np.zeros_like(weights)
            step[active] = _solve_newton_step(
                hessian, gradient[active], weights[active], _MAX_SWEEPS
            )
            predicted_decrease = abs(weights).sum() - abs(weights + step).sum() - gradient @ step
            change = _compute_logits(matrix, step)
            for step_size in 0.5 ** np.arange(20):
                trial_loss = _compute_objective(
                    weights + step_size * step, logits + step_size * change, targets, c
                )
                if trial_loss <= loss - 0.1 * step_size * predicted_decrease:
                    weights, logits, loss = (
                        weights + step_size * step,
                        logits + step_size * change,
                        trial_loss,
                    )
                    break
            if predicted_decrease < _TOLERANCE * loss and damping < 1e-3:
                break
            damping *= 0.3 if step_size == 1 else 2
    report_progress(_PROGRESS_TITLE, _MAX_STEPS, _MAX_STEPS)
    return LinearModel(weights[:-1], float(weights[-1]))


def _compute_logits(matrix: Array, weights: Array) -> Array:
    return (matrix @ weights[:-1].astype(np.float32)).astype(np.float64) + weights[-1]


def _compute_objective(weights: Array, logits: Array, targets: Array, c: float) -> float:
    return float(abs(weights).sum() + c * np.logaddexp(0, np.where(targets, -logits, logits)).sum())


def _flush_to_zero(values: Array) -> Array:
    """As float32, with tiny values set to 0, since subnormal numbers are slow on a CPU."""
    return np.where(abs(values) < 1e-20, 0, values).astype(np.float32)


def _estimate_hessian(
    matrix: Array, active: Array, curvature: Array, leverage: Array, rng: np.random.Generator
) -> Array:
    """An unbiased estimate for the `active` features and the intercept, by importance sampling."""
    probability = curvature * leverage
    # Capping a probability at 1 loses rows, so the others are scaled up again a few times.
    for _ in range(8):
        probability = np.minimum(probability * (_HESSIAN_ROWS / probability.sum()), 1)
    rows = np.flatnonzero(rng.random(len(probability)) < probability)
    sample = np.ones((len(rows), active.sum() + 1), np.float32)
    sample[:, :-1] = matrix[rows].compress(active, axis=1)
    sample *= np.sqrt(curvature[rows] / probability[rows]).astype(np.float32)[:, None]
    return sample.T @ sample


@compile_kernel(fastmath=True)
def _solve_newton_step(hessian: Array, gradient: Array, weights: Array, max_sweeps: int) -> Array:
    """Minimise the quadratic model plus the L1 penalty by coordinate descent."""
    new_weights, model_gradient = weights.copy(), gradient.astype(np.float32)
    total_gain = 0.0
    for _ in range(max_sweeps):
        gain = 0.0
        for j in range(len(new_weights)):
            curvature = hessian[j, j]
            unpenalized = new_weights[j] - model_gradient[j] / curvature
            new_weight = np.sign(unpenalized) * max(abs(unpenalized) - 1 / curvature, 0.0)
            if new_weight != new_weights[j]:
                change = np.float32(new_weight - new_weights[j])
                new_weights[j] = new_weight
                gain += curvature * change * change
                for k in range(len(model_gradient)):
                    model_gradient[k] += change * hessian[j, k]
        total_gain += gain
        if gain <= 1e-3 * total_gain:
            break
    return new_weights - weights
