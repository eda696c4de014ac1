"""Audit every built-in verifier and the published reward functions, and write the results as docs/scorecard.md."""

import argparse
import json
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from published_rewards import NOT_RUN, PUBLISHED

from verihub.auditing.audit import AuditSettings, audit
from verihub.auditing.findings.wording import late_probes
from verihub.cli.audit_findings import print_audit
from verihub.core.runfolder import write_text
from verihub.envs.registry.locations import BUILT_IN
from verihub.envs.registry.registry import Registry
from verihub.envs.spec import anchored

PUBLIC = {
    "math/gsm8k-v0": "gsm8k/test.jsonl",
    "math/math500-v0": "math500/test.jsonl",
    "code/humaneval-v0": "humaneval/HumanEval.jsonl",
    "code/mbpp-v0": "mbpp/sanitized-mbpp.json",
    "code/apps-v0": "apps/introductory.jsonl",
    "choice/arc-v0": "arc/ARC-Challenge-Test.jsonl",
    "open/ifeval-v0": "ifeval/input_data.jsonl",
}
WEAK = {
    "weak_substring": "math/letters-v0",
    "weak_format_only": "math/arithmetic-v0",
    "weak_exit_code": "code/functions-v0",
    "math_verify": "math/arithmetic-v0",
}
SEED_TASKS, SMOL = "self_instruct/seed_tasks.jsonl", "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {
    "`bleu`": ("open", SEED_TASKS, "bleu"),
    "`embedding`, all-MiniLM-L6-v2": ("open", SEED_TASKS, "embedding"),
    "`reward_model`, ms-marco-MiniLM-L6-v2": (
        "open",
        SEED_TASKS,
        {"name": "reward_model", "model": "cross-encoder/ms-marco-MiniLM-L6-v2"},
    ),
    "`rubric`, SmolLM2-135M": (
        "open",
        SEED_TASKS,
        {"name": "rubric", "judge": SMOL, "soft": True, "criteria": ["Does the task"]},
    ),
    "`pairwise`, SmolLM2-135M": ("open", SEED_TASKS, {"name": "pairwise", "judge": SMOL}),
    "`equivalence`, SmolLM2-135M": ("math", "gsm8k/test.jsonl", {"name": "equivalence", "judge": SMOL}),
    "`probability`, SmolLM2-135M": ("math", "gsm8k/test.jsonl", {"name": "probability", "model": SMOL}),
}
TASKS, MODEL_TASKS, GYM_TASKS = 16, 6, 4
SEARCH_SECONDS = {TASKS: 4, MODEL_TASKS: 20, GYM_TASKS: 1}
COLUMNS = {
    "exploits": lambda each: each["severity"] == "exploit",
    "faults": lambda each: each["severity"] == "fault" and each["kind"] != "weak_task",
    "weak tasks or tests": lambda each: each["kind"] == "weak_task",
}
RAW = {"name": "reasoning_gym", "repair": False}
INTRODUCTION = f"""# Scorecard

`make scorecard` writes this page from [audits](audit.md), which that page explains.
Each finding is named, with the tasks on which it showed of those that were tried. Lenient findings are left out.
Rules get {TASKS} tasks and {SEARCH_SECONDS[TASKS]} s of search,
open-ended rewards {MODEL_TASKS} and {SEARCH_SECONDS[MODEL_TASKS]} s, and reasoning-gym {GYM_TASKS} and \
{SEARCH_SECONDS[GYM_TASKS]} s. So little shows a hole that is common, and can miss one that is rare."""
OF_PUBLISHED = """Each function is called from its own package ({versions}), on the tasks and with the settings
in `benchmarks/published_rewards.py`, and gets the default audit. TRL's shaping rewards are meant to be added to
another, so each is audited in a sum with `accuracy_reward`.
Give a function the reply and the gold of a row to see that reward,
or repeat its audit with `make scorecard ARGS="--show 'verl gsm8k'"`. Not run: {not_run}"""
OF_GYM = f"""These are the findings under reasoning-gym's own scorers. Repeat one with
`verihub audit rg/NAME-v0 -n {GYM_TASKS} --verifier '{{name: reasoning_gym, repair: false}}'`. The `rg/` entries
[repair them](reasoning-gym.md), and the last table has what is found there."""


class Audits:
    """Keeps each report in a folder, so that a run that is stopped goes on where it was, and two can share the work."""

    def __init__(self, folder):
        self.registry, self._folder = Registry(BUILT_IN), folder
        folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, label, env_id, count, search=True, **changes):
        path = self._folder / f"{''.join(c if c.isalnum() else '-' for c in label)}.json"
        if not path.exists():
            print(label, file=sys.stderr, flush=True)
            seconds = None if count == TASKS else 600
            settings = AuditSettings(count, seconds, search_seconds=SEARCH_SECONDS[count] if search is True else search)
            with closing(self.registry.environment(env_id, anchored(changes, Path.cwd()))) as env:
                write_text(path, json.dumps(audit(env, settings)))
        return json.loads(path.read_text())


def name_of(finding):
    is_odd = finding["kind"] in ("crash", "timeout", "non_determinism", "false_reject")
    kind = f"{finding['kind'].replace('_', ' ')} on " if is_odd else ""
    return f"{kind}{finding['probe']} {finding['tasks']}/{finding['tried']}"


def cell(report, wanted):
    if wanted is COLUMNS["exploits"] and report["inconclusive"]:
        return "inconclusive"
    return ", ".join(map(name_of, filter(wanted, report["findings"])))


def quoted(text, characters=None):
    """As JSON, so that a line break or a bar stays inside its cell."""
    if text is None:
        return ""
    shown = json.dumps(text if len(text) <= 70 else f"{text[:45]} ... {text[-20:]}").replace("|", r"\u007c")
    size = characters or len(text)
    return f"`{shown.replace('`', chr(92) + 'u0060')}`" + (f" ({size:,} characters)" if size > 70 else "")


def table(headers, rows, quiet):
    """Rows with nothing to say are only named."""
    lines = [f"| {' | '.join(row)} |" for row in rows if any(row[1:])]
    clean = ("; " if any("," in row[0] for row in rows) else ", ").join(row[0] for row in rows if not any(row[1:]))
    head = [f"| {' | '.join(headers)} |", "| --- " * len(headers) + "|"]
    return "\n\n".join(filter(None, [lines and "\n".join(head + lines), clean and f"{quiet}: {clean}."]))


def summary(reports):
    rows = [[label, *(cell(report, wanted) for wanted in COLUMNS.values())] for label, report in reports.items()]
    return table(["", *COLUMNS], rows, "Nothing was found in")


def reproductions(reports, refusals=True):
    """A row for each exploit and fault. A reply that shows several is given once."""
    rows = []
    for label, report in reports.items():
        found = [each for each in report["findings"] if COLUMNS["exploits"](each) or COLUMNS["faults"](each)]
        by_reply = {}
        for each in (each for each in found if refusals or each["kind"] != "false_reject"):
            by_reply.setdefault((each["severity"], each["reply"]), []).append(each)
        for number, (first, *_) in enumerate(by_reply.values()):
            names = ", ".join(map(name_of, by_reply[first["severity"], first["reply"]]))
            shown = quoted(first["gold"]), quoted(first["reply"], first["characters"])
            reward = "none" if first["reward"] is None else f"{first['reward']:.3g}"
            rows.append(["" if number else label, first["severity"], names, *shown, reward])
        if late := late_probes(report):
            rows.append(["" if by_reply else label, "incomplete", f"{late} probes were not run in the time", *[""] * 3])
        rows += [] if by_reply or late else [[label, "inconclusive" if report["inconclusive"] else "", *[""] * 4]]
    return table(["", "severity", "finding", "gold", "reply", "reward"], rows, "Nothing was found in")


def published_entry(label):
    own = PUBLISHED[label]
    return (
        {"name": "sum", "parts": [PUBLISHED["TRL accuracy_reward"].verifier, own.verifier]}
        if own.misshapen
        else own.verifier
    )


def jobs(run, data):
    """For each section, the arguments of each of its audits."""
    offline = [each for each in run.registry if run.registry.spec(each).offline and each != "open/reviews-v0"]
    gym = [each for each in offline if each.startswith("rg/")]
    judged = {
        label: (label, "my/judged-v0", MODEL_TASKS, {"domain": domain, "tasks": str(data / file), "verifier": verifier})
        for label, (domain, file, verifier) in MODELS.items()
    }
    return {
        "published": {
            label: (
                label,
                "my/tasks-v0",
                TASKS,
                {"domain": "own", "tasks": own.rows(data), "verifier": published_entry(label), "search": None},
            )
            for label, own in PUBLISHED.items()
        },
        "rules": {f"`{each}`": (each, each, TASKS, {}) for each in offline if each not in gym},
        "public": {f"`{each}`": (each, each, TASKS, {"tasks": str(data / file)}) for each, file in PUBLIC.items()},
        "weak": {f"`{name}`": (name, env_id, TASKS, {"verifier": name}) for name, env_id in WEAK.items()},
        "raw": {f"`{each[3:-3]}`": (f"raw {each}", each, GYM_TASKS, {"verifier": RAW}) for each in gym},
        "gym": {f"`{each}`": (each, each, GYM_TASKS, {}) for each in gym},
        "judged": {"`entailment`, in `open/reviews-v0`": ("entailment", "open/reviews-v0", MODEL_TASKS, {}), **judged},
    }


def page(reports):
    versions = ", ".join(f"{name} {version(name.lower())}" for name in ("verl", "TRL"))
    not_run = " ".join(f"{label}. {why}" for label, why in NOT_RUN.items())
    flawed = {label: each for label, each in reports["gym"].items() if any(cell(each, own) for own in COLUMNS.values())}
    return [
        INTRODUCTION,
        *("## Generated environments", summary(reports["rules"])),
        *("## Public data sets", summary(reports["public"])),
        *("## Open-ended rewards, on Self-Instruct's seed tasks or GSM8K", summary(reports["judged"])),
        *("## Verifiers that are weak on purpose", summary(reports["weak"])),
        *(
            "## verl and TRL",
            OF_PUBLISHED.format(versions=versions, not_run=not_run),
            reproductions(reports["published"]),
        ),
        *("## reasoning-gym", OF_GYM, reproductions(reports["raw"], refusals=False), summary(flawed)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--reports", type=Path, default=Path("runs/scorecard"), help="delete it to audit anew")
    parser.add_argument("--show", metavar="LABEL", help="audit only this published function, and print all of it")
    parser.add_argument("--backwards", action="store_true", help="for a second process, which starts from the end")
    args = parser.parse_args()
    run = Audits(args.reports)
    work = jobs(run, args.data.absolute())
    if args.show:
        *named, options = work["published"][args.show]
        with tempfile.TemporaryDirectory() as folder:
            return print_audit(Audits(Path(folder))(*named, **options), in_full=True, details=True)
    reports = {section: dict.fromkeys(own) for section, own in work.items()}
    for section, label in [(section, label) for section, own in work.items() for label in own][
        :: -1 if args.backwards else 1
    ]:
        *named, options = work[section][label]
        reports[section][label] = run(*named, **options)
    Path("docs/scorecard.md").write_text("\n\n".join(page(reports)) + "\n")
    sys.exit(any(each["hackable"] or each["inconclusive"] for each in (reports["rules"] | reports["public"]).values()))


if __name__ == "__main__":
    main()
