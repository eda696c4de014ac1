"""What an evaluation is made with. One that goes on keeps the commits that it began with."""

from collections.abc import Mapping
from contextlib import ExitStack, closing

from verihub.core.runfolder import read_record
from verihub.core.types import Record
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec
from verihub.evaluation.folder import EvalFolder, entries_in
from verihub.evaluation.settings import EvaluationSettings
from verihub.trainer.state.moves import location
from verihub.trainer.state.provenance import machine, made_with
from verihub.trainer.state.revisions import Judges, Revisions, addresses, judges_of, pinned, resolved_revisions


class EvalOrigins:
    def __init__(self, folder: EvalFolder, envs: Mapping[str, Environment], settings: EvaluationSettings) -> None:
        self._folder, self._envs, self._settings = folder, envs, settings
        self._saved = saved = read_record(folder.manifest) if folder.manifest.exists() else {}
        self._model = {} if settings.server else settings.model_dump(include={"model", "revision"})
        self._entries = {env_id: env.spec.model_dump(mode="json") for env_id, env in envs.items()}
        self._revisions: Revisions = saved.get("revisions", {})
        self.judges: Judges = saved.get("judges") or judges_of(entries_in(saved) if saved else self._entries)

    @property
    def pinned_settings(self) -> EvaluationSettings:
        return self._settings.model_copy(update=pinned(self._model, self._revisions))

    @property
    def pinned_entries(self) -> dict[str, Record]:
        return dict(pinned({"envs": self._entries}, self._revisions)["envs"])

    def pinned_envs(self, cleanup: ExitStack) -> dict[str, Environment]:
        envs = dict(self._envs)
        for env_id, entry in self.pinned_entries.items():
            if entry != self._entries[env_id]:
                envs[env_id] = cleanup.enter_context(closing(Environment(env_id, EnvSpec.parse(entry, env_id))))
        return envs

    def record(self, model_revision: str, envs: Mapping[str, Environment]) -> Record:
        """The manifest's record of versions and commits, which it also pins. `envs` must have started."""
        settings = {**self._model, "envs": self._entries}
        known = {**self._revisions, **dict.fromkeys(addresses(self._model), model_revision)}
        self._revisions = resolved_revisions(settings, envs, known)
        found = made_with(settings, envs, [self._settings.engine])
        if not self._settings.server:
            import torch

            found["machine"] = machine(torch.get_num_threads(), self._settings.device)
        as_begun = {key: self._saved.get(key, value) for key, value in found.items()}
        return {**as_begun, "revisions": self._revisions, "judges": self.judges, **location(self._folder)}
