"""Build a verifier from its name and options."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.usercode import is_reference
from verihub.verifiers.own.verifier import FunctionVerifier

# Each class has a `Settings` model, and takes an instance of it.
BUILT_IN = {
    "math": "verihub.verifiers.math.verifier:MathVerifier",
    "code": "verihub.verifiers.code.verifier:CodeVerifier",
    "held_back": "verihub.verifiers.code.further.verifier:HeldBackVerifier",
    "code_reasoning": "verihub.verifiers.code.reasoning.verifier:ReasoningVerifier",
    "choice": "verihub.verifiers.choice.verifier:ChoiceVerifier",
    "exact": "verihub.verifiers.text.exact:ExactVerifier",
    "strict": "verihub.verifiers.strict.verifier:StrictVerifier",
    "tool_calls": "verihub.verifiers.tool_calls.verifier:ToolCallsVerifier",
    "puzzle": "verihub.verifiers.puzzles.verifier:PuzzleVerifier",
    "sql": "verihub.verifiers.sql:SqlVerifier",
    "patch": "verihub.verifiers.patch.verifier:PatchVerifier",
    "verilog": "verihub.verifiers.verilog.verifier:VerilogVerifier",
    "reasoning_gym": "verihub.verifiers.reasoning_gym.verifier:ReasoningGymVerifier",
    "entailment": "verihub.verifiers.text.entailment:EntailmentVerifier",
    "instructions": "verihub.verifiers.instructions.verifier:InstructionsVerifier",
    "bleu": "verihub.verifiers.text.bleu:BleuVerifier",
    "embedding": "verihub.verifiers.judged.embedding:EmbeddingVerifier",
    "reward_model": "verihub.verifiers.judged.reward_model:RewardModelVerifier",
    "rubric": "verihub.verifiers.judged.rubric:RubricVerifier",
    "pairwise": "verihub.verifiers.judged.pairwise:PairwiseVerifier",
    "equivalence": "verihub.verifiers.judged.equivalence:EquivalenceVerifier",
    "probability": "verihub.verifiers.judged.probability:ProbabilityVerifier",
    "interaction": "verihub.verifiers.interaction:InteractionVerifier",
    "remote": "verihub.verifiers.remote:RemoteVerifier",
    "format": "verihub.verifiers.shaping:FormatVerifier",
    "length": "verihub.verifiers.shaping:LengthVerifier",
    "sum": "verihub.verifiers.composed:SumVerifier",
    "gate": "verihub.verifiers.composed:GateVerifier",
    "fallback": "verihub.verifiers.composed:FallbackVerifier",
    "weak_substring": "verihub.verifiers.weak:Substring",
    "weak_format_only": "verihub.verifiers.weak:FormatOnly",
    "weak_exit_code": "verihub.verifiers.weak:ExitCode",
    "math_verify": "verihub.verifiers.weak:MathVerify",
}


def build_verifier(entry: Mapping[str, Any] | str) -> Verifier:
    """Builds a verifier from its name or its entry. A `module:function` is looked for first in the entry's `root`."""
    name, options, root = split_entry(entry)
    if is_reference(name):
        return FunctionVerifier(name, root, options)
    kind, settings = built_in("verifier", name, options, BUILT_IN)
    verifier: Verifier = kind(settings)
    return verifier


def split_entry(entry: Mapping[str, Any] | str) -> tuple[str, dict[str, Any], Path | None]:
    options: dict[str, Any] = {"name": entry} if isinstance(entry, str) else dict(entry)
    name, root = options.pop("name", None), options.pop("root", None)
    if not isinstance(name, str):
        raise InputError("give a name, as in `math` or `{name: code, timeout: 5}`")
    return name, options, Path(root) if root else None


def built_in(role: str, name: str, options: Mapping[str, Any], known: Mapping[str, str]) -> tuple[Any, Settings]:
    """Returns the class that has this name, and its validated settings."""
    if name not in known:
        raise InputError(f"{unknown_name(role, name, known)} Name your own as module:function.")
    kind = pkgutil.resolve_name(known[name])
    return kind, kind.Settings.parse(options, f"{role} '{name}'")
