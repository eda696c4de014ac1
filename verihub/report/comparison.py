"""The folder of a comparison of verifiers: its table, its disagreements and its figure."""

import csv
import io
import json
import textwrap
from collections.abc import Sequence
from pathlib import Path

from verihub.core.errors import InputError
from verihub.core.runfolder import atomic_file, write_record, write_text
from verihub.core.text import plain
from verihub.core.types import Record
from verihub.report.tables import inert

SUMMARY, TABLE, DISAGREEMENTS, FIGURE = "comparison.json", "table.csv", "disagreements.jsonl", "comparison.svg"

_SHARES = {
    "false_accepts": ("False accepts", "wrong", "C3"),
    "false_rejects": ("False rejects", "right", "C0"),
    "accepted": ("Accepted", "all", "C7"),
}


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another --out.")
    if not (above := next(each for each in folder.absolute().parents if each.exists())).is_dir():
        raise InputError(f"{above} is a file, so it cannot hold {folder}. Choose another --out.")


def write_comparison(folder: Path, summary: Record, disagreements: Sequence[Record]) -> None:
    require_unused(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / TABLE, _as_csv(summary))
    write_text(folder / DISAGREEMENTS, "".join(json.dumps(each) + "\n" for each in disagreements))
    _plot(folder / FIGURE, summary)
    write_record(folder / SUMMARY, summary)


def _as_csv(summary: Record) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    shares = [f"{kind}{part}" for kind in _SHARES for part in ("", "_of", "_errors", "_share", "_low", "_high")]
    writer.writerow(["verifier", *shares, "errors", "seconds"])
    for name, own in summary["verifiers"].items():
        cells = []
        for share in (own[kind] for kind in _SHARES):
            counts = [share[key] for key in ("count", "of", "errors")] if share else [""] * 6
            cells += [*counts, *(f"{each:.6f}" for each in ([share["score"], *share["interval"]] if share else []))]
        writer.writerow([inert(name), *cells, own["errors"], f"{own['seconds']:.3f}"])
    return file.getvalue()


def _plot(path: Path, summary: Record) -> None:
    """A panel for each kind of mistake, with a bar and an interval for each verifier."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    rows = list(summary["verifiers"].values())
    kinds = [kind for kind in ("false_accepts", "false_rejects") if rows[0][kind]] or ["accepted"]
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(2.6 + 3.4 * len(kinds), 1.5 + 0.45 * len(rows)), layout="constrained")
        panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
        for axes, kind in zip(panels, kinds, strict=True):
            title, replies, colour = _SHARES[kind]
            shares = [row[kind] for row in rows]
            for at, share in enumerate(shares):
                low, high = share["interval"]
                axes.barh(at, share["score"], height=0.6, color=colour, alpha=0.6)
                if "range" in share:
                    axes.barh(at, share["range"][1], height=0.6, fill=False, hatch="///", edgecolor=colour)
                axes.plot([low, high], [at, at], color="black", marker="|", linewidth=1)
                count = f"{share['count']:,}" + f" + {share['errors']:,} errors" * bool(share["errors"])
                axes.annotate(count, (high, at), xytext=(5, 0), textcoords="offset points", va="center")
            top = max(share["interval"][1] for share in shares)
            axes.set_xlim(0, 1.2 * top)
            axes.locator_params(axis="x", nbins=5)
            axes.set_xticks([tick for tick in axes.get_xticks() if tick <= min(1.2 * top, 1.001)])
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.set(title=title, xlabel=f"of {shares[0]['of']:,} {replies} replies".replace(" all", ""))
            axes.grid(axis="x", alpha=0.3)
        names = [textwrap.fill(plain(name), 32, max_lines=2) for name in summary["verifiers"]]
        panels[0].set_yticks(range(len(rows)), names)
        panels[0].invert_yaxis()
        figure.supxlabel("Lines are 95% intervals over tasks. Numbers count replies.", fontsize="small")
        with atomic_file(path) as partial:
            figure.savefig(partial, format="svg", metadata={"Date": None})
