"""The model under evaluation: on a server, on the Hub, in a folder, or in a run."""

import functools
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from verihub.core.checksums import same_model, short_identity
from verihub.core.errors import InputError, require_extra
from verihub.core.hashing import digest
from verihub.core.protocols import Engine
from verihub.core.runfolder import RunFolder, read_record
from verihub.engines.server.client import ChatServerSettings, Server
from verihub.engines.server.engine import ServerEngine
from verihub.engines.settings import EngineSettings
from verihub.envs.environment import Environment
from verihub.evaluation.settings import EvaluationSettings
from verihub.models.adapters import Base, base_of_adapter, is_adapter
from verihub.models.renderers.templates import WORDED, WORDING, TemplateName, stored_wording
from verihub.models.settings import ModelSettings
from verihub.rollout.prompter import Prompter
from verihub.rollout.templates import ServerTemplate, Template
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.state.checkpoints import Checkpoint, Checkpoints
from verihub.trainer.state.manifest import as_begun, saved_recipe
from verihub.trainer.state.rewind import missing_checkpoint

if TYPE_CHECKING:
    from verihub.models.tokenizer import Tokenizer


class Model(Protocol):
    revision: str
    template_wording: int

    def prompter(self, envs: Mapping[str, Environment]) -> Prompter: ...

    def engine(self, cleanup: ExitStack) -> Engine:
        """Weights load only here, so an evaluation that has nothing left to sample loads none."""

    def chat(self, prompt_tokens: int, cleanup: ExitStack) -> tuple[Template | ServerTemplate, Engine]:
        """A template and an engine for requests that are not an environment's tasks."""


def find_model(settings: EvaluationSettings, wording: int | None = None) -> Model:
    """Open the model. `wording` is a resumed evaluation's template wording, and by default the model's own."""
    return _Served(settings, settings.server) if settings.server else _Local(settings, wording)


class _Served:
    revision, template_wording = "", WORDING

    def __init__(self, settings: EvaluationSettings, server: ChatServerSettings) -> None:
        self._settings, self._server = settings, server

    def prompter(self, envs: Mapping[str, Environment]) -> Prompter:
        return Prompter(envs, dict.fromkeys(envs, ServerTemplate()), self._settings.max_prompt_tokens)

    def engine(self, cleanup: ExitStack) -> Engine:
        server = cleanup.enter_context(closing(Server(self._server)))
        arguments = self._settings.template_args
        extra = ({"chat_template_kwargs": arguments} if arguments else {}) | self._server.extra
        return ServerEngine(server, self._settings.model, extra)

    def chat(self, prompt_tokens: int, cleanup: ExitStack) -> tuple[ServerTemplate, Engine]:
        return ServerTemplate(), self.engine(cleanup)


class _Local:
    def __init__(self, settings: EvaluationSettings, wording: int | None) -> None:
        require_extra("train", "evaluating a local model")
        if settings.engine == "vllm":
            require_extra("vllm", "--engine vllm")
        from verihub.models.tokenizer import Tokenizer, model_identity

        self._settings = settings
        self._path = Path(settings.model).expanduser().absolute()
        self._recipe, self._checkpoint = _saved_run(self._path)
        self._is_adapter = not self._checkpoint and is_adapter(self._path)
        if self._recipe and self._checkpoint:
            run = RunFolder(self._checkpoint.path.parents[1])
            self._tokenizer = _base_of(run, self._recipe)
            base = self._tokenizer.revision
            short = digest(short_identity(base), (self._checkpoint.path.name, as_begun(run)))
            self.revision = f"{short}-{digest(base, self._checkpoint.verify_weights())}"
            self._checkpoint.warn_if_unchecked()
        elif self._is_adapter:
            self._base = _base_of_adapter(self._path)
            self._tokenizer = Tokenizer(*self._base, adapter=self._path)
            self.revision = digest(self._tokenizer.revision, model_identity(str(self._path), None))
        else:
            self._tokenizer = Tokenizer(str(self._path) if self._path.is_dir() else settings.model, settings.revision)
            self.revision = self._tokenizer.revision
        self._prompt_tokens = self._tokenizer.prompt_limit(settings.max_prompt_tokens, settings.max_tokens)
        self.template_wording = self._tokenizer.template_wording = wording or self._trained_wording()

    def _trained_wording(self) -> int:
        from verihub.trainer.export.prompting import exported_wording

        if self._recipe and self._checkpoint and WORDED & set(map(self._recipe.template_of, self._recipe.envs)):
            return stored_wording(read_record(RunFolder(self._checkpoint.path.parents[1]).manifest))
        return exported_wording(self._path)

    def prompter(self, envs: Mapping[str, Environment]) -> Prompter:
        arguments = (self._recipe.template_args if self._recipe else {}) | self._settings.template_args
        template = functools.partial(Template, tokenizer=self._tokenizer, arguments=arguments)
        self._prompter = Prompter(envs, {env: template(self._template(env)) for env in envs}, self._prompt_tokens)
        return self._prompter

    def _template(self, env: str) -> TemplateName:
        from verihub.trainer.export.prompting import exported_template

        if self._settings.template:
            return self._settings.template
        return self._recipe.template_of(env) if self._recipe else exported_template(self._path, env)

    def engine(self, cleanup: ExitStack) -> Engine:
        return self._engine(self._prompter.longest_held_out, cleanup)

    def chat(self, prompt_tokens: int, cleanup: ExitStack) -> tuple[Template, Engine]:
        return Template("chat", self._tokenizer), self._engine(min(prompt_tokens, self._prompt_tokens), cleanup)

    def _engine(self, prompt_tokens: int, cleanup: ExitStack) -> Engine:
        from verihub.engines.torch.engine import TorchEngine
        from verihub.engines.vllm.replica import VllmReplica
        from verihub.models.policy import check_tensors, load_policy
        from verihub.trainer.export.model import export, save_merged
        from verihub.trainer.planning.hardware import this_node
        from verihub.trainer.planning.layout import settled_compute

        settings = self._settings
        model = ModelSettings.parse(
            {"model": self._tokenizer.name, **settings.model_dump(include={"revision", "device"})}, "eval"
        )
        model = model.model_copy(update=settled_compute(model, [this_node(model.device)]))
        if self._checkpoint or self._is_adapter:
            scratch = RunFolder(Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="verihub-"))))
            if self._recipe and self._checkpoint:
                dtype = "bfloat16" if self._recipe.dtype == "bfloat16" else model.dtype
                trained = self._recipe.model_copy(update={"dtype": dtype})
                export(trained, self._checkpoint.path, scratch, self._tokenizer)
            else:
                base = ModelSettings(**self._base._asdict(), dtype=model.dtype)
                save_merged(base, self._path, scratch.model, self._tokenizer)
            model = model.model_copy(update={"model": str(scratch.model), "revision": None})
        options = EngineSettings(backend=settings.engine, tensor_parallel=settings.tensor_parallel)
        max_length = prompt_tokens + settings.max_tokens
        if settings.engine == "vllm":
            check_tensors(model)
            return VllmReplica(model, options, max_length)
        return TorchEngine(load_policy(model, max_length, master_weights=False), self._tokenizer, options)


def _saved_run(path: Path) -> tuple[Recipe | None, Checkpoint | None]:
    """The recipe and the checkpoint, if the path is a checkpoint, or a run, which stands for its latest one."""
    is_checkpoint = path.parent.name == "checkpoints" and path.is_dir()
    run = RunFolder(path.parents[1] if is_checkpoint else path)
    if not run.manifest.is_file():
        return None, None
    recipe, saved = saved_recipe(run), list(Checkpoints(run).saved().values())
    if is_checkpoint:
        return recipe, Checkpoint(path)
    if not saved:
        raise InputError(f"{path} has no checkpoint. If it has finished, give {run.model}.")
    if fault := missing_checkpoint(run):
        raise InputError(f"cannot evaluate {path}: {fault} Give {saved[-1].path}, or if it has finished, {run.model}.")
    return recipe, saved[-1]


def _base_of_adapter(adapter: Path) -> Base:
    """The base of an adapter. For a run's own adapter, it is the model that the run began with."""
    if adapter != (run := RunFolder(adapter.parent)).adapter or not run.manifest.is_file():
        return base_of_adapter(adapter)
    base = _base_of(run, saved_recipe(run))
    return Base(base.name, None if Path(base.name).is_dir() else base.revision)


def _base_of(run: RunFolder, recipe: Recipe) -> "Tokenizer":
    """The tokenizer of the model that the run began with, which supplies whatever a checkpoint lacks."""
    from verihub.models.tokenizer import Tokenizer

    stored, base = read_record(run.manifest)["model_revision"], Path(recipe.model)
    load = functools.partial(Tokenizer, recipe.model, adapter=recipe.first_adapter)
    if not (base.is_absolute() or base.is_dir()):
        return load(stored)  # The commit on the Hub, wherever its branch is now.
    if not (base.is_dir() and same_model(stored, (tokenizer := load()).revision)):
        raise InputError(
            f"{run.path} was trained from {base}, which has changed or is gone. Put the old files back, or if the run "
            f"has finished, give {run.model}, which stands alone."
        )
    return tokenizer
