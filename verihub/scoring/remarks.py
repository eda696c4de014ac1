"""The warnings that go beside a score. Tables and reports give them in the same words."""

from collections.abc import Iterator, Mapping
from typing import Any

from verihub.core.intervals import SHARE
from verihub.scoring.gaps import describe_missing


def labels(results: Mapping[str, Any]) -> list[str]:
    """Returns the short warnings, such as "hacked", for the table row of an environment or a domain."""
    count, lowered = results.get("ungraded"), results.get("ends", SHARE)[0] < 0
    found = {
        "hacked": results.get("hacked"),
        f"trained on {results.get('trained_on')} of {results.get('tasks')}": results.get("trained_on"),
        f"{results.get('missing_replies')} missing": results.get("missing_replies"),
        f"{results.get('unusable')} unusable": results.get("unusable"),
        f"{count} ungraded": count and (lowered or results.get("unscored")),
    }
    return [label for label, holds in found.items() if holds]


def remarks(results: Mapping[str, Any]) -> Iterator[str]:
    """Yields a sentence that explains each of an environment's labels."""
    worst, best = results.get("ends", SHARE)
    if found := results.get("hacked"):
        yield f"its reward was found hacked, so its score cannot be trusted: {'; '.join(found)}."
    if count := results.get("trained_on"):
        yield f"the model was trained on {count} of these {results['tasks']} tasks, so its score is not held out."
    if results.get("missing_replies"):
        yield f"{describe_missing(results)}. The range allows each any reward from {worst:g} to {best:g}."
    if count := results.get("unusable"):
        share = count / (count + results["usable"])
        yield (
            f"{count} of its {count + results['usable']} rows cannot be graded, and were not asked. With them, the "
            f"score could be up to {share * (best - worst):.2g} higher or lower."
        )
    if (cot := results.get("cot")) and cot["errors"]:
        yield f"the reasoning of {cot['errors']} of {cot['right']} right replies got no votes, which gives a range."
    ungraded = f"{results.get('ungraded')} replies were cut off or could not be graded"
    if results.get("unscored"):
        yield f"{ungraded}, and nothing shows how low its verifier's rewards go. So it has no score."
    elif results.get("ungraded") and worst < 0:
        yield f"{ungraded}. Each counts as the worst reward, {worst:g}, and may be worse still."


def run_remarks(details: Mapping[str, Any]) -> Iterator[str]:
    """Yields the remarks on an environment's scores before and after training. What holds for both is said once."""
    yield from remarks({"hacked": details.get("hacked")})
    old, new = (list(remarks(details.get(when) or details["before"])) for when in ("before", "after"))
    yield from (each if each in new else f"before training, {each}" for each in old)
    yield from (f"after training, {each}" for each in new if each not in old)


def left_out_remark(count: int) -> str:
    return f"{count:,} tasks were left out of training, since they are held out."
