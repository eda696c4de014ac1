"""A JSON Schema of a registry file, for editors. It is made from the settings that the registry itself checks."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from verihub.data.files import FileSettings
from verihub.data.hub import HubSettings
from verihub.envs import generators, interactions
from verihub.envs.agent import AgentSettings
from verihub.envs.interactions.tools.functions import FunctionSettings
from verihub.envs.interactions.tools.mcp_server import McpSettings
from verihub.envs.spec import EXTENDS, ID_PATTERN, SOURCES, EnvSpec, MixtureSpec
from verihub.judges.settings import JudgeSettings
from verihub.sandbox.catalog import SandboxSettings
from verihub.verifiers import catalog
from verihub.verifiers.judged.rubrics import Criterion

_Schema = dict[str, Any]
_TEXT = {"type": "string"}
_REFERENCE = {"type": "string", "pattern": ":", "description": "Your own, as module:name."}


def registry_schema() -> _Schema:
    shared: _Schema = {}
    sources = [_of(model, shared) for model in (FileSettings, HubSettings, generators.GeneratorSettings)]
    sources[-1]["properties"]["generator"] = {"anyOf": [{"enum": sorted(generators.BUILT_IN)}, _REFERENCE]}
    sources[-1]["properties"].pop("root")
    entry = _of(EnvSpec, shared)
    entry.pop("required")  # An entry may change just a part of a built-in one.
    entry["properties"][EXTENDS] = {
        **_TEXT,
        "description": "The id of another environment. The entry then gives only the keys that differ from it.",
    }
    # Options that name no source change those of the built-in entry.
    changes = {"type": "object", "not": {"anyOf": [{"required": [key]} for key in SOURCES]}}
    entry["properties"]["tasks"] = {"anyOf": [_TEXT, *sources, changes]}
    shared["Verifier"] = _named(catalog.BUILT_IN, shared)
    entry["properties"]["verifier"] = entry["properties"]["reference"] = {"$ref": "#/$defs/Verifier"}
    entry["properties"]["interaction"] = _named(interactions.BUILT_IN, shared)
    agent = _of(AgentSettings, shared)
    agent["properties"] = {"name": _REFERENCE, **agent["properties"]}
    entry["properties"]["agent"] = {"anyOf": [_REFERENCE, agent]}
    function, server = _of(FunctionSettings, shared), _of(McpSettings, shared)
    server["properties"]["mcp"] = {"anyOf": [_TEXT, {"type": "array"}, {"$ref": "#/$defs/McpAddress"}]}
    shared["Tool"] = {"anyOf": [_REFERENCE, function, server]}
    tool = {"$ref": "#/$defs/Tool"}
    entry["properties"]["tools"] = {"anyOf": [tool, {"type": "array", "items": tool}]}
    sandbox_names = SandboxSettings.model_json_schema()["properties"]["name"]["enum"]
    shared["SandboxSettings"] = {"anyOf": [{"enum": sandbox_names}, shared["SandboxSettings"]]}
    shared["Language"] = {"anyOf": [_TEXT, shared["Language"]]}
    for name, model in (("JudgeSettings", JudgeSettings), ("Criterion", Criterion)):
        shared[name] = {"anyOf": [_TEXT, _of(model, shared)]}
    judges = {"type": ["object", "null"], "additionalProperties": {"$ref": "#/$defs/JudgeSettings"}}
    entries = {
        "type": ["object", "null"],
        "propertyNames": {"pattern": f"^{ID_PATTERN}$"},
        "additionalProperties": {"anyOf": [entry, _of(MixtureSpec, shared)]},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "verihub registry",
        "type": "object",
        "properties": {"imports": {"type": "array", "items": _TEXT}, "judges": judges, "environments": entries},
        "additionalProperties": False,
        "$defs": shared,
    }


def _of(model: type[BaseModel], shared: _Schema) -> _Schema:
    schema = model.model_json_schema()
    shared.update(schema.pop("$defs", {}))
    return schema


def _named(built_in: Mapping[str, str], shared: _Schema) -> _Schema:
    """A name alone, or an object with the name and that name's options."""
    forms = [{"enum": list(built_in)}, _REFERENCE, {"type": "object", "properties": {"name": _REFERENCE}}]
    for name, location in built_in.items():
        options = _of(pkgutil.resolve_name(location).Settings, shared)
        options["properties"] = {"name": {"const": name}, **options["properties"]}
        forms.append({**options, "title": name, "required": ["name"]})
    return {"anyOf": forms}
