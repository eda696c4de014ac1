"""verl's `compute_score`."""

import functools
import json
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from verihub.auditing.execution import refuse_if_executing
from verihub.core.aio import run_sync
from verihub.core.errors import InputError, VerifierError, unknown_name
from verihub.core.hashing import digest
from verihub.core.reasoning import opened_reasoning
from verihub.core.types import Task
from verihub.core.ungraded import Floor
from verihub.data.cells.values import answer_text
from verihub.envs.environment import Environment
from verihub.envs.registry.registry import Registry
from verihub.interop.rows import RegistryPath, single_turn
from verihub.interop.verl_sources import answer_format, built_in_for
from verihub.verifiers.entries import essentials
from verihub.verifiers.extract.answers import Format

_ENVS: dict[str, Environment] = {}
_FLOORS: dict[Environment, Floor] = defaultdict(Floor)
_CLEARED: set[Environment] = set()
_LOADING = threading.Lock()


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    *,
    registry: RegistryPath = None,
    verifier: Any = None,
    error_reward: float | None = None,
    model: str | None = None,
    template_args: Mapping[str, Any] | None = None,
    **_: Any,
) -> dict[str, float]:
    """Grade one reply for verl, from any thread.

    The row may come from `verihub export`, or be any row whose `ground_truth` is all that the verifier needs.

    Args:
        data_source: An environment's id, a built-in data set's Hub id or name, or one of verl's names for it.
        solution_str: The reply.
        ground_truth: The answer, or a program's tests.
        extra_info: The row's `extra_info`. Unless the verifier sets a `format`, a math answer is read in the form that
            a `prompt`, `raw_prompt` or `question` here asks for, or else in that of a worked `answer` or `solution`
            here. Failing both, it is read from the reply's box, its `####` or its `Answer:` line, in that order.
        registry: Your registry, instead of ./registry.yaml.
        verifier: The verifier for every row, whatever its source.
        error_reward: The reward when the verifier fails.
        model: The policy. If its chat template opens a think block, a reply that never closes the block is not paid.
        template_args: The arguments of the policy's chat template.

    Returns:
        The reward as `score`, whether the reply is right as `acc`, and whether the verifier failed as `verifier_error`.

    Raises:
        VerifierError: The verifier failed, and there is no `error_reward`.

    Example:
        >>> compute_score("openai/gsm8k", "#### 72", "72")
        {'score': 1.0, 'acc': 1.0, 'verifier_error': 0.0}
    """
    info = extra_info or {}
    with _LOADING:
        solution_str = _opening(model, json.dumps(dict(template_args or {}))) + solution_str if model else solution_str
        form = None if info.get("verihub_seal") else answer_format(str(data_source), info, solution_str)
        env = _environment(str(data_source), registry, verifier, form)
        tasks = env.tasks(info["split"]) if info.get("verihub_seal") else None
    task = _bare_task(env, ground_truth, info) if tasks is None else tasks[int(info["index"]) % len(tasks)]
    if tasks is not None and verifier is None and info["verihub_seal"] != seal(env, task):
        raise InputError(
            f"{env.id}: this row's task or verifier is not the one that was exported. Use the reward.py that is "
            "beside the parquet files, or export again."
        )
    with _LOADING:
        if env not in _CLEARED:
            refuse_if_executing([env], task)
            _CLEARED.add(env)
    [verdict] = run_sync(env.score(task, [solution_str]))
    floor = run_sync(env.verifier.floor_for(task, [verdict]))
    with _LOADING:
        [verdict] = _FLOORS[env].lowered([verdict], floor)
    reward = error_reward if verdict.reward is None else verdict.reward
    if reward is None:
        raise VerifierError(f"{env.id}: {verdict.reason}")
    accuracy = reward if verdict.correct is None and verdict.status == "ok" else bool(verdict.correct)
    return {"score": float(reward), "acc": float(accuracy), "verifier_error": float(verdict.status == "error")}


@functools.cache
def _opening(model: str, template_args: str) -> str:
    """The think tag that the template opens. It is empty if the tag is a special token, which verl strips out."""
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(model)
    if not tokenizer.chat_template:
        return ""
    options = {"tokenize": False, "add_generation_prompt": True, **json.loads(template_args)}
    opening = opened_reasoning(tokenizer.apply_chat_template([{"role": "user", "content": "?"}], **options))
    kept = tokenizer.decode(tokenizer.encode(opening, add_special_tokens=False), skip_special_tokens=True)
    return opening if opened_reasoning(kept) else ""


def seal(env: Environment, task: Task) -> str:
    """A hash that ties an exported row to the task and the verifier that it was made with."""
    return digest(task.prompt, task.answer, essentials(env.spec.verifier))[:16]


def _environment(source: str, registry: RegistryPath, verifier: Any, form: Format | None) -> Environment:
    if (key := digest(source, registry, verifier, form)) not in _ENVS:
        entries = Registry(registry)
        is_an_id = source in set(entries)
        env_id = source if is_an_id else built_in_for(source, entries)
        if env_id is None and verifier is None:
            raise InputError(
                f"{unknown_name('data_source', source, entries, listed=0)} Name a verifier for such rows in verl's "
                "reward_kwargs, as `verifier: math`, or a `registry`."
            )
        # Without an entry, only the verifier is ever used.
        spec = entries.spec(env_id or "math/gsm8k-v0", {"verifier": verifier} if verifier else {})
        if form and not is_an_id and spec.verifier["name"] == "math" and "format" not in spec.verifier:
            spec = spec.changed({"verifier": {"format": form}}, source)
        _ENVS[key] = single_turn(env_id or source, spec.model_dump())
    return _ENVS[key]


def _bare_task(env: Environment, gold: Any, info: Mapping[str, Any]) -> Task:
    """verl's code rows hold their tests where others hold an answer."""
    prompt = str(info.get("question") or "")
    answer = json.dumps(gold, default=str) if isinstance(gold, Mapping) else answer_text(gold)
    for task in (Task(prompt, answer, dict(info)), Task(prompt, None, {**info, "input_output": gold})):
        if not env.verifier.task_problem(task):
            return Task(prompt, env.verifier.final_answer(task), task.info)
    return Task(prompt, answer, dict(info))  # Its verdict is an error that says what it lacks.
