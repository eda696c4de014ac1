"""Interactions, which answer a policy between the turns of an episode."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from verihub.core.errors import InputError, under
from verihub.core.protocols import Interaction
from verihub.core.usercode import is_reference
from verihub.envs.interactions.function import FunctionInteraction
from verihub.envs.interactions.tools.hosted import Hosted, class_settings
from verihub.envs.interactions.tools.stateful import ClassInteraction
from verihub.envs.interactions.tools.toolbox import Toolbox, build_tool
from verihub.envs.interactions.tools.worker import Workers
from verihub.verifiers.catalog import built_in, split_entry
from verihub.verifiers.composed import PartSettings
from verihub.verifiers.entries import with_parts
from verihub.verifiers.own.function import located

# Each class has a `Settings` model, and takes an instance of it.
BUILT_IN = {
    "python": "verihub.envs.interactions.python_tool:PythonTool",
    "visible_tests": "verihub.envs.interactions.visible_tests:VisibleTests",
    "mastermind": "verihub.envs.interactions.mastermind:Mastermind",
    "stockroom": "verihub.envs.interactions.stockroom:Stockroom",
    "workspace": "verihub.envs.interactions.workspace.interaction:WorkspaceInteraction",
    "harbor": "verihub.envs.interactions.harbor.interaction:Harbor",
    "repair": "verihub.envs.interactions.repair.interaction:Repair",
    "search": "verihub.envs.interactions.search:Search",
    "retail": "verihub.envs.interactions.retail.interaction:Retail",
}


def build_interaction(
    entry: Mapping[str, Any] | None, verifier: Mapping[str, Any], tools: Sequence[Mapping[str, Any]] | None = None
) -> Interaction:
    """Build the interaction for an entry's `interaction` and `tools`. At least one of them must be given."""
    workers: Workers = {}
    with under("interaction"):
        main = _named(entry, verifier, workers) if entry else None
    if main and not tools:
        return main
    try:
        with under("tools"):
            return Toolbox(main, [build_tool(each, workers) for each in tools or ()])
    except InputError:
        for worker in workers.values():
            worker.stop()
        raise


def may_score(entry: Mapping[str, Any] | str) -> bool:
    """Whether the interaction might need no verifier. A user's class counts, since it is not loaded yet."""
    name = split_entry(entry)[0]
    return name not in BUILT_IN or bool(pkgutil.resolve_name(BUILT_IN[name]).scores)


def _named(entry: Mapping[str, Any], verifier: Mapping[str, Any], workers: Workers) -> Interaction:
    name, options, root = split_entry(entry)
    if is_reference(name):
        description, place = located(name, root)
        if not description.is_class:
            return FunctionInteraction(name, root, options)
        place.close()
        return ClassInteraction(Hosted(name, root, class_settings(name, options), workers))
    code = next((each for each in with_parts(verifier) if each["name"] == "code"), None)
    if name == "visible_tests" and code:  # Visible tests run with the settings of the hidden ones.
        hidden = split_entry(code)[1]
        options = {key: value for key, value in hidden.items() if key not in PartSettings.model_fields} | options
    kind, settings = built_in("interaction", name, options, BUILT_IN)
    interaction: Interaction = kind(settings)
    return interaction
