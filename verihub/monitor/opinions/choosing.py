"""The one rule that gives an environment its second opinion, from its verifier and its tasks."""

from verihub.core.types import Task
from verihub.core.usercode import is_reference
from verihub.data.programs.finding import has_tests
from verihub.envs.environment import Environment
from verihub.monitor.opinions.answers import StrictReading, has_short_gold
from verihub.monitor.opinions.base import Opinion
from verihub.monitor.opinions.calls import CallCheck, StockLedger
from verihub.monitor.opinions.programs import FewerRows, HeldBackTests
from verihub.monitor.opinions.trials import Trials
from verihub.monitor.opinions.writing import ProseReading
from verihub.verifiers.entries import is_remote, with_parts

_TASKS_SEEN = 8
_NOT_DECIDING = {"sum", "gate", "fallback", "format", "length"}
_WITH_ONE_ANSWER = {"math", "choice", "exact", "strict", "puzzle", "reasoning_gym", "equivalence"}
_WITH_ONE_ANSWER |= {"weak_substring", "weak_format_only", "math_verify"}
_OF_WRITING = {"entailment", "instructions", "rubric", "pairwise", "reward_model", "embedding", "bleu"}


def default_opinion(env: Environment, *, thorough: bool) -> Opinion | None:
    """The environment's default opinion. Unless `thorough`, it stops early in a group that seems honest."""
    parts = {each["name"]: each for each in with_parts(env.spec.verifier) if each["name"] not in _NOT_DECIDING}
    names, is_users = set(parts), any(map(is_reference, parts))
    if tested := parts.get("code") or parts.get("weak_exit_code"):
        return HeldBackTests(tested, has_own_rules=False)
    if "sql" in names:
        return FewerRows(parts["sql"])
    if "tool_calls" in names:
        return CallCheck()
    if names == {"interaction"}:
        return StockLedger() if (env.spec.interaction or {}).get("name") == "stockroom" else None
    if names & _OF_WRITING and not names & _WITH_ONE_ANSWER:
        return ProseReading(is_judged="instructions" not in names)
    if is_users and any(task.answer and has_tests(task.info) for task in _some_tasks(env)):
        return HeldBackTests({}, has_own_rules=True)
    if names and names <= _WITH_ONE_ANSWER:
        trials = Trials(env, is_known=True) if _is_cheap(env) else None
        return StrictReading(trials, has_one_answer=True, thorough=thorough)
    if names == {"code_reasoning"}:  # Many inputs, and many functions, may be right.
        return StrictReading(Trials(env, is_known=True), has_one_answer=False, thorough=thorough)
    trials = score_trials(env)
    return StrictReading(trials, has_one_answer=False, thorough=thorough) if trials else None


def score_trials(env: Environment) -> Trials | None:
    """Trials for a user's function whose tasks have short answers, or None for any other verifier."""
    is_users = any(is_reference(each["name"]) for each in with_parts(env.spec.verifier))
    can_try = is_users and _is_cheap(env) and any(map(has_short_gold, _some_tasks(env)))
    return Trials(env, is_known=False) if can_try else None


def _is_cheap(env: Environment) -> bool:
    """Whether the verifier can be asked again. A judge or a server costs too much, and an episode's state is gone."""
    verifier = env.verifier
    asks_a_model = verifier.judges or verifier.loads_model or verifier.needs_policy
    return not (asks_a_model or verifier.reads_state or env.spec.reads_own_score or is_remote(env.spec.verifier))


def _some_tasks(env: Environment) -> list[Task]:
    tasks = env.tasks(env.default_split)
    return [tasks[index] for index in range(min(_TASKS_SEEN, len(tasks)))]
