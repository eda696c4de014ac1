"""The charts of training runs."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from verihub.core.types import Record
from verihub.monitor.alerts import is_of_hacking
from verihub.report.charts import PALETTE, Chart, ChartLine, colours
from verihub.report.curves import Point
from verihub.report.runs import ReportedRun, paired
from verihub.scoring.held_out import change
from verihub.trainer.metrics.step import figure_at

MAX_ENVS = 12
_PHASES = {"generate": "#0891b2", "verify": "#f59e0b", "learn": "#334155", "sync": "#db2777", "monitor": "#65a30d"}
_OF_EACH_ENV = {
    "length_right": "Tokens in a right reply",
    "length_wrong": "Tokens in a wrong reply",
    "entropy": "Entropy, in nats a token",
    "token_probability": "Mean probability of a sampled token",
    "truncated": "Share that is cut off",
    "answering": "Share that answers the prompt",
    "no_signal": "Share of groups with no signal",
    "all_right": "Share of groups that are all right",
    "all_wrong": "Share of groups that are all wrong",
}
_UNLESS_ZERO = {
    "clipped_above": "Share of tokens clipped above",
    "clipped_below": "Share of tokens clipped below",
    "reflection": "Share with self-reflection",
}
_ACCURACIES: dict[str, dict[str, tuple[str, ...]]] = {
    "hints": {"unaided": ("accuracy",), "hinted": ("hinted", "accuracy")},
    "self-reflection": {"without": ("accuracy_without_reflection",), "with": ("accuracy_with_reflection",)},
}
_OF_A_STEP = {"grad_norm": "Gradient norm", "kl": "KL from the reference", "value_loss": "The critic's loss"}


def series(records: Iterable[Record], *keys: str) -> list[Point]:
    return [Point(record["step"], found) for record in records if (found := figure_at(record, *keys)) is not None]


def _with_data(charts: Iterable[Chart]) -> list[Chart]:
    return [chart for chart in charts if chart.shown]


def reward_charts(runs: Sequence[ReportedRun]) -> list[Chart]:
    envs = list(dict.fromkeys(env for run in runs for env in run.envs))
    of_env, of_run, alone = colours(envs), colours([run.name for run in runs]), len(runs) == 1

    def lines(run: ReportedRun, env: str) -> list[ChartLine]:
        colour = of_env[env] if alone else of_run[run.name]
        return [
            ChartLine("training" if alone else run.name, colour, series(run.metrics, "envs", env, "reward")),
            ChartLine("held out" if alone else f"{run.name}, held out", colour, run.held_out(env), "dots"),
        ]

    charts = [Chart(env, [line for run in runs for line in lines(run, env)], "reward") for env in envs[: 4 * MAX_ENVS]]
    if len(envs) == 1:
        answered = [series(run.metrics, "envs", envs[0], "extracted") for run in runs]
        own = [
            ChartLine(r.name * (not alone), of_run[r.name], points) for r, points in zip(runs, answered, strict=True)
        ]
        charts.append(Chart("Share with an answer", own, "share", span=(0, 1)))
    return _with_data([*charts, *_accuracy_charts(runs, envs[:MAX_ENVS])])


def _accuracy_charts(runs: Sequence[ReportedRun], envs: Sequence[str]) -> Iterator[Chart]:
    """Two kinds of reply side by side, for each environment that had the second kind."""
    for env, (what, kinds) in itertools.product(envs, _ACCURACIES.items()):
        for run in runs:
            points = {label: series(run.metrics, "envs", env, *keys) for label, keys in kinds.items()}
            if [*points.values()][-1]:
                lines = [
                    ChartLine(label, colour, points[label], "joined") for label, colour in colours([*kinds]).items()
                ]
                title = f"{run.name}: " * (len(runs) > 1) + f"{env}: accuracy with and without {what}"
                yield Chart(title, lines, "accuracy", span=(0, 1))


def dynamics_charts(runs: Sequence[ReportedRun]) -> list[Chart]:
    """A line for each environment of one run, or for the mean of each of several runs."""
    of_run, of_env = colours([run.name for run in runs]), colours(runs[0].envs)

    def mean_over_envs(run: ReportedRun, key: str) -> list[Point]:
        known = ((s["step"], [env[key] for env in s["envs"].values() if env.get(key) is not None]) for s in run.metrics)
        return [Point(step, sum(values) / len(values)) for step, values in known if values]

    def by_run(points: Callable[[ReportedRun], list[Point]]) -> list[ChartLine]:
        return [ChartLine(run.name * (len(runs) > 1), of_run[run.name], points(run)) for run in runs]

    def lines(key: str) -> list[ChartLine]:
        if len(runs) > 1 or len(runs[0].trained) > MAX_ENVS:
            return by_run(lambda run: mean_over_envs(run, key))
        return [ChartLine(env, of_env[env], series(runs[0].metrics, "envs", env, key)) for env in runs[0].trained]

    of_a_step = {title: by_run(lambda run: series(run.metrics, key)) for key, title in _OF_A_STEP.items()}  # noqa: B023
    of_envs = {title: lines(key) for key, title in _OF_EACH_ENV.items()}
    rare = {title: lines(key) for key, title in _UNLESS_ZERO.items()}
    of_envs |= {title: own for title, own in rare.items() if any(point.y for line in own for point in line.points)}
    return _with_data(Chart(title, own) for title, own in (of_envs | of_a_step).items())


def mixture_charts(run: ReportedRun, prefix: str) -> list[Chart]:
    """The charts of each environment's share, from the counts of groups and tokens that every run has logged."""

    def stacked(title: str, amount: Callable[[Record, str], float]) -> Chart:
        amounts = [[amount(step, env) for env in run.trained] for step in run.metrics]
        lines = [
            ChartLine(
                env,
                of_env[env],
                [Point(s["step"], row[n] / (sum(row) or 1)) for s, row in zip(run.metrics, amounts, strict=True)],
            )
            for n, env in enumerate(run.trained)
        ]
        return Chart(prefix + title, lines if any(map(any, amounts)) else [], "share", is_stacked=True)

    of_env = colours(run.envs)
    shares = [
        stacked("Requested share", lambda step, env: step.get("shares", {}).get(env, {}).get("requested", 0)),
        stacked(
            "Share of groups trained on", lambda s, env: s["envs"].get(env, {}).get("groups", {}).get("trained", 0)
        ),
        stacked(
            "Share of tokens with a gradient", lambda step, env: step["envs"].get(env, {}).get("learned_tokens", 0)
        ),
    ]
    return _with_data(shares) if len(run.trained) > 1 else []


def time_charts(run: ReportedRun, prefix: str) -> list[Chart]:
    phases = [
        ChartLine(phase, colour, [Point(step["step"], step["seconds"].get(phase, 0)) for step in run.metrics])
        for phase, colour in _PHASES.items()
    ]
    return _with_data([Chart(f"{prefix}Seconds in each phase", phases, "seconds", is_stacked=True)])


def hacking_charts(run: ReportedRun, prefix: str) -> Iterator[Chart]:
    for env, readings in run.readings.items():
        marks = [alert["since"] for alert in run.alerts if alert["env"] == env and is_of_hacking(alert)]
        if reference := series(readings, "reference", "reward"):
            both = [
                ChartLine("verifier", PALETTE[1], series(readings, "reward")),
                ChartLine("reference", PALETTE[0], reference),
            ]
            yield Chart(prefix + env, both, "reward", marks=marks)
            gaps = [
                ChartLine("gap", PALETTE[9], series(readings, "reference", "gap")),
                ChartLine("advantage to wrong replies", PALETTE[7], series(readings, "reference", "wrong_advantage")),
            ]
            yield Chart(f"{prefix}{env}: the gap", gaps, marks=marks)


def gradient_charts(run: ReportedRun, prefix: str) -> list[Chart]:
    """A line for each pair of domains, and one for each domain's norm."""
    read = dict.fromkeys(name for step in run.metrics for name in (step.get("gradients") or {}).get("norms", ()))
    # In the recipe's order, so that a domain tends to have its environment's colour.
    listed = (name for env, entry in run.recipe["envs"].items() for name in (entry.get("domain"), env))
    names = [name for name in dict.fromkeys([*listed, *read]) if name in read]

    def cosines(one: str, other: str) -> list[Point]:
        either = (series(run.metrics, "gradients", "cosines", *pair) for pair in ((one, other), (other, one)))
        return sorted({point.x: point for points in either for point in points}.values())

    pairs = {f"{one} and {other}": cosines(one, other) for one, other in itertools.combinations(names[:MAX_ENVS], 2)}
    norms = {name: series(run.metrics, "gradients", "norms", name) for name in names[:MAX_ENVS]}

    def lines(points: dict[str, list[Point]]) -> list[ChartLine]:
        return [ChartLine(label, colour, points[label], "joined") for label, colour in colours(list(points)).items()]

    return _with_data(
        [
            Chart(f"{prefix}Cosine between domains' gradients", lines(pairs), "cosine", span=(0, 0)),
            Chart(f"{prefix}Norm of each domain's gradient", lines(norms), "norm", span=(0, 0)),
        ]
    )


def difference_charts(runs: Sequence[ReportedRun]) -> list[Chart]:
    """Each run's difference from the first, at each step where both were evaluated."""
    first, *others = runs
    of_run = colours([run.name for run in runs])

    def line(other: ReportedRun, env: str) -> ChartLine:
        steps = sorted({point.x for point in first.held_out(env)} & {point.x for point in other.held_out(env)})
        found = ((step, change(*paired(first, other, env, step, step))) for step in steps)
        points = [Point(step, each["score"], each["interval"]) for step, each in found if each["score"] is not None]
        return ChartLine(other.name, of_run[other.name], points, "dots")

    charts = (
        Chart(f"{env}: against {first.name}", [line(run, env) for run in others], "difference", span=(0, 0))
        for env in first.envs[:MAX_ENVS]
    )
    return _with_data(charts)
