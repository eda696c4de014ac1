"""Make a bundle: write its own recipe, registry and records without the author's paths, and archive them."""

import json
import logging
import os
import re
import string
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, get_args

from verihub.bundles import manifest as names
from verihub.bundles.archive import write_archive
from verihub.bundles.gathering import Gathered
from verihub.bundles.layout import STORED_AT
from verihub.bundles.manifest import PROJECT, RECORDS, BundledFile, Manifest, Omission
from verihub.bundles.needs import files_under
from verihub.bundles.private import REMOVED, Replacer, keys_in, keys_of_this_process
from verihub.bundles.subject import BundleSubject
from verihub.core.errors import InputError
from verihub.core.runfolder import FORMAT_VERSION, Log, RunFolder, read_record, write_record
from verihub.core.types import Record
from verihub.core.yamlfile import dump_yaml, read_yaml
from verihub.data.given_rows import is_rows_file
from verihub.trainer.config.places import places_in, with_places
from verihub.trainer.state.manifest import recorded_revisions
from verihub.trainer.state.provenance import sha256, versions
from verihub.trainer.state.revisions import pinned

logger = logging.getLogger(__name__)

_OF_A_RUN = ("summary.json", "timing.json", "hacking.json", *(f"{log}.jsonl" for log in get_args(Log)))
_OF_A_STUDY = ("study.json", "results.*", "results_*.csv", "heat_map.*")


def pack(subject: BundleSubject, out: Path, weights: bool, trained: bool, include: Sequence[Path]) -> Manifest:
    gathered = Gathered(subject, weights, include)
    with tempfile.TemporaryDirectory(prefix="verihub-") as scratch:
        packer = _Packer(subject, gathered, Path(scratch), trained)
        manifest = packer.write()
        write_archive(out, {names.NAME: Path(scratch, names.NAME), **packer.members})
    return manifest


class _Packer:
    def __init__(self, subject: BundleSubject, gathered: Gathered, scratch: Path, trained: bool) -> None:
        self._subject, self._gathered, self._layout, self._scratch = subject, gathered, gathered.layout, scratch
        self._left_out = list(gathered.left_out)
        self._runs = {run: f"{RECORDS}/runs/{run.path.name}" if subject.study else RECORDS for run in subject.runs}
        self._revisions = {key: commit for run in self._runs for key, commit in recorded_revisions(run).items()}
        self._start = self._layout.name(subject.study_folder) if subject.study_folder else PROJECT
        self._labels: dict[str, str] = {}
        keys = {key: name for name, key in keys_in([subject.registry, subject.study, *subject.runs.values()])}
        for name in sorted(set(keys.values())):
            why = f"it may be a secret, so it reads {REMOVED}. Put your own in its place"
            self._left_out.append(Omission(what=f"the value of `{name}`", why=why))
        self._keys = dict.fromkeys([*keys, *keys_of_this_process()], REMOVED)
        self.members = {**gathered.files, **gathered.weights}
        exports = self._exports() if trained else {}
        self.members |= exports
        self._check_size({*gathered.weights, *exports})

    def write(self) -> Manifest:
        start = self._write_settings()
        self._write_records()
        self._warn_of_paths()
        gathered, manifests = self._gathered, [read_record(run.manifest) for run in self._runs]
        used = self._versions(manifests)
        self._write("requirements.txt", "".join(self._requirements(used)))
        kind = "study" if self._subject.study else "run"
        readme = string.Template(Path(__file__).with_name("README.template").read_text())
        left_out = "".join(f"- {each.what}: {each.why}.\n" for each in self._left_out) or "Nothing.\n"
        self._write("README.md", readme.substitute(kind=kind, start=start, python=used["python"], left_out=left_out))
        manifest = Manifest.model_validate(
            {
                "format_version": FORMAT_VERSION,
                "kind": kind,
                "start": start,
                "versions": used,
                "verihub_source": manifests[0].get("verihub_source"),
                "packages_included": gathered.packages_included,
                "machine": manifests[0].get("machine", {}),
                "revisions": self._revisions,
                "models": gathered.models,
                "changed": gathered.changed,
                "left_out": self._left_out,
                "files": {
                    name: BundledFile(sha256=sha256(path), bytes=path.stat().st_size)
                    for name, path in sorted(self.members.items())
                },
            }
        )
        write_record(self._scratch / names.NAME, manifest.model_dump())
        return manifest

    def _exports(self) -> dict[str, Path]:
        folders = [(name, run, folder) for run, name in self._runs.items() for folder in (run.model, run.adapter)]
        found = {
            f"{name}/{file.relative_to(run.path)}": file
            for name, run, folder in folders
            if folder.is_dir()
            for file in files_under(folder)
        }
        if not found:
            self._left_out.append(Omission(what="the trained models", why="the runs kept none"))
        return found

    def _check_size(self, weights: set[str]) -> None:
        sizes = {path: path.stat().st_size for path in (*self.members.values(), *dict(self._records()).values())}
        of_weights = {self.members[name] for name in weights}
        for limit, own in (
            (names.MAX_BYTES, {path: size for path, size in sizes.items() if path not in of_weights}),
            (names.MAX_BYTES_WITH_WEIGHTS, sizes),
        ):
            if sum(own.values()) > limit:
                largest = max(own, key=own.__getitem__)
                raise InputError(
                    f"the bundle would hold {sum(own.values()) / 2**30:.1f} GiB, and the limit is "
                    f"{names.MAX_BYTES >> 30} GiB, or {names.MAX_BYTES_WITH_WEIGHTS >> 30} with weights. The largest "
                    f"file is {largest}. Large models and data sets belong on the Hub, where a bundle pins them."
                )

    def _new(self, name: str) -> Path:
        if name in self._gathered.files and name.endswith(".yaml"):
            logger.warning("Your code names %s, and the bundle has its own in that place.", name)
        self.members[name] = path = self._scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _write(self, name: str, text: str) -> None:
        self._new(name).write_text(text, encoding="utf-8")

    def _write_settings(self) -> str:
        """Returns the name of the file to start from."""
        subject, start = self._subject, self._start
        recipe, entries = subject.recipe, {"envs": subject.registry.get("environments", {})}
        if not subject.study:  # A study's arms may change its models, so its file lists their commits instead.
            recipe, entries = pinned(recipe, self._revisions), pinned(entries, self._revisions)
        judges = {name: self._portable(each, PROJECT) for name, each in subject.registry.get("judges", {}).items()}
        registry = {"judges": judges} if judges else {}
        self._write(
            f"{PROJECT}/registry.yaml", dump_yaml(registry | {"environments": self._portable(entries, PROJECT)["envs"]})
        )
        self._write(f"{start}/recipe.yaml", dump_yaml(self._portable(recipe, start)))
        if not subject.study:
            return f"{start}/recipe.yaml"
        study = {"recipe": "recipe.yaml", **self._in_arms(subject.study), "revisions": self._revisions}
        self._write(f"{start}/study.yaml", dump_yaml(self._portable(study, start)))
        return f"{start}/study.yaml"

    def _portable(self, settings: Record, start: str) -> Record:
        """The settings with paths relative to the bundle's folder `start`, and with secrets removed."""
        moved = {str(place.path): self._layout.relative(place.path, start) for place in places_in(settings)}
        # The user's code opens these itself, from the folder that a repeat runs in.
        named = {str(path): self._layout.relative(path, PROJECT) for path in self._gathered.named}
        portable: Record = Replacer(named | moved | self._keys).in_values(settings)
        return portable

    def _in_arms(self, value: Any) -> Any:
        """Rewrite the paths in a study's arms. One that still leads to its file is kept, since it labels a row."""
        if isinstance(value, dict):
            return {key: self._in_arms(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._in_arms, value))
        if not isinstance(value, str) or not value:
            return value
        written, colon, function = value.rpartition(":") if re.search(r"/.*:\w+$", value) else (value, "", "")
        path = Path(os.path.normpath(Path(self._subject.study_folder or "", os.path.expanduser(written))))  # noqa: PTH111
        for own in self._paths():
            is_named = own == path or (own.name == value and is_rows_file(own))
            if is_named and os.path.normpath(new := self._layout.relative(own, self._start)) != os.path.normpath(
                written
            ):
                self._labels[written] = new
                return new + colon + function
        return value

    def _paths(self) -> list[Path]:
        places = (place for settings in self._subject.runs.values() for place in places_in(settings))
        return [*dict.fromkeys(place.path for place in places if place.kind != "code"), *self._gathered.files.values()]

    def _records(self) -> Iterator[tuple[str, Path]]:
        """The logs and results to include.

        Only verihub's own files count, since a user may keep anything beside them.
        """
        for run, name in self._runs.items():
            yield from ((f"{name}/{each}", run.path / each) for each in _OF_A_RUN if (run.path / each).is_file())
            yield from ((f"{name}/tasks/{file.name}", file) for file in run.path.glob("tasks/*") if is_rows_file(file))
        for pattern in _OF_A_STUDY if self._subject.study else ():
            yield from ((f"{RECORDS}/{file.name}", file) for file in self._subject.folder.glob(pattern))

    def _write_records(self) -> None:
        paths = self._replacements()
        everywhere = Replacer(paths | self._keys)
        # A task or a reply may speak of /data too, and a repeat is compared with those.
        in_logs = Replacer({old: new for old, new in paths.items() if old.count("/") > 1} | self._keys)
        in_results = Replacer(paths | self._labels | self._keys)
        for name, file in self._records():
            replace = in_logs if file.suffix == ".jsonl" else in_results if file.stem[:7] == "results" else everywhere
            self._copy(file, name, Replacer({}) if is_rows_file(file) else replace)
        for name, file in self._gathered.files.items():
            if file.name == "audit.jsonl":
                self._copy(file, name, in_logs)
        for run in self._gathered.runs_read:
            self._write_run_read(run, in_logs)
        for name, file in list(self.members.items()):
            if name.startswith(RECORDS) and file.name in ("adapter_config.json", "README.md"):
                self._copy(file, name, everywhere)
        for run, name in self._runs.items():
            settings = with_places(self._subject.runs[run], lambda p: Path(STORED_AT, self._layout.name(p.path)))
            self._write(f"{name}/recipe.yaml", dump_yaml(everywhere.in_values(settings)))
            manifest = everywhere.in_values(read_record(run.manifest)) | {"location": f"{STORED_AT}/{name}"}
            self._write(f"{name}/run.json", json.dumps(manifest, indent=2) + "\n")

    def _write_run_read(self, run: RunFolder, in_logs: Replacer) -> None:
        """Write what a method reads of another run. The rest of its manifest and recipe has the author's paths."""
        hashes = {key: value for key, value in read_record(run.manifest).items() if key in ("format_version", "envs")}
        self._write(self._layout.name(run.manifest), json.dumps(hashes, indent=2) + "\n")
        rollout = {key: value for key, value in read_yaml(run.recipe).items() if key == "rollout"}
        self._write(self._layout.name(run.recipe), dump_yaml(rollout))
        self._copy(episodes := run.log_path("episodes"), self._layout.name(episodes), in_logs)

    def _copy(self, file: Path, name: str, replace: Replacer) -> None:
        with file.open("rb") as old, self._new(name).open("wb") as new:
            for line in old:
                new.write(replace(line.decode(errors="surrogateescape")).encode(errors="surrogateescape"))

    def _replacements(self) -> dict[str, str]:
        """The path to write for each folder that the records may name, as it is now or was before a move."""
        found = {str(path): "/elsewhere" for path in (Path.home(), Path(sys.prefix)) if path.name}
        for run, name in self._runs.items():
            manifest, now = read_record(run.manifest), self._subject.runs[run]
            for written, settings in ((read_yaml(run.recipe), now), ({"model": manifest["model"]}, now)):
                for old, new in zip(places_in(written), places_in(settings), strict=False):
                    found[str(old.path)] = f"{STORED_AT}/{self._layout.name(new.path)}"
            for judge in (judge for own in manifest.get("judges", {}).values() for judge in own):
                for place in places_in(judge):
                    found.setdefault(str(place.path), f"/elsewhere/{place.path.name}")
            found |= dict.fromkeys([str(run.path), manifest.get("location", str(run.path))], f"{STORED_AT}/{name}")
        found |= {str(folder): f"{STORED_AT}/{name}" for folder, name in self._layout.folders.items() if folder.name}
        if self._subject.study:
            for each in read_record(self._subject.folder / "results.json")["runs"]:
                found[each["path"]] = f"{STORED_AT}/{RECORDS}/runs/{PurePosixPath(each['path']).name}"
                found.setdefault(str(PurePosixPath(each["path"]).parents[1]), f"{STORED_AT}/{RECORDS}")
        return {old: new for old, new in found.items() if old.startswith("/") and old != "/"}

    def _warn_of_paths(self) -> None:
        """Warn of a module that holds a local path, since the user's files are bundled unchanged."""
        folders = [f"{path}/".encode() for path in (self._layout.home, Path.home()) if len(path.parts) > 2]
        for file in self._gathered.files.values():
            if file.suffix == ".py" and any(folder in file.read_bytes() for folder in folders):
                logger.warning("%s holds a path of this machine, which no other will have.", file)

    def _versions(self, manifests: Sequence[Record]) -> dict[str, str]:
        """The package versions that the runs recorded. Any that an older run lacks are taken from this machine."""
        used: dict[str, str] = {}
        for manifest in manifests:
            for name, version in manifest["versions"].items():
                if used.setdefault(name, version) != version:
                    why = f"some runs had it, and the bundle pins {used[name]}"
                    self._left_out.append(Omission(what=f"{name} {version}", why=why))
        self._left_out = list(dict.fromkeys(self._left_out))
        return used | {name: version for name, version in versions(self._gathered.packages).items() if name not in used}

    def _requirements(self, used: dict[str, str]) -> Iterator[str]:
        included = self._gathered.packages_included
        for name, version in used.items():
            public, _, build = version.partition("+")  # An index has no such builds as 2.13.0+cpu.
            if name == "python" or name in included:
                yield f"# {name} {version}{', whose modules are in this bundle' * (name in included)}\n"
            else:
                yield f"{name}=={public}{f'  # It was {version}.' * bool(build)}\n"
