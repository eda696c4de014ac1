"""The table of held-out scores before and after a run."""

from statistics import fmean

from rich import box
from rich.table import Table

from verihub.cli.console import figure, out, plain, print_remarks, print_table, with_interval
from verihub.core.types import Record
from verihub.scoring.remarks import labels, left_out_remark, run_remarks

_FULL_WIDTH, _PAIRS_SHOWN = 110, 6
_SCORES = {"before": ".2f", "after": ".2f", "change": "+.2f"}


def print_summary(summary: Record) -> None:
    if summary["details"]:
        out.print(f"\nHeld-out scores after {summary['steps']} steps, with 95% intervals", style="bold")
        print_table(_table(summary))
    for env, details in summary["details"].items():
        for name in ("length_controlled", "length_adjusted"):
            if rate := details["after"].get(name):
                out.print(f"{env} has a {name.replace('_', '-')} win rate of {with_interval(rate)}.")
        print_remarks(env, run_remarks(details))
    for env, count in summary.get("left_out", {}).items():
        print_remarks(env, [left_out_remark(count)] if count else [])
    if gradients := summary.get("gradients"):
        out.print(plain(_cosines(gradients)), soft_wrap=True)


def _cosines(gradients: Record) -> str:
    rows = gradients["cosines"].items()
    pairs = [(cosine, one, other) for one, row in rows for other, cosine in row.items() if one < other]
    largest = sorted(pairs, key=lambda pair: -abs(pair[0]))[:_PAIRS_SHOWN]
    shown = ", ".join(f"{one} and {other} {cosine:+.3f}" for cosine, one, other in largest)
    rest = f", and {len(pairs) - len(largest)} more in summary.json" if len(pairs) > len(largest) else ""
    steps = max(count for row in gradients["steps"].values() for count in row.values())
    return f"Mean cosine between gradients, over {f'up to {steps} steps' if steps > 1 else '1 step'}: {shown}{rest}."


def _table(summary: Record) -> Table:
    narrow = out.is_terminal and out.width < _FULL_WIDTH
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, show_footer=True, padding=(0, int(not narrow), 0, 0))
    every = summary["details"].values()
    for header, footer in [
        ("environment", "mean" + " (hacked)" * any(each.get("hacked") for each in every)),
        *([] if narrow else [("tasks", "")]),
        *((name, _mean([each[name] for each in every], form)) for name, form in _SCORES.items()),
        ("answer\nextracted", ""),
        ("score when\nextracted", ""),
    ]:
        table.add_column(header, footer, overflow="fold", no_wrap=header == "environment")

    def scores(details: Record) -> list[str]:
        notes = {"before": labels(details["before"]), "after": labels({**details, **details["after"]})}
        texts = {name: with_interval(details[name], form) for name, form in _SCORES.items()}
        gap = "\n" if narrow else " "
        return [
            text.replace(" [", f"{gap}[") + (f"{gap}({', '.join(notes[name])})" if notes.get(name) else "")
            for name, text in texts.items()
        ]

    for env, details in summary["details"].items():
        old, new = details["before"], details["after"]
        shares = [f"{figure(old[name])} → {figure(new[name])}" for name in ("extracted", "score_when_extracted")]
        if narrow:
            table.add_row(f"{env}\n{new['tasks']} tasks", *scores(details), *(each.replace(" ", "") for each in shares))
        else:
            table.add_row(env, str(new["tasks"]), *scores(details), *shares)
        if reference := details.get("reference"):
            table.add_row("  by its reference", *[""] * (not narrow), *scores(reference))
    return table


def _mean(results: list[Record], form: str) -> str:
    if any(each["score"] is None for each in results):
        return "-"
    low, high = map(fmean, zip(*(each.get("range") or [each["score"]] * 2 for each in results), strict=True))
    return with_interval({"score": low, "interval": None, "range": low < high and (low, high)}, form)
