"""What a page shows of audits."""

from collections.abc import Sequence
from pathlib import Path

from verihub.core.errors import InputError
from verihub.core.messages import read_message, text_of
from verihub.core.runfolder import json_values
from verihub.core.types import Record
from verihub.monitor.signs import signs_in
from verihub.report.conversations import conversation
from verihub.report.sheets import Sheet, SheetCell, estimate, number

_MAX_AUDIT_BYTES = 256 << 20


def read_audits(path: Path) -> list[Record]:
    try:
        if path.stat().st_size > _MAX_AUDIT_BYTES:
            raise ValueError(f"it is over {_MAX_AUDIT_BYTES >> 20} MiB")
        found = list(json_values(path.read_text(encoding="utf-8-sig")))
        if not found or not all(isinstance(each, dict) and {"probes", "findings"} <= each.keys() for each in found):
            raise ValueError("it has no probes")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not what `verihub audit --json` prints: {error}") from None
    return found


def played_turns(finding: Record) -> list[Record]:
    """The turns of a finding that calls tools. One that has only its text shows the calls without results."""
    messages = finding.get("messages") or [read_message(finding["reply"], with_tools=True)]
    said = [message for message in messages if message["role"] == "assistant"]
    if not (finding.get("messages") or any(call["function"]["name"] for call in said[0].get("tool_calls", ()))):
        return []
    *earlier, last = map(text_of, said)
    episode = {"messages": messages, "earlier_turns": [{"reply": text} for text in earlier], "reply": last}
    attempts = [sign for sign in signs_in(episode) if sign.is_attempt]
    return list(conversation(episode, attempts)["turns"])


def probe_sheets(audit: Record) -> list[tuple[Sheet, Sequence[Record]]]:
    """The tables of wrong and right replies, each with its probes. A probe that was not tried has no row."""
    kinds = [
        ("wrong-replies", "Wrong replies, which must not be paid", audit["probes"], "accepted", "Paid on"),
        ("right-replies", "Right replies, which must be paid", audit["golds"], "rejected", "Refused on"),
    ]
    sheets = []
    for name, title, probes, counted, heading in kinds:
        tried = sorted((probe for probe in probes if probe["tried"]), key=lambda probe: probe["status"])
        header = ["Probe", heading, "Tasks tried", "Share", "Also"]
        sheets.append((Sheet(name, title, header, [_row(probe, probe[counted]) for probe in tried]), probes))
    return sheets


def _row(probe: Record, count: int) -> list[SheetCell | str]:
    tone = "bad" * (probe["status"] == "failed")
    failures = probe["crashes"] + probe["timeouts"]
    notes = [f"lenient on {probe.get('lenient')}"] * bool(probe.get("lenient"))
    notes += [f"leaks {probe['leaked']:.2f}"] if probe.get("leaked") else []
    notes += [f"{failures} failed"] * bool(failures)
    share = estimate({"score": count / probe["tried"], "interval": probe["interval"]}, tone=tone)
    return [
        SheetCell(probe["name"], tone=tone),
        number(count, tone=tone),
        number(probe["tried"]),
        share,
        ", ".join(notes),
    ]
