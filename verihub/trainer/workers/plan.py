"""What a run's workers are started with, once the recipe is known to fit the machines. Nothing here loads weights."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from verihub.core.errors import InputError
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.planning import layout
from verihub.trainer.planning.advice import advice
from verihub.trainer.planning.estimate import Estimate, estimate
from verihub.trainer.planning.hardware import GB, ClusterNode
from verihub.trainer.planning.judges import LocalJudge, local_judges
from verihub.trainer.planning.layout import Bundle, Transport
from verihub.trainer.planning.summary import cautions

if TYPE_CHECKING:
    from verihub.models.shape import ModelShape

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    """The recipe, with its device, dtype, colocation and vLLM's share of a GPU decided."""
    max_length: int
    transport: Transport
    threads: int
    """The number of torch threads in each worker."""
    bundles: tuple[Bundle, ...]
    memory: tuple[str, ...]
    """The estimate, in words."""

    @property
    def shares_weights(self) -> bool:
        """Whether the engine reads the learner's own weights, and so needs no sync."""
        return layout.shares_weights(self.recipe)

    def describe(self) -> list[str]:
        return [*layout.described(self.recipe), *self.memory]


def make_plan(recipe: Recipe, shape: "ModelShape", max_length: int, nodes: list[ClusterNode]) -> Plan:
    """Raises InputError for a recipe that cannot fit, and says what would."""
    settled = layout.settled(recipe, nodes)
    transport = layout.transport(settled)
    judges = local_judges(recipe) if settled.device != "cpu" else ()
    found = estimate(recipe, shape, max_length, nodes, judges)
    if found.placement_problem or (found.problems and not recipe.learner.skip_memory_check):
        raise InputError(_refusal(recipe, found, nodes, judges))
    for caution in [*found.problems, *cautions(found, nodes, judges)]:
        logger.warning(caution)
    if found.share and not settled.engine.gpu_memory:
        engine = settled.engine.model_copy(update={"gpu_memory": min(found.share, 1.0)})
        settled = settled.model_copy(update={"engine": engine})
    threads = layout.threads(settled, nodes)
    return Plan(settled, max_length, transport, threads, layout.bundles(settled, threads), _in_words(found))


def _refusal(recipe: Recipe, found: Estimate, nodes: list[ClusterNode], judges: tuple[LocalJudge, ...]) -> str:
    changes = advice(recipe, found, nodes, judges)
    lines = [found.placement_problem or f"{recipe.model} does not fit: {' '.join(found.problems)}"]
    lines += ["Each of these would fit:", *(f"  {change}" for change in changes)] if changes else []
    if not found.placement_problem:
        lines.append("`verihub plan` shows the parts. With learner.skip_memory_check=true the run starts anyway.")
    return "\n".join(lines)


def _in_words(found: Estimate) -> tuple[str, ...]:
    if found.available is None:
        return ()
    peaks = {name: sum(parts.values()) / GB for name, parts in found.phases.items()}
    if not found.cache:
        return (f"memory: at least {peaks['learning']:.1f} GB of {found.available / GB:.1f}",)
    share = f", from a share of {found.share:g} of each GPU" if found.share else ""
    return (
        f"memory: {peaks['sampling']:.1f} GB of a GPU's {found.available / GB:.1f} while sampling, and "
        f"{peaks['learning']:.1f} while learning",
        f"cache: room for {found.cache.replies:,} replies of full length in each replica{share}",
    )
