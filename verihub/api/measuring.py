"""`verihub.difficulty`."""

import math
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from verihub.api import evaluating
from verihub.api.bands import BandEntry
from verihub.api.calling import PathName, as_path, blocking_call, new_folder
from verihub.api.entries import UNNAMED, JudgeChoice, Tasks, VerifierChoice, chosen
from verihub.api.progress import progress_line
from verihub.api.results import DifficultyResult, EvalResult, TrainResult
from verihub.core.errors import MAX_ERROR_RATE, InputError
from verihub.core.ownership import require_own
from verihub.core.runfolder import RunFolder, write_text
from verihub.core.types import Record
from verihub.data.given_rows import Rows, is_rows
from verihub.envs.environment import Environment
from verihub.envs.registry.adding import propose, quietly
from verihub.envs.registry.registry import Registry
from verihub.envs.spec import anchored
from verihub.evaluation.folder import EvalFolder
from verihub.evaluation.pass_rates import Band, PassRates
from verihub.evaluation.rescore import open_saved
from verihub.models.kernels.allocator import release_freed_memory
from verihub.report.pass_rates import MARK, TABLE, as_csv
from verihub.scoring.gaps import require_enough
from verihub.scoring.held_out import TOO_LONG

SAMPLES = 8

Source = str | PathName | Rows | EvalResult | DifficultyResult


def difficulty(
    source: Source,
    model: PathName | TrainResult | None = None,
    *,
    k: int | None = None,
    n: int | None = None,
    keep: tuple[float, float] | str | None = None,
    register_as: str | None = None,
    replace: bool = False,
    pass_reward: float | None = None,
    env: str | None = None,
    tasks: Tasks | None = None,
    verifier: VerifierChoice | None = None,
    judge: JudgeChoice | None = None,
    out: PathName | None = None,
    registry: PathName | None = None,
    progress: bool = True,
    **options: Any,
) -> DifficultyResult:
    """Measure each training task's pass rate under a model, and optionally register a band of the tasks.

    A band is the tasks whose pass rate lies between two limits. It becomes an environment that has the same held-out
    tasks as the original. See docs/difficulty.md.

    Args:
        source: An environment's id, a task file or rows in memory. It may also be an earlier result or an evaluation's
            folder, and then nothing is sampled.
        model: A Hugging Face id, a model's folder, a checkpoint or a run. With `base_url`, it is the server's name
            for the model.
        k: The number of replies to sample for each task. The default is 8.
        n: The number of tasks to measure. The default is all of a file's tasks, or 200 generated ones.
        keep: The band's lowest and highest pass rate. By default it has the tasks that are sometimes solved, but not
            always.
        register_as: The id under which the band is added to your registry file.
        replace: Whether the band may replace an entry that has that id.
        pass_reward: The reward at which a reply counts as a pass. By default a reply passes if it is right.
        env: The environment to take, if `source` is an evaluation of several.
        tasks: With an id, a task file or rows in memory to use instead of the environment's own tasks.
        verifier: A name, a function or a dict of options. For a file, the default is what `verihub add` would choose.
        judge: A model's name or a dict of its settings, if the verifier needs a judge and names none.
        out: The evaluation's folder. The default is a new one under `evals/`. An unfinished evaluation is resumed.
        registry: A registry file to use instead of `./registry.yaml`.
        progress: Whether to show a line of progress on stderr.
        **options: The other options of `verihub eval`, such as `max_tokens`, `temperature` and `base_url`.

    Returns:
        Each task's pass rate, and their distribution.

    Raises:
        InputError: An argument is wrong, the band is empty, its id is taken, or the tasks have changed since they
            were measured.
        VerifierError: The share of replies without a verdict is over `max_error_rate`. The other verdicts are saved.

    Example:
        >>> model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        >>> measured = verihub.difficulty("math/arithmetic-v0", model, k=4, n=8, max_tokens=16)
        >>> band = verihub.difficulty(measured, keep=(0, 0.75), register_as="my/hard-v0")
        >>> band.summary["registered"]["id"]
        'my/hard-v0'
    """
    options |= {"model": model, "samples": k, "count": n, "tasks": tasks, "verifier": verifier, "judge": judge}
    with blocking_call():
        job = Measurement(source, options, as_path("out", out), as_path("registry", registry), env)
        job.choose(keep, pass_reward, register_as, replace)
        try:
            with progress_line("task", progress and job.is_sampled) as show:
                job.sample(lambda done, total: show(done, total, ""))
        finally:
            release_freed_memory()
        with job.rated() as result:
            job.finish(result, f"To ask again for what is missing, repeat the call with out={str(job.folder)!r}")
    return result


class Measurement:
    """The steps of `difficulty`, to be called in order. Bad input is refused before `sample` wherever it can be."""

    def __init__(
        self, source: Source, options: Mapping[str, Any], out: Path | None, registry: Path | None, env_id: str | None
    ) -> None:
        """`options` are an evaluation's, with its `tasks`, `verifier` and `judge`. None means not given."""
        given = {name: value for name, value in options.items() if value is not None}
        self._registry, self._max_error_rate = registry, given.get("max_error_rate", MAX_ERROR_RATE)
        self._entries = Registry(registry if registry and registry.exists() else None)
        saved = self._folder_in(source)
        self.is_sampled = saved is None
        if saved:
            if extra := sorted(given.keys() - {"max_error_rate"}) + ["out"] * bool(out):
                names = ", ".join({"samples": "k", "count": "n"}.get(name, name) for name in extra)
                raise InputError(f"{saved} is measured already, so leave out: {names}")
            self.folder, self.env_id = saved, env_id
            self._samples = open_saved(saved, self._only(), None).manifest["settings"]["samples"]
            return
        if env_id:
            raise InputError("--env chooses among the environments of an evaluation's folder. Here, leave it out.")
        self.env_id, self._changes = self._chosen(source, given.pop("tasks", None), given.pop("verifier", None))
        if "model" not in given:
            raise InputError("name the model to measure with, as --model M, or name the folder of a measurement")
        self._judge, self._level = given.pop("judge", None), given.pop("difficulty", None)
        given = {"samples": SAMPLES, "split": "train", **given, "model": evaluating.model_name(given["model"])}
        self._settings = evaluating.evaluation_settings(given, self._changes)
        self.folder, self._samples = out or new_folder(Path("evals"), "difficulty"), self._settings.samples

    def _folder_in(self, source: Source) -> Path | None:
        if isinstance(source, EvalResult | DifficultyResult):
            return source.path
        if not isinstance(source, str | os.PathLike) or source in self._entries.ids:
            return None
        if RunFolder(path := Path(source).expanduser()).manifest.is_file():
            raise InputError(
                f"{path} is a training run. To measure with its model, name an environment and --model {path}"
            )
        return path if EvalFolder(path).manifest.is_file() else None

    def _chosen(self, source: Any, tasks: Tasks | None, verifier: VerifierChoice | None) -> tuple[str, Record]:
        is_path = isinstance(source, os.PathLike) or (isinstance(source, str) and source not in self._entries.ids)
        if is_path and not (path := Path(source).expanduser()).exists():
            if not isinstance(source, str) or path.suffix[1:].isalpha():
                raise InputError(f"{source}: No such file. Name an environment, a task file or an evaluation's folder.")
            is_path = False
        if not (is_path or is_rows(source)):
            [env_id], changes = chosen(source, tasks, verifier)
            return env_id, changes
        if tasks is not None:
            raise InputError("the tasks are given twice. Name a file alone, or an environment and its --tasks.")
        entry = anchored({"tasks": {"path": source}, "verifier": verifier}, Path.cwd())
        found = propose(UNNAMED, entry["tasks"], entry.get("verifier"), None, Path.cwd())
        if UNNAMED not in found:
            raise InputError(f"{source!s:.200} mixes domains. Register it with `verihub add`, and name its id here.")
        self._entries.forget([UNNAMED])
        return UNNAMED, anchored(found[UNNAMED], Path.cwd())

    def _only(self) -> list[str]:
        return self._entries.apart([self.env_id]) if self.env_id and not self.is_sampled else []

    def choose(self, keep: object, pass_reward: float | None, band_id: str | None, replace: bool) -> None:
        if not (pass_reward is None or (isinstance(pass_reward, int | float) and math.isfinite(pass_reward))):
            raise InputError(f"--pass-reward must be a number, not {pass_reward!r:.60}")
        self._pass_reward = pass_reward
        self._band = Band.parse(keep) if keep is not None else Band.sometimes(self._samples) if band_id else None
        if self._band:
            self._band.require_reachable(self._samples)
        if self._band and self.is_sampled and self._settings.split == "test":
            raise InputError("a band is of training tasks, so leave out --split test")
        self._entry = None if band_id is None else BandEntry(band_id, self._registry, self.env_id, replace)
        require_own(self.folder / TABLE, MARK, way_on="Move it, and try again.")

    def sample(self, on_progress: Callable[[int, int], None]) -> None:
        if self.is_sampled:
            place = (self._entries, [str(self.env_id)], self._changes, self._settings, self.folder)
            evaluating.run_evaluation(*place, on_progress, self._judge, self._level)

    @contextmanager
    def rated(self) -> Iterator[DifficultyResult]:
        """Read the folder, and write its table. The environments stay open for `finish`."""
        saved = open_saved(self.folder, self._only(), None)
        settings, described = saved.manifest["settings"], saved.manifest["envs"]
        with ExitStack() as cleanup:
            self._rates = {}
            with quietly():  # Their warnings were given when they were measured.
                for env_id, env in saved.environments(self._only(), cleanup).items():
                    self._require_unchanged(env, described[env_id]["tasks"])
                    split = settings.get("split", "test")
                    self._rates[env_id] = PassRates(env, split, self._samples, self._pass_reward, self._band)
            for group in (group for group in saved.groups if group[0]["env"] in self._rates):
                self._rates[group[0]["env"]].add(group)
            if not (tasks := [task for rates in self._rates.values() for task in rates.tasks]):
                raise InputError(f"{self.folder} has no task that can be trained on")
            write_text(self.folder / TABLE, as_csv(tasks))
            summary = {
                "model": settings["model"],
                "samples": self._samples,
                "pass_reward": self._pass_reward,
                "keep": self._band and list(self._band),
                "envs": {name: own.summary(described[name].get("passed_over", 0)) for name, own in self._rates.items()},
                "folder": str(self.folder),
                "table": str(self.folder / TABLE),
                "registered": None,
            }
            yield DifficultyResult(summary, tasks, self.folder.absolute())

    def _require_unchanged(self, env: Environment, fingerprint: str) -> None:
        """Refuse changed tasks. A generator that ignores its seed can be measured, but cannot give a band."""
        env.split_as_stored(fingerprint, EvalFolder(self.folder))
        if env.tasks_fingerprint() != fingerprint and (env.rebuilds_tasks or self._entry):
            rule = "" if env.rebuilds_tasks else " A generator must draw only on the `rng` that it is given."
            raise InputError(
                f"{env.id}: its tasks or their settings have changed since it was measured in {self.folder}. "
                f"Restore them, or measure again in another folder.{rule}"
            )

    def finish(self, result: DifficultyResult, how_to_repeat: str) -> None:
        """Register the band, unless too many verdicts are missing or it is empty."""
        for env_id, own in EvalResult(self.folder).summary["envs"].items():
            way_on = how_to_repeat if self.is_sampled else "Repeat the command that measured it, with the same --out."
            if env_id in self._rates:
                require_enough(env_id, own, self._max_error_rate, way_on if own["verifier_errors"] else TOO_LONG)
        if self._band and not any(task["trained"] for task in result.tasks):
            raise InputError(
                f"{self.folder} has only tasks that are not trained on, and a band is of training tasks. "
                "Measure those with `verihub difficulty ID --model M`."
            )
        if not self._entry:
            return
        if not any(task["kept"] for task in result.tasks):
            raise InputError(
                f"no task has a pass rate of {self._band}, so nothing was registered. For another band, with no new "
                f"sampling: {self.another_band()}"
            )
        result.summary["registered"] = self._entry.register(list(self._rates.values()), result.summary["model"])

    def another_band(self) -> str:
        """Return the command that takes another band from this measurement."""
        is_named = len(EvalResult(self.folder).summary["envs"]) > 1 or self._entries.mixture(str(self.env_id))
        named = {"--env": self.env_id if is_named else None, "--registry": self._registry}
        named["--pass-reward"] = None if self._pass_reward is None else str(self._pass_reward)
        words = [str(word) for pair in named.items() if pair[1] for word in pair]
        return shlex.join(["verihub", "difficulty", str(self.folder), *words, "--keep", "LOW:HIGH", "--as", "ID"])
