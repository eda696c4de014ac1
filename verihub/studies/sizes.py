"""How much a recipe will sample, stage by stage, before it is run."""

import math

from verihub.trainer.config.recipe import Recipe


def stage_lengths(recipe: Recipe) -> list[tuple[int, Recipe]]:
    """The steps of each stage that the run reaches, with the recipe as that stage has it."""
    starts = [start for start in recipe.stage_starts() if start <= recipe.steps]
    return [(recipe.stage_end(start) - start + 1, recipe.at(start)[1]) for start in starts]


def most_episodes(staged: Recipe) -> int:
    """The most episodes in a step, unless dynamic sampling takes a second round or a method samples a group again."""
    algorithm, size = staged.algorithm, staged.rollout.group_size
    replies = max((section.most_replies(size) for section in algorithm.sections), default=size)
    rounds = algorithm.oversample if algorithm.dynamic_sampling else 1
    return staged.rollout.groups * replies * rounds if _samples(staged) else 0


def steps_to_sample(recipe: Recipe, episodes: int) -> int:
    """The number of steps that sample so many episodes. A last stage that samples none keeps its length."""
    stages, steps = recipe.by_stage, 0
    for stage, staged in zip(recipe.stages[:-1], stages, strict=False):
        each_step = _plain_episodes(staged)
        if episodes <= stage.steps * each_step:
            return steps + math.ceil(episodes / each_step)
        steps, episodes = steps + stage.steps, episodes - stage.steps * each_step
    each_step = _plain_episodes(stages[-1])
    return steps + math.ceil(episodes / each_step) if each_step else recipe.steps


def _plain_episodes(staged: Recipe) -> int:
    return min(staged.rollout.groups * staged.rollout.group_size, most_episodes(staged))


def _samples(staged: Recipe) -> bool:
    """A supervised stage samples only if it learns from replies that the policy writes there."""
    given = staged.algorithm.given
    return not given or given.use != "only" or given.own == "sampled"
