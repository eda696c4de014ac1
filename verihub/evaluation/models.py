"""The model under evaluation: on a server, on the Hub, in a folder, or in a run."""

import functools
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from verihub.core.errors import InputError, require_extra
from verihub.core.hashing import digest
from verihub.core.protocols import Engine
from verihub.core.runfolder import RunFolder, read_record
from verihub.engines.api import Server, ServerSettings
from verihub.engines.server_engine import ServerEngine
from verihub.engines.settings import EngineSettings, ModelSettings
from verihub.envs.environment import Environment
from verihub.evaluation.settings import EvalSettings
from verihub.rollout.prompter import Prompter
from verihub.rollout.templates import ServerTemplate, Template, TemplateName
from verihub.trainer.checkpoints import Checkpoints
from verihub.trainer.manifest import saved_recipe
from verihub.trainer.recipe import Recipe


class Model(Protocol):
    revision: str

    def prompter(self, envs: Mapping[str, Environment]) -> Prompter: ...

    def engine(self, cleanup: ExitStack) -> Engine:
        """Weights load only here, so an evaluation that has nothing left to sample loads none."""


def find_model(settings: EvalSettings) -> Model:
    return _Served(settings, settings.server) if settings.server else _Local(settings)


class _Served:
    revision = ""

    def __init__(self, settings: EvalSettings, server: ServerSettings) -> None:
        self._settings, self._server = settings, server

    def prompter(self, envs: Mapping[str, Environment]) -> Prompter:
        return Prompter(envs, dict.fromkeys(envs, ServerTemplate()), self._settings.max_prompt_tokens)

    def engine(self, cleanup: ExitStack) -> Engine:
        return ServerEngine(cleanup.enter_context(closing(Server(self._server))), self._settings.model)


class _Local:
    def __init__(self, settings: EvalSettings) -> None:
        require_extra("train", "evaluating a local model")
        if settings.engine == "vllm":
            require_extra("vllm", "--engine vllm")
        from verihub.engines.tokenizer import Tokenizer

        self._settings = settings
        self._recipe, self._checkpoint = _saved_run(Path(settings.model).expanduser())
        source = self._recipe or settings
        self._tokenizer = Tokenizer(source.model, source.revision)
        self._prompt_tokens = self._tokenizer.prompt_limit(settings.max_prompt_tokens, settings.max_tokens)
        saved = self._checkpoint and (self._checkpoint.name, read_record(self._checkpoint.parents[1] / "run.json"))
        self.revision = digest(self._tokenizer.revision, saved) if saved else self._tokenizer.revision

    def prompter(self, envs: Mapping[str, Environment]) -> Prompter:
        template = functools.partial(Template, codec=self._tokenizer)
        return Prompter(envs, {env: template(self._template(env)) for env in envs}, self._prompt_tokens)

    def _template(self, env: str) -> TemplateName:
        if self._settings.template or self._recipe is None:
            return self._settings.template or "chat"
        return (env in self._recipe.envs and self._recipe.envs[env].template) or self._recipe.template

    def engine(self, cleanup: ExitStack) -> Engine:
        from verihub.engines.policy import load_policy
        from verihub.engines.torch_engine import TorchEngine
        from verihub.engines.vllm_replica import VllmReplica
        from verihub.trainer.learners.export import export
        from verihub.trainer.placement.local import this_node
        from verihub.trainer.placement.plan import settled_compute

        settings = self._settings
        model = ModelSettings.parse(settings.model_dump(include={"model", "revision", "device"}), "eval")
        model = model.model_copy(update=settled_compute(model, [this_node()]))
        if self._recipe and self._checkpoint:
            scratch = RunFolder(Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="verihub-"))))
            export(self._recipe, self._checkpoint, scratch, self._tokenizer)
            model = model.model_copy(update={"model": str(scratch.model), "revision": None})
        options = EngineSettings(backend=settings.engine, tensor_parallel=settings.tensor_parallel)
        max_length = self._prompt_tokens + settings.max_tokens
        if settings.engine == "vllm":
            return VllmReplica(model, options, max_length)
        return TorchEngine(load_policy(model, max_length, master_weights=False), self._tokenizer, options)


def _saved_run(path: Path) -> tuple[Recipe | None, Path | None]:
    """The recipe and the checkpoint, if the path is a checkpoint, or a run, which stands for its latest one."""
    is_checkpoint = path.absolute().parent.name == "checkpoints" and (path / "state.json").is_file()
    run = RunFolder(path.absolute().parents[1] if is_checkpoint else path)
    if not run.manifest.is_file():
        return None, None
    recipe, checkpoints = saved_recipe(run), Checkpoints(run)
    if is_checkpoint:
        return recipe, path.absolute()
    if checkpoints.latest_step is None:
        raise InputError(f"{path} has no checkpoint. If it has finished, give {run.model}.")
    return recipe, checkpoints.path(checkpoints.latest_step)
