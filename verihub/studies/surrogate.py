"""MoDoMoDo's surrogate: a score as a quadratic in the mixture's weights."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

_PENALTIES = (1e-6, 1e-3, 1e-2, 1e-1, 1.0, 100.0)


def _features(weights: np.ndarray) -> np.ndarray:
    """Each weight, and the product of each pair. Since the weights add up to 1, these span every quadratic."""
    pairs = [weights[..., i] * weights[..., j] for i, j in itertools.combinations(range(weights.shape[-1]), 2)]
    return np.concatenate([weights, np.stack(pairs, axis=-1)], axis=-1)


def _solve(weights: np.ndarray, scores: np.ndarray, penalty: float) -> np.ndarray:
    """Ridge regression that shrinks the pairs' terms alone, since pilots may be too few to fix them all."""
    features = _features(weights)
    ridge = np.sqrt(penalty) * np.eye(features.shape[1])[weights.shape[1] :]
    return np.asarray(np.linalg.lstsq(np.vstack([features, ridge]), np.append(scores, np.zeros(len(ridge))))[0])


@dataclass(frozen=True)
class Surrogate:
    coefficients: np.ndarray
    domains: int
    error: float
    """The root mean square of its errors on runs that were left out of the fit."""

    @classmethod
    def fit(cls, weights: np.ndarray, scores: np.ndarray) -> "Surrogate":
        """Fit `scores`, which is seeds by pilots.

        The penalty is cross-validated over seeds, or with one seed over pilots.
        """

        def error(penalty: float) -> float:
            if len(scores) > 1:
                fits = [_solve(weights, np.delete(scores, n, 0).mean(0), penalty) for n in range(len(scores))]
                misses = np.array(fits) @ _features(weights).T - scores
            else:
                fits = [_solve(np.delete(weights, n, 0), np.delete(scores, n), penalty) for n in range(len(weights))]
                misses = (np.array(fits) * _features(weights)).sum(1) - scores[0]
            return float(np.sqrt((misses**2).mean()))

        penalty = min(_PENALTIES, key=error)
        return cls(_solve(weights, scores.mean(0), penalty), weights.shape[1], error(penalty))

    def __call__(self, weights: np.ndarray) -> float:
        return float(_features(weights) @ self.coefficients)

    def best(self) -> np.ndarray:
        """The best weights, to two decimals.

        There may be several peaks, so it starts from each corner and the centre.
        """
        size, adds_up = self.domains, {"type": "eq", "fun": lambda weights: weights.sum() - 1}
        peaks = [
            minimize(lambda w: -self(w), start, bounds=[(0, 1)] * size, constraints=adds_up, tol=1e-10).x
            for start in [np.full(size, 1 / size), *np.eye(size)]
        ]
        return np.asarray(max(peaks, key=self)).clip(0).round(2)
