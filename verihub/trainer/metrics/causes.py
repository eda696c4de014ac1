"""Why an environment is not learning, and the setting to change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from verihub.core.types import Record
from verihub.trainer.config.recipe import Recipe

_NEARLY_ALL, _MOST = 0.9, 0.5


class Explanation(NamedTuple):
    cause: str
    since: int
    message: str
    fix: str


@dataclass(frozen=True)
class Stretch:
    """An environment's metrics at some steps."""

    steps: Sequence[Record]

    @property
    def groups(self) -> int:
        return sum(map(_groups, self.steps))

    def last(self, steps: int, groups: int) -> "Stretch | None":
        """The shortest run of latest steps that has at least so many steps and groups."""
        for count, _ in enumerate(self.steps, 1):
            if count >= steps and (end := Stretch(self.steps[-count:])).groups >= groups:
                return end
        return None

    def mean(self, name: str) -> float | None:
        known = [each for each in self.steps if each[name] is not None]
        return fmean([each[name] for each in known], list(map(_groups, known))) if known else None

    def per_group(self, count: Callable[[Record], int]) -> float:
        return sum(map(count, self.steps)) / self.groups

    @property
    def is_plain(self) -> bool:
        """Whether nearly all replies failed before anyone could ask if they were right."""
        extracted = self.mean("extracted")
        return extracted is None or (extracted <= 1 - _NEARLY_ALL and self.mean("accuracy") == 0)


def _groups(own: Record) -> int:
    return sum(own["groups"].values())


def why_silent(recipe: Recipe, env: str, step: int, seen: Stretch) -> Explanation:
    found = _nothing_given(recipe, step) or _taken_away(recipe, env, seen)
    cause, message, fix = found or _unrewarded(recipe, env, step, seen)
    return Explanation(cause, seen.steps[0]["step"], f"there is no learning signal, since {message}", fix)


def describe_shortfall(recipe: Recipe, step: int, metrics: Record) -> Iterator[str]:
    """A line for each environment in which dynamic sampling found nothing to train on."""
    for env, own in metrics["envs"].items():
        if not own["signal"]["groups"]:
            finding = why_silent(recipe, env, step, Stretch([{"step": step, **own}]))
            yield f"In {env} {finding.message}. {finding.fix}"


def _nothing_given(recipe: Recipe, step: int) -> tuple[str, str, str] | None:
    given = recipe.algorithm_at(step).given
    if not given or given.use != "only":
        return None
    fix = f"Each one's reason is in episodes.jsonl. Give {recipe.algorithm_key(step)}.given another source."
    return "nothing_given", "the supervised stage had no right reply to learn", fix


def _taken_away(recipe: Recipe, env: str, seen: Stretch) -> tuple[str, str, str] | None:
    """The causes that keep replies from the learner, whatever they are worth."""
    size = recipe.rollout.group_size
    if (share := seen.per_group(lambda own: own["verifier_errors"]) / size) >= _MOST:
        fix = f"Mend envs.{env}.verifier. Each error's reason is in episodes.jsonl."
        return "verifier_errors", f"its verifier failed on {share:.0%} of the replies", fix
    if (share := seen.per_group(lambda own: own.get("screened", 0) + own.get("penalised", 0)) / size) >= _MOST:
        fix = f"Mend envs.{env}.verifier, or if the replies are honest, set monitor.on_alert=warn."
        return "monitored", f"the monitor took {share:.0%} of the replies for hacks", fix
    if (share := seen.per_group(lambda own: own["groups"].get("stale", 0))) >= _MOST:
        fix = f"Raise max_staleness from {recipe.max_staleness}, or lower envs.{env}.max_tokens."
        return "stale", f"{share:.0%} of its groups were ready too late to be trained on", fix
    return None


def _unrewarded(recipe: Recipe, env: str, step: int, seen: Stretch) -> tuple[str, str, str]:
    algorithm, sampling = recipe.algorithm_at(step), recipe.at(step)[1].sampling_of(env)
    cut_off, accuracy = seen.mean("truncated") or 0.0, seen.mean("accuracy")
    was_cut = f"{cut_off:.0%} of the replies were cut off at {sampling.max_tokens} tokens"
    longer = f"Raise the limit, as with {recipe.limit_key(env, step)}={2 * sampling.max_tokens}."
    if cut_off >= _MOST and (algorithm.mask_truncated or not recipe.rollout.grade_truncated):
        return "cut_off", was_cut, longer
    if seen.per_group(lambda own: own["signal"]["filtered"]):
        key = "dynamic_sampling=false" if algorithm.max_skew is None else "max_skew=null"
        return "filtered", "every group whose rewards differed was filtered out", f"Set algorithm.{key}."
    if accuracy == 1:
        return "all_right", "all replies were right", _harder(recipe, env)
    # Replies that are graded though cut off may or may not have failed for that.
    too, also = (f", and {was_cut}", f" {longer}") if cut_off >= _MOST else ("", "")
    if accuracy == 0 and (extracted := seen.mean("extracted") or 0.0) <= (1 - _NEARLY_ALL) * (1 - cut_off):
        return "no_answer", f"no answer was found in {1 - extracted:.0%} of the replies{too}", _form(recipe, env) + also
    if accuracy == 0:
        return "all_wrong", f"all replies were wrong{too}", _easier(recipe, env) + also
    warmer = f"envs.{env}.temperature={max(1.0, round(1.2 * sampling.temperature, 2)):g}"
    wider = f"envs.{env}.top_p=1" if sampling.top_p < 1 else warmer
    fix = f"Vary the replies, as with {wider}, or if they differ, have envs.{env}.verifier tell them apart."
    return "equal_rewards", f"all replies to a task got the same reward{too}", fix + also


def _form(recipe: Recipe, env: str) -> str:
    verifier = recipe.envs[env].verifier or {}
    ask = f"Ask for the answer's form in envs.{env}.instruction, or show it in envs.{env}.examples"
    if (template := recipe.template_of(env)) == "r1":
        return f"The template {template} takes only answers in its tags. Set envs.{env}.template=chat. {ask}."
    if verifier.get("name") == "math" and verifier.get("format") != "last_number":
        return f"{ask}, or read freer replies with envs.{env}.verifier.format=last_number."
    return f"{ask}."


def _level(recipe: Recipe, env: str) -> int | None:
    level = (recipe.envs[env].tasks or {}).get("difficulty")
    return level if isinstance(level, int) else None


def _easier(recipe: Recipe, env: str) -> str:
    level = _level(recipe, env) or 1
    tasks = f"Set envs.{env}.tasks.difficulty={level - 1}" if level > 1 else f"Give envs.{env}.tasks easier tasks"
    more = f"try more replies to each, as with rollout.group_size={2 * recipe.rollout.group_size}"
    return f"{tasks}, or {more}. With worked solutions, begin with a supervised stage, as the recipe hard-start does."


def _harder(recipe: Recipe, env: str) -> str:
    tasks = f"Give envs.{env}.tasks harder tasks"
    if level := recipe.envs[env].max_difficulty or _level(recipe, env):
        key = "max_difficulty" if recipe.envs[env].max_difficulty else "tasks.difficulty"
        tasks = f"Raise envs.{env}.{key} from {level} if there is a harder level"
    others = sum(map(bool, recipe.weights.values())) > 1
    return f"{tasks}, or stop training on it with {_weight_key(recipe, env)}=0." if others else f"{tasks}."


def _weight_key(recipe: Recipe, env: str) -> str:
    staged = (number for number, stage in enumerate(recipe.stages) if env in (stage.envs or ()))
    return next((f"stages.{number}.envs.{env}" for number in staged), f"envs.{env}.weight")


def drowned(recipe: Recipe, env: str, since: int, sizes: Mapping[str, float]) -> Explanation:
    loudest = max(sizes, key=lambda name: sizes[name])
    message = (
        f"it is drowned by {loudest}, whose advantages are {sizes[loudest] / sizes[env]:,.0f} times as large "
        f"({sizes[loudest]:.3g} against {sizes[env]:.3g})"
    )
    fix = "Put the rewards on one scale with mixture.reward_scale=all."
    if recipe.mixture.reward_scale == "all":
        is_standardised = all(each.advantage == "standardised" for each in recipe.algorithms)
        key = f"larger differences from envs.{env}.verifier" if is_standardised else "algorithm.advantage=standardised"
        fix = f"Give every group's advantages one size with {key}."
    return Explanation("drowned", since, message, fix)


def not_drawn(recipe: Recipe, env: str) -> Explanation:
    fix = f"Raise {_weight_key(recipe, env)}, rollout.groups or steps."
    return Explanation("not_drawn", 1, "its share is so small that none of its tasks was drawn", fix)
