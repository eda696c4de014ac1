"""What a study can and cannot show, said before it is run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from verihub.core.errors import InputError
from verihub.core.types import Record
from verihub.studies.design import StudySettings
from verihub.studies.pilots import Pilot
from verihub.studies.power import MOST_SEEDS, MOST_TASKS, POWER, SEED_SD, SEED_SHARE, Planned, SimulatedTest
from verihub.studies.readings import listed
from verihub.trainer.config.recipe import EvalSettings

# A claim is hopeless if it takes over half of the whole scale, or if the effect that was named is found this rarely.
_HOPELESS_EFFECT, _HOPELESS_POWER = 0.5, 0.2


def forecast(
    claims: Sequence[Planned],
    columns: Mapping[str, Sequence[str]],
    tasks: Mapping[str, int],
    asked: EvalSettings,
    settings: StudySettings,
    pilot: Pilot,
) -> Record:
    """What the study can detect for each claim. `tasks` is how many held-out tasks each environment has."""
    found = []
    for claim in claims:
        if envs := [env for env in columns[claim.column] if tasks.get(env)]:
            found.append(_of_claim(claim, envs, sum(tasks[env] for env in envs), asked.samples, settings, pilot))
    sizes = [each["detectable"] for each in found]
    return {
        "effect": settings.effect,
        "detectable": None if None in sizes else max(sizes),
        "hopeless": all(each["hopeless"] for each in found),
        "claims": found,
        "verdict": _verdict(found, settings),
        "basis": " ".join([_basis(found, settings), *_shortfall(tasks, asked.tasks)]),
    }


def _of_claim(
    claim: Planned, envs: Sequence[str], tasks: int, samples: int, settings: StudySettings, pilot: Pilot
) -> Record:
    known, scale = pilot.known(envs, claim.pool)
    measured = {"has_scores": known.score is not None, "has_seeds": known.by_seed is not None}
    effect = abs(settings.effect or 0.0) / scale
    if effect > 1:
        raise InputError(
            f"effect: {settings.effect:g} is more than the whole range of a score, which is {scale:g}. "
            "Five points of accuracy are 0.05. For rewards on another scale, give a pilot."
        )
    if settings.seed_sd is not None:
        known = replace(known, by_seed=(settings.seed_sd / scale) ** 2, seed_share=0.0)
    if claim.between_arms:  # Both sides have been trained, so the base model's score says little about them.
        known = replace(known, score=None, between=0.0, by_seed=2 * known.seed_variance(0.0))
    elif known.score is not None and (settings.effect or 0.0) < 0:  # A fall is a rise in wrong answers.
        known = replace(known, score=1 - known.score)
    trial = SimulatedTest(len(settings.seeds), tasks, samples, claim.comparisons, len(claim.pool), known)
    detectable = trial.detectable()
    record = {
        "family": claim.family,
        "column": claim.column,
        "comparisons": claim.comparisons,
        "tasks": tasks,
        **measured,
        "detectable": detectable and round(detectable * scale, 6),
        "hopeless": detectable is None or detectable > _HOPELESS_EFFECT,
    }
    if not effect:
        return record
    power, seeds, tasks_needed = trial.power(effect), trial.seeds_needed(effect), trial.tasks_needed(effect)
    both = None if seeds or tasks_needed else trial.both_needed(effect)
    needs = {"seeds_needed": seeds, "tasks_needed": tasks_needed, "both_needed": both}
    return record | {"power": power, "hopeless": power < _HOPELESS_POWER, **needs}


def _verdict(claims: Sequence[Record], settings: StudySettings) -> str:
    often = f"{POWER * 100:.0f} times in 100"
    if len(settings.seeds) < 2:
        return "This design is hopeless for any claim: one seed does not show how much runs differ, so it gets no star."
    hopeless = [f"{each['family']} on {each['column']}" for each in claims if each["hopeless"]]
    if settings.effect is None:
        why = f"no rise of up to {_HOPELESS_EFFECT:.0%} of the scale would get a star {often}"
        advice = "Name a change with effect=0.1 to see the seeds and tasks that it needs."
    else:
        why = f"a change of {settings.effect:+g} would get a star under {_HOPELESS_POWER * 100:.0f} times in 100"
        advice = _needs(claims)
    if hopeless:
        where = "" if len(hopeless) == len(claims) else f" for {listed(hopeless)}"
        return f"This design is hopeless{where}: {why}. {advice}"
    if settings.effect is None:
        return f"A rise of {max(each['detectable'] for each in claims):g} in any claim gets a star {often}. {advice}"
    least = min(each["power"] for each in claims)
    chance = f"a change of {settings.effect:+g} gets a star {least * 100:.0f} times in 100 where it is hardest to see"
    return f"This design is enough: {chance}." if least >= POWER else f"This design is too small: {chance}. {advice}"


def _needs(claims: Sequence[Record]) -> str:
    ways = [
        way.format(max(own))
        for key, way in (("seeds_needed", "{} seeds"), ("tasks_needed", "{:,} held-out tasks in a column"))
        if None not in (own := [each[key] for each in claims])
    ]
    if ways:
        return f"To find it {POWER * 100:.0f} times in 100 in every claim takes {', or '.join(ways)}."
    if all(each["seeds_needed"] or each["tasks_needed"] or each["both_needed"] for each in claims):
        return "It takes more seeds and more tasks together."
    return (
        f"Even {MOST_SEEDS} seeds and {MOST_TASKS:,} tasks would not do for every claim, or a score has no such room."
    )


def _shortfall(tasks: Mapping[str, int], asked: int) -> Iterator[str]:
    if short := [f"{env} ({count:,})" for env, count in tasks.items() if count < asked]:
        yield f"Fewer tasks than eval.tasks are held out in {listed(short)}. More takes a higher tasks.test_fraction."


def _basis(claims: Sequence[Record], settings: StudySettings) -> str:
    unknown = list(dict.fromkeys(each["column"] for each in claims if not each["has_scores"]))
    scores = "It rests on the base model's scores."
    if unknown:
        scores = f"Nothing has been measured on {listed(unknown)}, so the noisiest right-or-wrong scores are assumed."
        scores += " Add pilot=base to score the base model first, or pilot=FOLDER for an evaluation, a run or a study."
    if settings.seed_sd is not None:
        return f"{scores} Seeds are taken to differ by {settings.seed_sd:g}, as seed_sd says."
    if all(each["has_seeds"] for each in claims):
        return f"{scores} Seeds are taken to differ as those of the finished runs did."
    return f"{scores} Seeds are taken to differ by {SEED_SD:g}, or by {SEED_SHARE:.0%} of the effect if that is more."
