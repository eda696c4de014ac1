"""What a page shows of evaluations."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from verihub.core.errors import InputError
from verihub.core.intervals import SHARE, Interval
from verihub.core.runfolder import read_record
from verihub.core.types import Record
from verihub.evaluation.folder import EvalFolder, summarised_groups
from verihub.evaluation.statistics import summarise
from verihub.report.differences import Scored, by_content, differing_settings, paired_differences, task_name
from verihub.report.sheets import NOTHING, Sheet, SheetCell, estimate, number
from verihub.scoring.held_out import summarise_records, unscored
from verihub.scoring.remarks import labels
from verihub.trainer.metrics.comparison import has_gaps

_WITHOUT_TEXTS = {"prompt": "", "answer": None, "reply": "", "messages": (), "context": (), "earlier_turns": ()}


def restate(evaluations: Sequence[Record]) -> None:
    """Work a summary out again from its replies where it has left errors out, or has a higher floor than another.

    Under one verifier, one model's ungraded replies must not outrank another's graded ones.
    """
    finished = [(each, read_record(EvalFolder(each["path"]).manifest)["envs"]) for each in evaluations if each["envs"]]
    for each, described in finished:
        if any("ends" not in own and has_gaps(own) for own in each["envs"].values()):
            _again(each, described, {})
    worst: dict[tuple[str, str], float] = {}
    for each, described in finished:
        for env, own in each["envs"].items():
            key = env, described[env]["verifier"]
            worst[key] = min(worst.get(key, 0.0), _worst(own))
    for each, described in finished:
        floors = {env: worst[env, described[env]["verifier"]] for env in each["envs"]}
        if any(floors[env] < _worst(own) and has_gaps(own) for env, own in each["envs"].items()):
            _again(each, described, floors)


def _worst(results: Record) -> float:
    return float(results.get("ends", [0.0])[0])


def _again(summary: Record, described: Record, floors: dict[str, float]) -> None:
    old = summary["envs"]
    envs = {
        env: {
            **described[env],
            "passed_over": own.get("passed_over", 0),
            "worst": floors.get(env, 0.0),
            "unscored": own.get("unscored") and not floors.get(env),
            "marks": {name: own[name] for name in ("hacked", "trained_on", "reference") if name in own},
        }
        for env, own in old.items()
    }
    with suppress(InputError):  # A log that is damaged, or gone, knows less than the summary does.
        fresh = summarise(summarised_groups(EvalFolder(summary["path"])), envs, summary["samples"])
        if all(fresh["envs"][env]["tasks"] >= own["tasks"] for env, own in old.items()):
            summary |= fresh


def score_sheet(evaluation: Record) -> Sheet:
    envs, domains = evaluation["envs"], evaluation["domains"]
    names = list(dict.fromkeys(name for own in envs.values() for name in own["metrics"]))
    totals = {f"all of {name}": own for name, own in domains.items()} if len(envs) > len(domains) else {}
    rows: list[list[SheetCell | str]] = []
    for name, own in (envs | totals).items():
        scores = [
            estimate(own["metrics"][metric], labels=[] if at else labels(own)) if metric in own["metrics"] else NOTHING
            for at, metric in enumerate(names)
        ]
        shares = (number(own.get(share), ".2f") for share in ("extracted", "truncated"))
        rows.append([name, number(own["tasks"]), *scores, *shares, number(own.get("verifier_errors"))])
        if own.get("reference"):
            rows.append(
                [f"{name}, by its reference", NOTHING, estimate(own["reference"]), *[NOTHING] * (len(names) + 2)]
            )
    header = ["Environment", "Tasks", *(name.replace("_", " ") for name in names), "Extracted", "Cut off", "Errors"]
    return Sheet("scores", f"Scores of {evaluation['name']}", header, rows)


def compared(evaluations: Sequence[Record]) -> list[Sheet]:
    """The tables that compare each evaluation with the first."""
    manifests = [read_record(EvalFolder(each["path"]).manifest) for each in evaluations]
    settings = {
        each["name"]: {
            **manifest["settings"],
            "model_revision": manifest.get("model_revision"),
            "envs": {env: own.get("entry") for env, own in manifest["envs"].items()},
        }
        for each, manifest in zip(evaluations, manifests, strict=True)
    }
    first, *others = (dict(_scored(*pair)) for pair in zip(evaluations, manifests, strict=True))
    pairs = [(env, own, other[env]) for env, own in first.items() for other in others if env in other]
    return [differing_settings("evaluation", settings), paired_differences("evaluation", evaluations[0]["name"], pairs)]


def _scored(evaluation: Record, manifest: Record) -> Iterator[tuple[str, Scored]]:
    """Each environment's scores by task. They come from the log, since a summary has none."""
    groups: dict[str, list[list[Record]]] = {env: [] for env in evaluation["envs"]}
    names: dict[str, dict[str, str]] = {env: {} for env in groups}
    with suppress(InputError):  # A damaged log has fewer tasks to share, and the table counts them.
        for group in summarised_groups(EvalFolder(evaluation["path"])):
            if (env := group[0]["env"]) in groups:
                names[env][str(group[0]["index"])] = task_name(group[0])
                groups[env].append([episode | _WITHOUT_TEXTS for episode in group])
    for env, own in evaluation["envs"].items():
        if groups[env]:
            results = by_content(summarise_records(groups[env], 0, Interval(*own.get("ends", SHARE))), names[env])
            results = unscored(results) if own.get("unscored") else results
            yield env, Scored(evaluation["name"], results, manifest["envs"][env]["verifier"], bool(own.get("hacked")))
