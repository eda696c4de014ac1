"""When the KL penalty's reference model is replaced by the current policy."""

from verihub.trainer.config.recipe import Recipe


def _algorithm_starts(recipe: Recipe) -> list[int]:
    """The first step of each stage that follows one with another algorithm."""
    return [at for at in recipe.stage_starts()[1:] if recipe.algorithm_key(at) != recipe.algorithm_key(at - 1)]


def reference_moves(recipe: Recipe) -> bool:
    """Whether a KL penalty is ever paid against other weights than the starting model's."""
    later = (recipe.algorithm_at(start) for start in _algorithm_starts(recipe))
    return any(each.reference_every for each in recipe.algorithms) or any(each.kl_coef for each in later)


def reference_is_the_base(recipe: Recipe) -> bool:
    """Whether, under LoRA, turning the adapter off always gives the reference."""
    return not (reference_moves(recipe) or recipe.first_adapter)


def refreshes_after(recipe: Recipe, step: int) -> bool:
    starts, every = _algorithm_starts(recipe), recipe.algorithm_at(step).reference_every
    taken = step + 1 - max([1, *(start for start in starts if start <= step)])
    return step + 1 in starts or (every > 0 and taken % every == 0)
