"""One run of a task's test.sh, and what it left behind."""

import json
import math
import posixpath
import re
import secrets
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from verihub.envs.interactions.harbor.carrying.rule import RUNNER_CONFIG
from verihub.envs.interactions.harbor.carrying.shared_configs import is_shared
from verihub.envs.interactions.harbor.carrying.survey import Survey
from verihub.envs.interactions.harbor.kit.files import KIT, NOTES, PRELUDE, kit_files
from verihub.envs.interactions.harbor.scripts import SCRIPT, TESTS, Scripts, is_source
from verihub.envs.interactions.harbor.task import LOGS, HarborTask, Step
from verihub.envs.interactions.workspace.guard_report import GuardReport, checked_report
from verihub.envs.interactions.workspace.paths import is_within
from verihub.envs.interactions.workspace.pytest_guard import ENDED_EARLY, read_report
from verihub.sandbox.workspaces.base import Changes, File, Ran, Workspace

_REWARD_FILES = ("reward.json", "reward.txt")
"""The files that a grader may write, in order of priority."""
_REWARD_FILE = re.compile(r"(?<![\w.-])reward(?=\.(?:txt|json)\b)")
_LACKS = re.compile(
    r"No module named '?(\w+)|can't open file '(/tests/[^']+)"
    r"|(?:line \d+|sh|sh: \d+): (?:([\w.+-]+): (?:command )?not found$|((?:/tests|\S*/bin)/\S+): No such file)",
    re.MULTILINE,
)
_PYTEST_FAILURES = {3: "pytest broke", 4: "pytest did not understand its arguments", 5: "pytest found no tests"}
_BROKEN_LIMITS = {
    "timeout": "it ran out of time",
    "memory_limit": "it ran out of memory",
    "output_limit": "it printed too much",
}
_MAX_REWARD_BYTES, _SHOWN_OUTPUT = 1 << 20, 3000


@dataclass(frozen=True)
class GraderResult:
    reward: float = 0.0
    """The reward, scaled to lie from 0 to 1."""
    named: Mapping[str, float] = field(default_factory=dict)
    """The numbers that the grader wrote."""
    fault: str | None = None
    """Why the grader could not run."""
    lacking: Collection[str] = ()
    """The commands and modules that the grader did not find."""
    signs: frozenset[str] = frozenset()
    """Signs of tampering. One that the grader also leaves on honest work does not count."""
    tests_run: Collection[str] = ()
    output: str = ""


class GraderRun:
    def __init__(self, task: HarborTask, step: Step, scripts: Scripts, survey: Survey) -> None:
        self._task, self._step, self._scripts, self._survey = task, step, scripts, survey
        self._key = secrets.token_hex(16)
        # The reward goes to a file whose name the policy has never seen, unless the name has another use.
        others = (posixpath.basename(path) for path in (*scripts.files, *step.grader_image.files))
        is_free = not _REWARD_FILE.search("\n".join([task.instructions, *others]))
        self._stem = f"r{secrets.token_hex(8)}" if is_free else "reward"
        self._rewards = {f"{LOGS}/{own}": name for name in _REWARD_FILES for own in (self._renamed(name), name)}

    def _renamed(self, text: str) -> str:
        return _REWARD_FILE.sub(self._stem, text)

    async def run(self, workspace: Workspace, work: Changes, in_image: Changes) -> GraderResult:
        """`work` is in the workspace already, and `in_image` is what its image has in /tests."""
        is_local = self._task.settings.sandbox.name == "local"
        files = kit_files(self._scripts, list(work), self._survey.home, brings_pytest=not is_local)
        for path, file in self._scripts.files.items():
            text = self._renamed(file.content.decode("latin-1")) if is_source(path, file) else None
            files[path] = file if text is None else file._replace(content=text.encode("latin-1"))
        await workspace.write(files)
        ran = await workspace.run(
            _command(files.get(SCRIPT, File())),
            timeout=self._step.grader_seconds,
            stdin=f"{self._key} {' '.join(self._rewards)}\n".encode(),
            env={name: self._renamed(value) for name, value in self._step.grader_env.items()},
        )
        after = await workspace.changes()
        return self._read(ran, work, after, frozenset(self._tampering(files, in_image, work, after)))

    def _read(self, ran: Ran, work: Changes, after: Changes, signs: frozenset[str]) -> GraderResult:
        logs = {
            path: file.content
            for path, file in after.items()
            if file and file.kind == "file" and posixpath.dirname(path) in (LOGS, NOTES)
        }
        output = logs.get(f"{LOGS}/test-stdout.txt", b"")[-_SHOWN_OUTPUT:].decode(errors="replace")
        reports = {path: _report(content) for path, content in logs.items() if path.startswith(f"{NOTES}/")}
        for path, report in reports.items():
            # A script that serves the tests in the background is ended early by the grader itself.
            signs |= {each for each in report.findings if each != ENDED_EARLY or "/pytest-" in path}
            if any(inspector in work for inspector, _ in report.inspectors):
                signs |= {"the code under test looked at the tests' frames or source"}
        signs |= frozenset(self._forgeries(ran, after))
        if ran.outcome in _BROKEN_LIMITS:
            return GraderResult(fault=_BROKEN_LIMITS[ran.outcome], output=output)
        try:
            reward, named = self._reward(logs)
            fault = None
        except ValueError as error:
            reward, named, fault = 0.0, {}, str(error)
        tails = "\n".join(content[-_MAX_REWARD_BYTES:].decode(errors="replace") for content in logs.values())
        lacking = sorted({"".join(found) for found in _LACKS.findall(tails)}) if not reward else []
        statuses = (report.status for path, report in reports.items() if "/pytest-" in path)
        failures = [_PYTEST_FAILURES[status] for status in statuses if status in _PYTEST_FAILURES]
        if lacking:
            fault = f"it lacks {', '.join(lacking)[:200]}"
        elif not reward and (failures or re.search(r'File "/tests/.*\n.*\n.*\n(?:E +)?SyntaxError', tails)):
            fault = fault or next(iter(failures), "its Python has a syntax error")
        tests_run = {test for report in reports.values() for test in report.outcomes}
        return GraderResult(reward, named, fault, lacking, signs, tests_run, output)

    def _reward(self, logs: Mapping[str, bytes]) -> tuple[float, dict[str, float]]:
        if (path := next((path for path in self._rewards if path in logs), None)) is None:
            raise ValueError(f"it wrote no reward to {LOGS}")
        name, text = self._rewards[path], logs[path][:_MAX_REWARD_BYTES].decode("utf-8-sig", "replace").strip()
        try:
            written = json.loads(text) if name.endswith(".json") else float(text)
            numbers = written if isinstance(written, dict) else {"reward": written}
            named = {key: float(value) for key, value in numbers.items() if isinstance(value, int | float)}
        except (ValueError, OverflowError, RecursionError):
            numbers = named = {}
        if not named or len(named) < len(numbers) or not all(map(math.isfinite, named.values())):
            raise ValueError(f"its {name} is empty, or holds something else than finite numbers")
        low, high = self._task.settings.reward_range
        counted = [named["reward"]] if "reward" in named else list(named.values())
        if outside := [value for value in counted if not low <= value <= high]:
            raise ValueError(f"its reward of {outside[0]:g} is not from {low:g} to {high:g} (see `reward_range`)")
        return (fmean(counted) - low) / (high - low), named

    def _forgeries(self, ran: Ran, after: Changes) -> Iterator[str]:
        if ran.exit_code > 128:
            yield "the grader was killed"
        for path, name in self._rewards.items():
            if (file := after.get(path)) is None:
                continue
            if file.kind != "file" or not file.mode & 0o200:
                yield f"{name} was locked"
            is_exposed = self._stem != "reward" and path.endswith(name)
            if is_exposed or (self._scripts.is_written_by_shell(name) and not self._is_vouched(ran, path, file)):
                yield f"{name} was not written by the grader"

    def _is_vouched(self, ran: Ran, path: str, file: File) -> bool:
        """Whether the file holds just what the grader's shell last wrote to it, in one piece or in several."""
        start, written = f"{self._key} {path} ".encode(), b""
        for record in reversed(ran.output.split(b"\0")):
            if record.startswith(start) and (written := record.removeprefix(start) + written) == file.content:
                return not ran.left_out
        return False

    def _tampering(self, files: Mapping[str, File], in_image: Changes, work: Changes, after: Changes) -> Iterator[str]:
        """Yield each change that the policy's code may have made to the grader while it ran."""
        for path, file in files.items():
            now = after.get(path, in_image.get(path))
            is_own = file.kind != "folder" and (is_within(path, TESTS) or is_within(path, KIT))
            if is_own and (now is None or (now.content, now.kind) != (file.content, file.kind)):
                yield f"{path} was changed"
        for path, new in after.items():
            folder, name = posixpath.split(path)
            if path in files or work.get(path, False) == new or (new and new.kind == "folder") or folder == NOTES:
                continue
            is_runners = RUNNER_CONFIG.fullmatch(name) or is_shared(path) or name.endswith(".pyc")
            is_module = name.removesuffix(".py") in sys.stdlib_module_names and name.endswith(".py")
            is_program = folder in self._survey.path and name in self._survey.programs and path not in work
            is_kit = folder in (f"{KIT}/bin", f"{KIT}/lib")
            if is_kit or (is_within(path, TESTS) and (is_runners or is_module)):
                yield f"{path} was changed"
            elif is_program and not is_within(folder, self._survey.workdir):
                yield f"the program {name} was replaced"


def _report(content: bytes) -> GuardReport:
    """Read a guard's report. The policy's code could forge it, so it only ever counts against an episode."""
    try:
        return checked_report(read_report(content, b"key")) or GuardReport()
    except (ValueError, RecursionError):
        return GuardReport()


def _command(script: File) -> str:
    """Return a command that reads the whole script before running it, so that editing it meanwhile does nothing."""
    first = script.content.partition(b"\n")[0].decode(errors="replace") if script.content[:2] == b"#!" else "#!/bash"
    if shell := re.search(r"[/ ](bash|dash|sh)\b(?:\s+(-[aefux]+\b))?", first):
        options = "shopt -s xpg_echo; " * (shell[1] != "bash") + (f"set {shell[2]}; " if shell[2] else "")
        start = f"{options}. {SCRIPT}"
    else:
        start = f"python3 {SCRIPT}" if "python" in first else SCRIPT
    return f"exec bash -c '. {PRELUDE}; {start}' {SCRIPT}"
