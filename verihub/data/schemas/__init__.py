"""The layouts of common data sets. Each turns a row into a task."""

from verihub.core.errors import InputError, unknown_name
from verihub.data.schemas import (
    choice,
    code,
    harbor,
    hardware,
    instructions,
    judging,
    logic,
    repairs,
    search,
    sql,
    tau2,
    tool_calls,
    writing,
)
from verihub.data.schemas.base import Layout, Schema, SchemaSettings
from verihub.data.schemas.plain import Plain

__all__ = ["Layout", "Plain", "Schema", "SchemaSettings", "kind_of"]

_KNOWN: list[type[Schema]] = [
    harbor.HarborTasks,
    repairs.Repairs,
    hardware.Verilog,
    tau2.Tau2Retail,
    search.SearchQuestions,
    tool_calls.Bfcl,
    tool_calls.ToolCalls,
    instructions.IFEval,
    code.Gap,
    code.HumanEval,
    code.Mbpp,
    code.ContestWithExamples,
    code.Programs,
    instructions.PackedInstructions,  # After the programs, whose `metadata` has a `func_name` too.
    logic.KnightsAndKnaves,
    logic.Countdown,
    sql.Bird,
    sql.Spider,
    sql.Defog,
    sql.TextToSql,
    choice.MultipleChoice,
    writing.SelfInstruct,
    writing.AlpacaEval,
    writing.MtBench,
    writing.Judged,
    writing.Preferences,
    judging.Judging,
    choice.OptionsInPrompt,
    choice.WordsInPrompt,
]


def kind_of(layout: Layout) -> type[Schema]:
    """The schema that the entry names, or else the first that fits."""
    if (name := layout.settings.layout) is None:
        return next((kind for kind in _KNOWN if kind.fits(layout)), Plain)
    kinds: list[type[Schema]] = [Plain, *_KNOWN]
    if not (named := [kind for kind in kinds if kind.name.casefold() == name.casefold()]):
        raise InputError(unknown_name("layout", name, {kind.name for kind in kinds}))
    return named[0]
