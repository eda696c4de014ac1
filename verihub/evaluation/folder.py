"""The folder of an evaluation. See docs/evaluation.md."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from verihub.core.runfolder import RunFolder, atomic_file, read_log, read_record
from verihub.core.types import Record
from verihub.trainer.state.moves import found_again


class EvalFolder(RunFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.manifest = path / "eval.json"


def saved_manifest(folder: EvalFolder) -> Record:
    """The manifest, with the paths that its entries' files have now."""
    manifest = read_record(folder.manifest)
    entries = found_again({"envs": entries_in(manifest)}, folder)["envs"]
    return manifest | {"envs": {env_id: own | {"entry": entries[env_id]} for env_id, own in manifest["envs"].items()}}


def entries_in(manifest: Record) -> dict[str, Record]:
    return {env_id: own["entry"] for env_id, own in manifest["envs"].items()}


def saved_groups(path: Path, wanted: Callable[[Record], bool] = lambda _: True) -> Iterator[list[Record]]:
    """The episodes of each task, which are on lines next to each other. A line that a crash cut short is left out."""
    return (
        list(group) for _, group in itertools.groupby(filter(wanted, read_log(path, needs=("env", "index"))), address)
    )


def summarised_groups(folder: EvalFolder) -> Iterator[list[Record]]:
    """The groups that the summary covers. The log may also hold the tasks of an earlier, larger `-n`."""
    envs = read_record(folder.manifest)["envs"]
    asked = {env: set(described["asked"]) for env, described in envs.items() if "asked" in described}
    return saved_groups(folder.log_path("episodes"), lambda e: e["env"] not in asked or e["index"] in asked[e["env"]])


def address(record: Mapping[str, Any]) -> tuple[str, int]:
    return record["env"], record["index"]


def keep_only(path: Path, groups: Iterable[list[Record]]) -> None:
    """Replace the log with `groups`, which may still be reading from it."""
    with atomic_file(path) as partial, partial.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for group in groups for record in group)
