"""Data sets on the Hugging Face Hub. Only data files are fetched, and no loading script is run."""

import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import Field

from verihub.core.errors import InputError, describe, unknown_name
from verihub.core.yamlfile import MAX_BYTES, parse_yaml
from verihub.data.folders import is_incidental, words_in
from verihub.data.formats.readers import SUFFIXES, suffix
from verihub.data.split_names import says_held_out
from verihub.data.task_file import RowSettings

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing", "eval", "evaluation"},
}

_Splits = dict[str, list[str]]


class HubSettings(RowSettings):
    """Tasks from a data set on the Hugging Face Hub."""

    hub: str
    """The id of the data set, such as `openai/gsm8k`. Only its data files are fetched, and no loading script is run."""
    revision: str | None = Field(None, coerce_numbers_to_str=True)
    """The branch, tag or commit to fetch. By default it is `main`."""
    config: str | list[str] | None = None
    """The data set's config, or a list of configs to join. It may be left out if the data set has only one config, or a
    default.
    """
    split: str | None = None
    """The split to read. By default it is `train`, or the only split. A split with a name such as `test` is held out
    whole.
    """
    test_split: str | None = None
    """The split to hold out. By default it is `test`, if there is one and neither `split` nor `test_fraction` is set.
    """
    data_files: str | list[str] | None = None
    """Files of the data set, or glob patterns for them. They take the place of `config`, `split` and `test_split`."""

    def files(self) -> tuple[list[Path], list[Path]]:
        """The files to train on, and the files that are held out. A test set has only the second kind."""
        repository = _Repository(self.hub, self.revision)
        if self.data_files:
            if self.config or self.split or self.test_split:
                raise InputError(f"{self.hub}: tasks.data_files names the files, so leave out config and the splits")
            return list(map(repository.fetch, repository.named(self.data_files))), []
        train: list[str] = []
        test: list[str] = []
        is_test_set = True
        for splits in repository.configs(self.config):
            name = self.split or (next(iter(splits)) if len(splits) == 1 else "train")
            by_default = not self.split and name != "test" and "test_fraction" not in self.model_fields_set
            held_out = self.test_split or ("test" if by_default and "test" in splits else None)
            is_test_set &= says_held_out(name) and not held_out
            for wanted, names in ((name, train), (held_out, test)):
                if wanted and not splits.get(wanted):
                    raise InputError(f"{self.hub}: {unknown_name('split', wanted, filter(splits.get, splits))}")
                names += splits[wanted] if wanted else []
        if is_test_set:
            train, test = [], train
        return list(map(repository.fetch, train)), list(map(repository.fetch, test))


class _Repository:
    def __init__(self, name: str, revision: str | None) -> None:
        import huggingface_hub

        self._hub, self._name, self._revision = huggingface_hub, name, revision
        self._cached: Path | None = None
        try:
            self._files = huggingface_hub.list_repo_files(name, repo_type="dataset", revision=revision)
        except Exception as error:  # The client raises those of its HTTP library too.
            self._cached = self._cached_folder(error)
            self._files = [str(file.relative_to(self._cached)) for file in self._cached.rglob("*") if file.is_file()]

    def _cached_folder(self, cause: Exception) -> Path:
        constants = self._hub.constants
        root = Path(constants.HF_HUB_CACHE, f"datasets--{self._name.replace('/', '--')}")
        reference = root / "refs" / (self._revision or "main")
        folder = root / "snapshots" / (reference.read_text().strip() if reference.is_file() else str(self._revision))
        if not folder.is_dir():
            raise self._unavailable(cause)
        return folder

    def _unavailable(self, cause: Exception) -> InputError:
        return InputError(
            f"cannot download the data set '{self._name}' ({describe(cause):.300}). Check its id and your connection; "
            "a gated one needs `hf auth login`. To use a copy of your own, set tasks.path, or --tasks FILE."
        )

    def fetch(self, file: str) -> Path:
        if self._cached:
            return self._cached / file
        try:
            return Path(self._hub.hf_hub_download(self._name, file, repo_type="dataset", revision=self._revision))
        except Exception as error:
            raise self._unavailable(error) from None

    def named(self, patterns: str | list[str]) -> list[str]:
        files: list[str] = []
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            if not (found := fnmatch.filter(self._data_files(), pattern)):
                raise InputError(f"{self._name}: {unknown_name('data file', pattern, self._data_files())}")
            files += found
        return list(dict.fromkeys(files))

    def configs(self, wanted: str | list[str] | None) -> list[_Splits]:
        declared = {str(config.get("config_name")): config for config in self._card().get("configs") or []}
        if wanted is None and not declared:
            return [_by_name(self._data_files())]
        if wanted is None:
            wanted = [name for name, c in declared.items() if c.get("default") or name == "default"] or list(declared)
            if len(wanted) > 1:
                raise InputError(f"{self._name} has several configs. Set tasks.config to one of: {', '.join(wanted)}")
        configs = []
        for name in [wanted] if isinstance(wanted, str) else wanted:
            if name in declared:
                configs.append(self._declared(declared[name]))
            elif files := [file for file in self._data_files() if name in PurePosixPath(file).with_suffix("").parts]:
                configs.append(_by_name(files))
            else:
                raise InputError(f"{self._name}: {unknown_name('config', name, declared)}")
        return configs

    def _card(self) -> dict[str, Any]:
        text = self.fetch("README.md").read_text("utf-8", "replace") if "README.md" in self._files else ""
        try:
            card = (
                parse_yaml(text[3:].partition("\n---")[0][:MAX_BYTES], "", saved=True)
                if text.startswith("---")
                else None
            )
        except InputError:
            card = None
        return card if isinstance(card, dict) else {}

    def _data_files(self) -> list[str]:
        files = sorted(f for f in self._files if suffix(Path(f)) in SUFFIXES and not is_incidental(PurePosixPath(f)))
        if not files:
            raise InputError(f"{self._name} has no data files that can be read ({', '.join(SUFFIXES)})")
        return files

    def _declared(self, config: dict[str, Any]) -> _Splits:
        def matching(patterns: str | list[str]) -> list[str]:
            listed = [patterns] if isinstance(patterns, str) else patterns
            paths = [str(PurePosixPath(config.get("data_dir", ""), pattern)) for pattern in listed]
            return [file for file in self._data_files() if any(fnmatch.fnmatchcase(file, path) for path in paths)]

        given = config.get("data_files")
        if given is None:
            return _by_name(matching("*"))
        if isinstance(given, list) and all(isinstance(each, dict) for each in given):
            return {str(each["split"]): matching(each["path"]) for each in given}
        return {"train": matching(given)}


def _by_name(files: list[str]) -> _Splits:
    """Sort files into splits by their names, as the Hub does where a card declares none."""
    splits = {split: [f for f in files if words & words_in(PurePosixPath(f))] for split, words in _SPLIT_WORDS.items()}
    return {split: found for split, found in splits.items() if found} or {"train": files}
