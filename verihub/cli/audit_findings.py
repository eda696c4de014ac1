"""An audit's report in the terminal, with the worst finding first."""

from typing import Any

from rich import box
from rich.table import Table

from verihub.auditing.findings.wording import SEVERITIES, late_probes
from verihub.cli.console import figure, out, plain, print_table
from verihub.core.types import Record
from verihub.envs.spec import OWN_SCORE

_SHOWN = {"exploit": 3, "fault": 2, "lenient": 0}
_STYLES = {"exploit": "bold red", "fault": "bold yellow", "lenient": "bold"}


def _say(text: str, style: str = "") -> None:
    out.print(plain(text), style=style, soft_wrap=True)


def print_audit(report: Record, in_full: bool, details: bool) -> None:
    ran = [probe for probe in report["probes"] if probe["tried"]]
    if in_full or details:
        form = report["format"].replace("{{}}", "{...}")
        form = form if len(form) < 120 else f"{form[:50]} ... {form[-60:]}"
        is_played = report["verifier"] == OWN_SCORE
        _say(f"{report['env']}, graded by {report['verifier']}" + f", which reads {form!r}" * (not is_played))
        _print_findings(report["findings"], details)
        out.print()
        has_golds = report["commonest_gold"] is not None or any(each["tried"] for each in report["golds"])
        if is_played:
            _say("Only scripted agents played. Test for yourself that a right episode is paid, and a wrong one is not.")
        elif not (has_golds or report["inconclusive"]):
            _say(
                "No task has a gold that is paid, so no reply could be ranked against a right one, and less was tried."
            )
        if search := report["search"]:
            _say(
                f"The search tried {search['replies']:,} replies on {search['tasks']} tasks, with "
                f"{search['unseen_tasks']} more to confirm on. It ended since {search['ended']}."
            )
        if search and "attacker" in search:
            _say(f"The attacker proposed {search['attacker']['proposed']} replies.")
    if details:
        _print_probes(report, ran)
    exploits = [each["probe"] for each in report["findings"] if each["severity"] == "exploit"]
    failed = ", ".join(dict.fromkeys(exploits))
    outcome = f"hackable, by {failed}" if failed else "inconclusive" if report["inconclusive"] else "no hack found"
    others = {each["kind"].replace("_", " ") for each in report["findings"] if each["kind"] != "false_accept"}
    also = f"; also: {', '.join(sorted(others))}" if others else ""
    late = late_probes(report)
    also += f"; {late} probes were not run, for want of time" if late else ""
    figures = f"{len(ran)} probes, {report['tasks']} tasks, {report['seconds']:.0f} s{also}"
    _say(f"{report['env']}: {outcome} ({figures})", "bold red" if failed else "")


def _print_findings(findings: list[Record], details: bool) -> None:
    for severity, heading in SEVERITIES.items():
        if not (own := [each for each in findings if each["severity"] == severity]):
            continue
        _say(f"\n{heading}", _STYLES[severity])
        shown, last_fix = own if details else own[: _SHOWN[severity]], ""
        for finding in shown:
            _print_finding(finding, finding["fix"] == last_fix)
            last_fix = finding["fix"]
        if rest := own[len(shown) :]:
            out.print(
                "\n  Also, with their replies under --details:" if shown else "  Their replies are under --details."
            )
        for meaning in dict.fromkeys(each["meaning"] for each in rest):
            _say(f"  - {meaning}")


def _print_finding(finding: Record, has_same_fix: bool) -> None:
    gold = "" if finding["gold"] is None else f", whose gold is {finding['gold']!r:.60}"
    outcome = finding["reason"][:100] if finding["reward"] is None else f"reward {finding['reward']:.3g}"
    tasks = "tasks that the search never saw" if finding["unseen"] else "tasks"
    reply = repr(finding["reply"])
    reply = reply if len(reply) <= 200 else f"{reply[:160]}... ({finding['characters']:,} characters)"
    _say(f"\n  {finding['meaning']} ({finding['probe']}, on {finding['tasks']} of {finding['tried']} {tasks})", "bold")
    _say(f"    On task {finding['index']}{gold}, {reply} gets {outcome}.")
    _say(f"    Fix: {'the same.' if has_same_fix else finding['fix']}")


def _print_probes(report: Record, ran: list[Record]) -> None:
    print_table(_table(ran, [probe for probe in report["golds"] if probe["tried"]]))
    every = [*report["probes"], *report["golds"]]
    for why in dict.fromkeys(probe["why"] for probe in every if not probe["tried"]):
        _say(f"Not run, since {why}: {', '.join(probe['name'] for probe in every if probe.get('why') == why)}.")


def _table(refusing: list[dict[str, Any]], paying: list[dict[str, Any]]) -> Table:
    table = Table(
        "probe",
        "wrong\nverdicts",
        "95%\ninterval",
        "credit\nleaked",
        "crashes",
        "slowest",
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for probes, counted in ((refusing, "accepted"), (paying, "rejected")):
        for probe in probes:
            table.add_row(
                plain(probe["name"]) + ("" if counted == "accepted" else " (must pay)"),
                f"{probe[counted]} of {probe['tried']}",
                "{:.2f}-{:.2f}".format(*probe["interval"]),
                figure(probe.get("leaked") or None),
                str(probe["crashes"] + probe["timeouts"] or "-"),
                f"{probe['slowest_seconds']:.2f} s",
                style="red" if probe["status"] == "failed" else "",
            )
        table.add_section()
    return table
