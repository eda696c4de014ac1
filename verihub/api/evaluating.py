"""`verihub.evaluate` and `verihub.rescore`."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from verihub.api.calling import PathName, as_path, blocking_call, new_folder, require_callable
from verihub.api.entries import JudgeChoice, Tasks, VerifierChoice, chosen, judged_by, whole_verifier
from verihub.api.progress import progress_line
from verihub.api.results import EvalResult, TrainResult
from verihub.core.errors import MAX_ERROR_RATE, InputError
from verihub.core.types import Split
from verihub.data.given_rows import Rows
from verihub.envs.registry.registry import Registry
from verihub.evaluation import rescore as rescoring
from verihub.evaluation import run
from verihub.evaluation.cot import CotSettings, require_votes
from verihub.evaluation.settings import EvaluationSettings
from verihub.models.kernels.allocator import release_freed_memory
from verihub.scoring.gaps import require_enough
from verihub.scoring.held_out import TOO_LONG
from verihub.verifiers.entries import judge_spelled_out, lacks_judge, model_beside

logger = logging.getLogger(__name__)

OnProgress = Callable[[int, int], object]

SERVER_OPTIONS = ("base_url", "api_key_env", "concurrency", "extra")


def evaluate(
    envs: str | Sequence[str] | Rows | None = None,
    model: PathName | TrainResult | None = None,
    *,
    k: int = 1,
    n: int | None = None,
    split: Split | None = None,
    tasks: Tasks | None = None,
    verifier: VerifierChoice | None = None,
    judge: JudgeChoice | None = None,
    cot_judge: JudgeChoice | None = None,
    cot_votes: int | None = None,
    difficulty: int | None = None,
    out: PathName | None = None,
    registry: PathName | None = None,
    on_progress: OnProgress | None = None,
    progress: bool = True,
    **options: Any,
) -> EvalResult:
    """Sample a model's replies to held-out tasks, and score them.

    The metrics are avg@k, pass@k and the majority vote, for each environment and each domain. See docs/evaluation.md.

    Args:
        envs: An environment's id, or a list of ids. Leave it out if you give both `tasks` and `verifier`.
        model: A Hugging Face id, a model's folder, a checkpoint or a run. With `base_url`, it is the server's name
            for the model.
        k: The number of replies to sample for each task.
        n: The number of tasks from each environment. The default is all of a file's tasks, or 200 generated ones.
        split: `"test"`, `"train"` or `"all"`. The default is `"test"`, or `"all"` if `tasks` is given.
        tasks: A task file or rows in memory, to use instead of the environment's own tasks.
        verifier: A verifier to use instead of the environment's own: a name, a function or a dict of options.
        judge: A model's name or a dict of its settings, for the environments that need a judge and name none.
        cot_judge: A judge that checks the reasoning of each right reply. It adds CoT-Pass@K to the metrics.
        cot_votes: How many times `cot_judge` is asked about each reply. The default is 3.
        difficulty: The difficulty of generated tasks.
        out: The evaluation's folder. The default is a new one under `evals/`. An unfinished evaluation is resumed.
        registry: A registry file to read instead of `./registry.yaml`.
        on_progress: A function that is called with the number of finished tasks and the total.
        progress: Whether to show a line of progress on stderr.
        **options: The other options of `verihub eval`, such as `max_tokens`, `temperature` and `base_url`.

    Returns:
        The scores, and every reply with its verdict.

    Raises:
        InputError: A file, key or argument is wrong.
        VerifierError: The share of replies without a verdict is over `max_error_rate`. The other verdicts are saved.

    Example:
        >>> model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        >>> scores = verihub.evaluate("math/arithmetic-v0", model, k=2, n=4, max_tokens=16)
        >>> sorted(scores.summary["envs"]["math/arithmetic-v0"]["metrics"])
        ['avg@2', 'maj@2', 'pass@1', 'pass@2']
    """
    require_callable(on_progress=on_progress)
    env_ids, changes = chosen(envs, tasks, verifier)
    name = model_name(model)
    settings = evaluation_settings({"model": name, "samples": k, "count": n, "split": split, **options}, changes)
    folder = as_path("out", out) or default_folder(str(model.path) if isinstance(model, TrainResult) else name)
    with blocking_call(), progress_line("task", progress) as show:

        def tell(done: int, total: int) -> None:
            show(done, total, "")
            if on_progress:
                on_progress(done, total)

        entries = Registry(as_path("registry", registry))
        cot = cot_settings(cot_judge, cot_votes, as_path("registry", registry))
        try:
            result = run_evaluation(entries, env_ids, changes, settings, folder, tell, judge, difficulty, cot)
        finally:
            release_freed_memory()
    require_verdicts(result, settings, f"To ask again for what is missing, repeat the call with out={str(folder)!r}")
    return result


def rescore(
    source: PathName | TrainResult | EvalResult,
    verifier: VerifierChoice | None = None,
    *,
    judge: JudgeChoice | None = None,
    cot_judge: JudgeChoice | None = None,
    cot_votes: int | None = None,
    env: str | Sequence[str] = (),
    step: int | None = None,
    out: PathName | None = None,
    max_error_rate: float = MAX_ERROR_RATE,
    registry: PathName | None = None,
) -> EvalResult:
    """Score saved replies with another verifier, or have a judge check their reasoning. Nothing is sampled.

    Args:
        source: An evaluation or a run, or its folder. A run stands for its held-out replies. It is not changed.
        verifier: The new verifier: a name, a function or a dict of options. Without it, the old verdicts stay.
        judge: A model's name or a dict of its settings, if the new verifier needs a judge.
        cot_judge: A judge that checks the reasoning of each right reply. It adds CoT-Pass@K to the metrics.
        cot_votes: How many times `cot_judge` is asked about each reply. The default is 3.
        env: The environments to keep. The default is all of them.
        step: With a run, the step whose evaluation is used. The default is the last one.
        out: The new evaluation's folder. The default is a new one beside the source.
        max_error_rate: The largest share of the replies that may be left without a verdict.
        registry: A registry file to read instead of `./registry.yaml`.

    Returns:
        The new evaluation. Its summary counts the rewards that `changed`.

    Raises:
        InputError: A folder or an argument is wrong.
        VerifierError: The share of replies without a verdict is over `max_error_rate`. The folder is still written.

    Example:
        >>> scores = verihub.evaluate("math/arithmetic-v0", "HuggingFaceTB/SmolLM2-135M-Instruct", n=4, max_tokens=16)
        >>> again = verihub.rescore(scores, {"name": "math", "format": "last_number"})
        >>> again.summary["envs"]["math/arithmetic-v0"]["tasks"]
        4
    """
    folder = source.path if isinstance(source, TrainResult | EvalResult) else as_path("source", source)
    if folder is None:
        raise InputError("source must be an evaluation or a run")
    own_registry, env_ids = as_path("registry", registry), [env] if isinstance(env, str) else list(env)
    cot = cot_settings(cot_judge, cot_votes, own_registry)
    with blocking_call():
        result = run_rescoring(folder, verifier, judge, cot, env_ids, step, as_path("out", out), own_registry)
    require_rescored(result, max_error_rate)
    return result


def run_rescoring(
    source: Path,
    verifier: VerifierChoice | None,
    judge: JudgeChoice | None,
    cot: CotSettings | None,
    env_ids: Sequence[str],
    step: int | None,
    out: Path | None,
    registry: Path | None,
) -> EvalResult:
    if judge is not None and verifier is None:
        raise InputError("--judge is for the --verifier. A judge of the reasoning is --cot-judge.")
    out = out or new_folder(source.absolute().parent, f"{source.absolute().name}-rescored")
    entry = None if verifier is None else whole_verifier(verifier, judge, registry)
    rescoring.rescore(source, entry, out, env_ids, step, cot)
    return EvalResult(out.absolute())


def require_rescored(result: EvalResult, max_error_rate: float) -> None:
    for env_id, own in result.summary["envs"].items():
        require_enough(env_id, own, max_error_rate, "Mend the verifier, or choose another.")
        require_votes(env_id, own, max_error_rate, f"To ask again for those, rescore {result.path}")


def cot_settings(judge: JudgeChoice | None, votes: int | None, registry: Path | None) -> CotSettings | None:
    if judge is None:
        if votes is not None:
            raise InputError("--cot-votes needs a --cot-judge")
        return None
    given = dict(judge) if isinstance(judge, Mapping) else {"model": str(judge)}
    named = judge_spelled_out(model_beside(given, Path.cwd()), Registry(registry).judges)
    return CotSettings.parse({"cot_judge": named, **({} if votes is None else {"cot_votes": votes})}, "CoT-Pass@K")


def model_name(model: PathName | TrainResult | None) -> str:
    """Return the name to load. A run that is unfinished, or was resumed since, stands for its latest checkpoint."""
    if isinstance(model, TrainResult):
        is_whole = (model.path / "summary.json").exists() and model.summary["steps"] == len(model.metrics)
        return str(model.model_path if is_whole and model.model_path.is_dir() else model.path)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a run, a Hugging Face id or a folder, not {model!r:.60}")
    return os.fspath(model)


def default_folder(model: str) -> Path:
    return new_folder(Path("evals"), Path(model).name)


def evaluation_settings(options: Mapping[str, Any], changes: Mapping[str, Any]) -> EvaluationSettings:
    """Check the options. An option that is None gets its default."""
    given = {name: value for name, value in options.items() if value is not None}
    server = {name: given.pop(name) for name in SERVER_OPTIONS if name in given}
    if server.get("extra") and not server.get("base_url"):
        raise InputError("--extra is for a server. Give its --base-url.")
    defaults = {"split": "all" if "tasks" in changes else "test", "server": server if server.get("base_url") else None}
    return EvaluationSettings.parse(defaults | given, "eval")


def run_evaluation(
    entries: Registry,
    env_ids: Sequence[str],
    changes: Mapping[str, Any],
    settings: EvaluationSettings,
    out: Path,
    on_progress: Callable[[int, int], None],
    judge: JudgeChoice | None,
    difficulty: int | None,
    cot: CotSettings | None = None,
) -> EvalResult:
    result, parts = EvalResult(out.absolute()), entries.apart(env_ids)
    if "tasks" in changes and len(parts) > 1:
        raise InputError(
            "--tasks is for one environment. For several, use `verihub add ID FILE` with each built-in ID."
        )
    with ExitStack() as stack:
        envs = {
            each: stack.enter_context(closing(entries.environment(each, own, difficulty)))
            for each, own in _with_judge(entries, parts, changes, judge).items()
        }
        empty = [each for each, env in envs.items() if each not in env_ids and not env.size(settings.split)]
        for part in empty if len(empty) < len(envs) else ():
            logger.warning("%s has no %s tasks, and is not evaluated.", part, settings.split)
            del envs[part]
        run.evaluate(envs, settings, result.path, on_progress, cot)
    return result


def require_verdicts(result: EvalResult, settings: EvaluationSettings, how_to_repeat: str) -> None:
    for env_id, own in result.summary["envs"].items():
        require_enough(env_id, own, settings.max_error_rate, how_to_repeat if own["verifier_errors"] else TOO_LONG)
        require_votes(env_id, own, settings.max_error_rate, how_to_repeat)


def _with_judge(
    entries: Registry, env_ids: Sequence[str], changes: Mapping[str, Any], judge: JudgeChoice | None
) -> dict[str, Any]:
    """Return the changes for each environment. The judge goes only to those that lack one."""
    verifiers = {each: entries.spec(each, changes).verifier for each in env_ids} if judge else {}
    judged = {each: {"verifier": judged_by(entry, judge)} for each, entry in verifiers.items() if lacks_judge(entry)}
    if judge and not judged:
        raise InputError("--judge is for an environment that lacks one. To replace one, pass --verifier '{judge: J}'.")
    return {each: {**changes, **judged.get(each, {})} for each in env_ids}
