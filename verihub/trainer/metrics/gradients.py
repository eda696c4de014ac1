"""How far the domains' gradients agree: an early reading of transfer and conflict."""

import math
from collections.abc import Iterable, Mapping

from verihub.core.types import Record
from verihub.scoring.held_out import mean

Products = Mapping[str, Mapping[str, float]]
"""The inner product of each two domains' gradients."""


def gradient_metrics(products: Products | None) -> Record | None:
    if products is None:
        return None
    norms = {domain: math.sqrt(row[domain]) for domain, row in products.items() if row[domain] > 0}

    def cosine(one: str, other: str) -> float:
        first, second = sorted((one, other))  # So that rounding leaves it symmetric.
        return max(-1.0, min(1.0, products[first][second] / (norms[first] * norms[second])))

    cosines = {one: {other: cosine(one, other) for other in norms if other != one} for one in norms}
    return {"cosines": cosines, "norms": norms}


def mean_cosines(steps: Iterable[Record]) -> Record | None:
    """Each pair's mean cosine over the steps at which both had a gradient, and the number of those steps."""
    seen: dict[str, dict[str, list[float]]] = {}
    for gradients in filter(None, (metrics.get("gradients") for metrics in steps)):
        for one, row in gradients["cosines"].items():
            for other, cosine in row.items():
                seen.setdefault(one, {}).setdefault(other, []).append(cosine)
    if not seen:
        return None
    return {
        name: {one: {other: figure(cosines) for other, cosines in row.items()} for one, row in seen.items()}
        for name, figure in (("cosines", mean), ("steps", len))
    }
