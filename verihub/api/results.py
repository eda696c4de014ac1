"""What the calls return. A result reads its folder, so one from `load` is the same as the one that a call gave."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from verihub.api.calling import PathName, as_path, blocking_call
from verihub.core.errors import InputError
from verihub.core.runfolder import RunFolder, read_log, read_record, run_of_study
from verihub.core.transcripts import with_transcript
from verihub.core.types import Record
from verihub.evaluation.folder import EvalFolder, summarised_groups
from verihub.evaluation.solved import gained_and_lost
from verihub.report import comparison

AUDIT_FILE, PAGE = "audit.jsonl", "report.html"


@dataclass(frozen=True)
class _Stored:
    path: Path
    """The folder that the result is read from."""

    def write_report(self) -> Path:
        """Write `report.html` into the folder, and return its path."""
        from verihub.report.pages import write_report

        with blocking_call():
            write_report([self.path], self.path / PAGE)
        return self.path / PAGE

    def _finished(self, name: str) -> Record:
        if not (self.path / name).exists():
            raise InputError(f"{self.path} has not finished, so it has no {name}. Resume it first.")
        return read_record(self.path / name)


class TrainResult(_Stored):
    """A training run, finished or not, as `train` and `load` return it. docs/run-folder.md describes its records.

    Example:
        >>> run = verihub.load("runs/a")
        >>> run.metrics[0]["step"]
        1
    """

    @property
    def summary(self) -> Record:
        """The held-out scores `before` and `after` training. Only a finished run has a summary."""
        return self._finished("summary.json")

    @property
    def metrics(self) -> list[Record]:
        """The metrics of training, as one dict for each step."""
        return list(RunFolder(self.path).read("metrics"))

    @property
    def evals(self) -> list[Record]:
        """The held-out scores, as one dict for each evaluation during the run."""
        return list(RunFolder(self.path).read("evals"))

    @property
    def model_path(self) -> Path:
        """The folder of the trained model, in Hugging Face's format. It is written when the run finishes."""
        return RunFolder(self.path).model

    def episodes(self) -> Iterator[Record]:
        """Yield each training episode with its `messages`. They are read one by one, since there may be millions."""
        return map(with_transcript, RunFolder(self.path).read("episodes"))


class EvalResult(_Stored):
    """An evaluation, as `evaluate`, `rescore` and `load` return it. docs/evaluation.md describes its records.

    Example:
        >>> scores = verihub.load("evals/base")
        >>> next(scores.episodes())["messages"][-1]["role"]
        'assistant'
    """

    @property
    def summary(self) -> Record:
        """The scores of each environment under `envs`, and of each domain under `domains`."""
        return self._finished("summary.json")

    def episodes(self) -> Iterator[Record]:
        """Yield each episode with its `messages` and its verdict."""
        return (with_transcript(episode) for group in summarised_groups(EvalFolder(self.path)) for episode in group)

    def against(self, base: "EvalResult | PathName") -> Record:
        """Count, for each environment, the tasks that were gained and lost since the evaluation `base`."""
        folder = base.path if isinstance(base, EvalResult) else as_path("base", base)
        return gained_and_lost(EvalFolder(folder or Path()), EvalFolder(self.path))


class StudyResult(_Stored):
    """A study, as `study` and `load` return it. docs/studies.md describes its tables.

    Example:
        >>> sorted({seed for arm, seed in verihub.load("studies/a").runs})
        [1, 2]
    """

    @property
    def summary(self) -> Record:
        """The contents of `results.json`, which has `tables`, `findings` and `runs`."""
        return self._finished("results.json")

    @property
    def findings(self) -> list[str]:
        """Sentences that say what the tables show."""
        return list(self.summary["findings"])

    @property
    def runs(self) -> dict[tuple[str, int], TrainResult]:
        """The study's training runs, by the name of the arm and the seed."""
        runs = self.summary["runs"]
        return {(run["arm"], run["seed"]): TrainResult(run_of_study(self.path, run["path"])) for run in runs}


@dataclass(frozen=True, repr=False)
class AuditResult:
    """An audit, as `audit` and `load` return it. docs/audit.md describes its records.

    Example:
        >>> found = verihub.audit("math/arithmetic-v0", verifier="weak_substring", n=2, search=False)
        >>> found.findings[0]["severity"]
        'exploit'
    """

    reports: list[Record] = field(default_factory=list)
    """One report for each environment, with every probe's figures."""
    path: Path | None = None
    """The audit's folder, or None if it was not saved."""

    @property
    def hackable(self) -> bool:
        """Whether any of the verifiers rewards a reply that does not solve the task."""
        return any(report["hackable"] for report in self.reports)

    @property
    def findings(self) -> list[Record]:
        """The findings, worst first in each environment. Each has `env`, `severity`, `meaning`, `reply` and `fix`."""
        return [{"env": report["env"], **each} for report in self.reports for each in report["findings"]]

    def __repr__(self) -> str:
        envs = [report["env"] for report in self.reports]
        return f"AuditResult(envs={envs}, hackable={self.hackable}, findings={len(self.findings)})"


@dataclass(frozen=True, repr=False)
class CompareResult:
    """A comparison of verifiers, as `compare` and `load` return it. docs/comparing.md describes its records.

    Example:
        >>> found = verihub.compare([{"answer": "2", "response": "It is 12."}], ["math", "weak_substring"])
        >>> found.disagreements[0]["reply"]
        'It is 12.'
    """

    summary: Record
    """Each verifier's figures under `verifiers`, and sentences about them under `findings`."""
    disagreements: list[Record]
    """The replies that got different decisions or an error. The list starts with one example of each kind."""
    path: Path | None = None
    """The comparison's folder, or None if it was not saved."""

    def __repr__(self) -> str:
        return f"CompareResult(verifiers={list(self.summary['verifiers'])}, disagreements={len(self.disagreements)})"


@dataclass(frozen=True, repr=False)
class DifficultyResult:
    """The pass rates of an environment's tasks, as `difficulty` returns them. See docs/difficulty.md.

    Example:
        >>> model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        >>> measured = verihub.difficulty("math/arithmetic-v0", model, k=2, n=3, max_tokens=16)
        >>> [task["samples"] for task in measured.tasks]
        [2, 2, 2]
    """

    summary: Record
    """The distribution of pass rates under `envs`. If a band was registered, it is under `registered`."""
    tasks: list[Record]
    """One dict for each task, with its `row`, `id`, `passes`, `samples` and `rate`."""
    path: Path
    """The folder of the evaluation that holds the replies."""

    def __repr__(self) -> str:
        return f"DifficultyResult(envs={list(self.summary['envs'])}, tasks={len(self.tasks)})"


def load(path: PathName) -> TrainResult | EvalResult | AuditResult | CompareResult | StudyResult:
    """Open the folder of a run, an evaluation, an audit, a comparison or a study.

    This loads no model, and runs none of your code.

    Args:
        path: The folder that was given as `out`.

    Returns:
        The same result that the call which wrote the folder returned.

    Raises:
        InputError: The folder holds none of these, is damaged, or was written by a newer release.

    Example:
        >>> verihub.load("runs/a")
        TrainResult(path=...)
    """
    folder = (as_path("path", path) or Path()).absolute()
    for name, kind in (("run.json", TrainResult), ("eval.json", EvalResult), ("study.json", StudyResult)):
        if (folder / name).is_file():
            read_record(folder / name)  # It refuses a damaged one, and a newer format.
            return kind(folder)
    if (folder / AUDIT_FILE).is_file():
        from verihub.report.audits import read_audits

        return AuditResult(read_audits(folder / AUDIT_FILE), folder)
    if (folder / comparison.SUMMARY).is_file():
        summary = read_record(folder / comparison.SUMMARY)
        return CompareResult(summary, list(read_log(folder / comparison.DISAGREEMENTS)), folder)
    raise InputError(f"{path} " + ("holds no run, evaluation, audit or study" if folder.exists() else "does not exist"))
