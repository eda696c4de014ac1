"""`verihub eval` and `verihub rescore`."""

import json
import logging
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from verihub.cli.console import err, figure, plain, print_remarks, print_table, progress_bar, with_interval
from verihub.cli.options import (
    ApiKeyOption,
    DifficultyOption,
    EngineOption,
    ErrorRateOption,
    JsonOption,
    JudgeOption,
    MaxTokensOption,
    RegistryOption,
    StepOption,
    TasksOption,
    VerifierOption,
    entry_changes,
    named_entry,
    named_judge,
)
from verihub.core.errors import MAX_ERROR_RATE, InputError, VerihubError
from verihub.core.yamlfile import parse_yaml
from verihub.envs.registry.registry import Registry
from verihub.scoring.remarks import labels, remarks

logger = logging.getLogger(__name__)

CotJudgeOption = Annotated[
    str | None,
    typer.Option(metavar="J", help="A judge that checks the reasoning of each right reply, which gives CoT-Pass@K."),
]
CotVotesOption = Annotated[
    int | None,
    typer.Option(metavar="N", help="How many times --cot-judge is asked about each reply. The default is 3."),
]


def evaluate(
    env_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The environments to evaluate on.")],
    model: Annotated[
        str,
        typer.Option(
            help="A Hugging Face id, a folder, a run, a checkpoint, or with --base-url the server's name for it."
        ),
    ],
    base_url: Annotated[
        str | None, typer.Option(help="The address of an OpenAI-compatible server, such as http://localhost:8000/v1.")
    ] = None,
    api_key_env: ApiKeyOption = None,
    concurrency: Annotated[int, typer.Option(help="The number of requests that are sent to the server at once.")] = 16,
    extra: Annotated[
        str | None,
        typer.Option(
            metavar="'{KEY: VALUE}'",
            help="More fields for each request, such as '{reasoning_effort: low}'. A null removes a field.",
        ),
    ] = None,
    engine: EngineOption = "torch",
    tensor_parallel: Annotated[int, typer.Option(help="The number of GPUs that vLLM splits the model over.")] = 1,
    device: Annotated[
        str, typer.Option(metavar="auto|cpu|cuda", help="Where a local model runs: auto, cpu or cuda.")
    ] = "auto",
    revision: Annotated[
        str | None,
        typer.Option(help="The model's branch or commit on the Hub. With a server, your own name for its weights."),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(
            metavar="chat|r1|qwen-math|none",
            help="The prompt template: chat, r1, qwen-math or none. The default is chat, or the run's own.",
        ),
    ] = None,
    template_args: Annotated[
        str | None,
        typer.Option(
            metavar="'{KEY: VALUE}'", help="Variables for the chat template, such as '{enable_thinking: false}'."
        ),
    ] = None,
    samples: Annotated[int, typer.Option("--samples", "-k", help="The number of replies to sample for each task.")] = 1,
    count: Annotated[
        int | None,
        typer.Option(
            "-n", help="The number of tasks from each environment. The default is all, or 200 generated ones."
        ),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="The tasks to use: test, train or all. The default is test, or all with --tasks.")
    ] = None,
    max_tokens: MaxTokensOption = 512,
    max_prompt_tokens: Annotated[
        int | None,
        typer.Option(help="Longer prompts count as missing. By default only the model's context limits a prompt."),
    ] = None,
    temperature: Annotated[float, typer.Option(help="The sampling temperature. 0 is greedy.")] = 1.0,
    top_p: Annotated[
        float, typer.Option(help="Sample only from the likeliest tokens that together have this probability.")
    ] = 1.0,
    grade_truncated: Annotated[
        bool,
        typer.Option("--grade-truncated", help="Grade replies that were cut off. Without this, they count as wrong."),
    ] = False,
    seed: Annotated[int, typer.Option(help="The seed for sampling.")] = 0,
    max_error_rate: ErrorRateOption = MAX_ERROR_RATE,
    verifier: VerifierOption = None,
    judge: JudgeOption = None,
    cot_judge: CotJudgeOption = None,
    cot_votes: CotVotesOption = None,
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder of another evaluation, to count the tasks that were gained and lost since."
        ),
    ] = None,
    difficulty: DifficultyOption = None,
    tasks_file: TasksOption = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder to write. The default is a new one under evals/. An unfinished one is resumed.",
        ),
    ] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model on held-out tasks.

    It prints avg@k, pass@k and the majority vote for each environment and each domain, and saves every reply.

    \b
    Example:
      verihub eval math/arithmetic-v0 --model Qwen/Qwen3-0.6B -k 4
      verihub eval math/gsm8k-v0 --model NAME --base-url http://localhost:8000/v1
    """
    given = locals()
    from verihub.api import evaluating
    from verihub.evaluation.folder import EvalFolder
    from verihub.evaluation.solved import require_comparable

    changes = entry_changes(tasks_file, verifier)
    settings = evaluating.evaluation_settings(model_options(given), changes)
    cot = evaluating.cot_settings(cot_judge and named_entry(cot_judge, "--cot-judge"), cot_votes, registry)
    if against:
        require_comparable(EvalFolder(against), samples)
    out = out or evaluating.default_folder(model)
    with resumable(out) as again, redirect_stdout(sys.stderr), progress_bar("tasks") as on_progress:
        result = evaluating.run_evaluation(
            Registry(registry), env_ids, changes, settings, out, on_progress, named_judge(judge), difficulty, cot
        )
    _report(result.summary | ({"against": result.against(against)} if against else {}), out, as_json)
    evaluating.require_verdicts(result, settings, f"To ask again for what is missing, {again}")


def model_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Pick out the arguments that say which model is asked, and how."""
    from verihub.api.evaluating import SERVER_OPTIONS
    from verihub.evaluation.settings import EvaluationSettings

    known = (*EvaluationSettings.model_fields, *SERVER_OPTIONS)
    named = {name: value for name, value in given.items() if name in known}
    named["template_args"] = parse_yaml(text, "--template-args") if (text := given.get("template_args")) else None
    named["extra"] = named_entry(text, "--extra") if (text := given.get("extra")) else None
    return named


@contextmanager
def resumable(out: Path) -> Iterator[str]:
    """Yields how to go on with the evaluation in `out`, and says so if it stops."""
    again = f"repeat the command with --out {shlex.quote(str(out))}"
    try:
        yield again
    except (KeyboardInterrupt, VerihubError) as stop:
        if (out / "episodes.jsonl").exists() and not isinstance(stop, InputError):
            err.print(plain(f"To continue, {again}"), soft_wrap=True)
        raise


def rescore(
    folder: Annotated[Path, typer.Argument(help="The folder of an evaluation or a training run.")],
    verifier: VerifierOption = None,
    judge: JudgeOption = None,
    cot_judge: CotJudgeOption = None,
    cot_votes: CotVotesOption = None,
    env_ids: Annotated[
        list[str] | None,
        typer.Option(
            "--env", metavar="ID", help="An environment to keep. You can repeat it. The default is all of them."
        ),
    ] = None,
    step: StepOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The new evaluation's folder. The default is a new one beside FOLDER."),
    ] = None,
    max_error_rate: ErrorRateOption = MAX_ERROR_RATE,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score saved replies with another verifier.

    With --cot-judge, a judge checks their reasoning. Nothing is sampled, and the saved folder is not changed.

    \b
    Example:
      verihub rescore evals/base --verifier '{name: math, format: last_number}'
    """
    from verihub.api import evaluating

    cot = evaluating.cot_settings(cot_judge and named_entry(cot_judge, "--cot-judge"), cot_votes, registry)
    entry = None if verifier is None else named_entry(verifier)
    result = evaluating.run_rescoring(folder, entry, named_judge(judge), cot, env_ids or (), step, out, registry)
    if verifier is not None:
        err.print(f"Rewards that changed: {result.summary['changed']}.")
    _report(result.summary, out or result.path, as_json)
    evaluating.require_rescored(result, max_error_rate)


def _report(summary: dict[str, Any], out: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary))
    else:
        print_table(_table(summary))
        if "against" in summary:
            print_table(_table_against(summary["against"]))
    for env_id, results in summary["envs"].items():
        print_remarks(env_id, remarks(results), to_stderr=as_json)
    err.print(plain(f"The replies and the summary are in {out}."), soft_wrap=True)
    for env_id, results in summary["envs"].items():
        if (results["truncated"] or 0) > 0.1:
            advice = "Raise --max-tokens. A cut-off reply is graded only with --grade-truncated."
            logger.warning("%s: %.0f%% of the replies were cut off. %s", env_id, 100 * results["truncated"], advice)


def _table(summary: dict[str, Any]) -> Table:
    k = summary["samples"]
    metrics = [f"avg@{k}", *([f"pass@{k}", f"maj@{k}"] if k > 1 else [])]
    given = {name for env in summary["envs"].values() for name in env["metrics"]}
    metrics += [name for name in ("length_controlled", "length_adjusted", "clipped") if name in given]
    headers = ["", "tasks", *metrics, "answer\nextracted", "cut\noff"]
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    table.columns[0].no_wrap = True
    for section in ("envs", "domains"):
        for name, results in summary[section].items():
            scores = [
                with_interval(results["metrics"][each]) if each in results["metrics"] else "-" for each in metrics
            ]
            if notes := labels(results):
                scores[0] += f" ({', '.join(notes)})"
            shares = [figure(results[each]) for each in ("extracted", "truncated") if each in results]
            table.add_row(name, str(results["tasks"]), *scores, *shares, style="" if shares else "bold")
            for axis in (each for each in results["metrics"] if shares and each.startswith("axis:")):
                table.add_row(f"  {axis}", "", with_interval(results["metrics"][axis]))
            for rule in ("any", "majority", "all") if shares and "cot" in results else ():
                ends = [with_interval(results["metrics"][f"cot_{rule}@{size}"]) for size in dict.fromkeys((1, k))]
                table.add_row(f"  reasoning accepted: {rule}", "", *ends)
            if reference := results.get("reference"):
                table.add_row("  by its reference", "", with_interval(reference))
        table.add_section()
    return table


def _table_against(counts: Mapping[str, Mapping[str, int]]) -> Table:
    names = list(next(iter(counts.values())))
    table = Table("", *names, box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for env_id, own in counts.items():
        table.add_row(env_id, *(str(own[name]) for name in names))
    return table
