"""Choose the author's files that go in a bundle. Only what something names goes in."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from verihub.bundles import needs
from verihub.bundles.layout import BundleLayout
from verihub.bundles.manifest import MAX_FILES, ModelFolder, Omission
from verihub.bundles.private import is_private, line_with_a_key, names_a_key
from verihub.bundles.subject import BundleSubject
from verihub.core.checksums import same_model
from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.imports import is_read_from_its_folder
from verihub.core.runfolder import RunFolder, read_record
from verihub.core.types import Record
from verihub.data.given_rows import is_rows_file
from verihub.envs.registry.locations import plugin_folders
from verihub.trainer.config.places import Place, own_code, own_references, places_in
from verihub.trainer.state.provenance import identity_of, imports_of, sha256, versions


class Gathered:
    def __init__(self, subject: BundleSubject, weights: bool, include: Sequence[Path]) -> None:
        self._subject, self._include = subject, [path.parent.resolve() / path.name for path in include]
        self._manifests = [(read_record(run.manifest), settings) for run, settings in subject.runs.items()]
        recipes = [*subject.runs.values(), *filter(None, [subject.base])]
        self._recipes = list({digest({**each, "seed": 0}): each for each in recipes}.values())
        self._places = list(dict.fromkeys(place for each in self._recipes for place in places_in(each)))
        self._code = list(map(imports_of, self._recipes))
        self.layout = BundleLayout(self._home())
        self.files: dict[str, Path] = {}
        self.weights: dict[str, Path] = {}
        self.runs_read: list[RunFolder] = []
        """Other runs whose episodes an algorithm reads."""
        self.named: list[Path] = []
        """The paths that an entry's options name."""
        self.models: list[ModelFolder] = []
        self.left_out: list[Omission] = []
        self.changed: list[str] = []
        self.packages = sorted({package for code in self._code for package in code.packages})
        self.packages_included = [
            name for name in versions(self.packages) if name != "python" and is_read_from_its_folder(name)
        ]

        modules = self._add_code()
        self._note_changes([*modules, *self._add_tasks()])
        for place in self._places:
            if place.kind == "model":
                self._add_model(place, weights)
        self._add_named(modules)
        self._note_notebooks()

    def _home(self) -> Path:
        """The project's folder: the highest that has the user's code and holds the study's file."""
        packages = [*plugin_folders(), *(origin for code in self._code for origin in code.files.values() if origin)]
        own = [place for place in self._places if not any(map(place.path.is_relative_to, packages))]
        roots = [place.path for place in own if place.kind == "code"]
        if start := self._subject.study_folder:
            return min((root for root in [start, *roots] if start.is_relative_to(root)), key=lambda p: len(p.parts))
        tasks = [place.path.parent for place in own if place.kind == "tasks" and not is_rows_file(place.path)]
        return next(iter([*sorted(roots, key=lambda root: len(root.parts)), *tasks]), self._subject.folder / "tasks")

    def _add(self, files: Iterable[Path]) -> list[Path]:
        added = []
        for file in files:
            self.files[self.layout.name(file)] = file
            added.append(file)
            if len(self.files) > MAX_FILES:
                raise InputError(f"with {file.parent}, the bundle is over the limit of {MAX_FILES:,} files")
        return added

    def _add_code(self) -> list[Path]:
        modules = {file: origin for code in self._code for file, origin in code.files.items()}
        for origin in filter(None, modules.values()):
            self.layout.add_package(origin)
        for root in sorted(place.path for place in self._places if place.kind == "code"):
            self.layout.add_folder(root)
        for name in sorted({name for code in self._code for name in code.unknown}):
            raise InputError(f"the module '{name}' is neither in its project nor installed. Put it back to bundle it.")
        for file in modules:
            if file not in self._include and (line := line_with_a_key(file)):
                raise InputError(
                    f"{file}, line {line}: this looks like a key, and a bundle is for others to read. Take the key "
                    f"from an environment variable, or if it is none, pass --include {file}."
                )
        return self._add(modules)

    def _add_tasks(self) -> list[Path]:
        added = []
        for place in (place for place in self._places if place.kind in ("tasks", "audit")):
            if not place.found:
                raise InputError(f"{place.path}: No such file. The runs used it, so put it back to bundle them.")
            self.layout.name(place.path)  # First, so that the files of a folder stay together.
            if place.kind == "tasks" and (run := RunFolder(place.path)).manifest.is_file():
                self.runs_read.append(run)
                if not (episodes := run.log_path("episodes")).is_file():
                    raise InputError(f"{episodes}: No such file. The runs used it, so put it back to bundle them.")
                self._add([episodes])
                continue
            audit = place.path / "audit.jsonl" if place.path.is_dir() else place.path
            added += self._add(needs.task_files(place.path) if place.kind == "tasks" else [audit])
        entries = {digest(e["tasks"]): (name, e) for each in self._recipes for name, e in each["envs"].items()}
        self._add(file for entry in entries.values() for file in needs.databases(*entry))
        return added

    def _add_model(self, place: Place, weights: bool) -> None:
        from verihub.models.tokenizer import model_files

        folder, name = place.path, self.layout.name(place.path)
        recorded = [own["model_revision"] for own, settings in self._manifests if settings["model"] == str(folder)]
        recorded += [each["identity"] for each in self._recorded(folder.name) if "identity" in each]
        if not place.found and (weights or not recorded):
            raise InputError(f"the model {folder} is gone. Put it back to bundle what was made with it.")
        identity = identity_of(folder) if place.found else recorded[0]
        if recorded and not any(same_model(each, identity) for each in recorded):
            self.changed += [name] * weights
            identity = recorded[0]
        self.models.append(ModelFolder(path=name, identity=identity, is_included=weights))
        if weights:
            inner = folder.glob("[0-9]_*/*.json")  # An embedding model's pooling is set in these.
            files = [file for file in (*model_files(folder), *inner) if not is_private(file, folder)]
            self.weights |= {self.layout.name(file): file for file in files}
        else:
            why = f"a repeat needs it. Bundle with --weights, or send it apart, for --model DIR or to put at {name}"
            self.left_out.append(Omission(what=f"the local model {folder.name}", why=why))

    def _add_named(self, modules: Sequence[Path]) -> None:
        home, entries = self.layout.home, (entry for each in self._recipes for entry in each["envs"].values())
        options = [each for entry in entries for each in needs.named_by_entry(entry, home)]
        self.named = list(dict.fromkeys(path for _, path in options))
        of_keys = {path for key, path in options if names_a_key(key)}
        in_code = (path for module in modules for path in needs.named_by_code(module, home))
        for path in self._include:
            if not path.exists():
                raise InputError(f"--include {path}: No such file.")
        for path in dict.fromkeys([*self.named, *in_code, *self._include]):
            own = self.layout.name(path)
            is_wide = not path.is_relative_to(home) or self._subject.folder.is_relative_to(path)
            if path.is_dir() and is_wide and path not in self._include:
                why = "the folder is outside the project, or holds its runs. If it is needed, name it with --include"
                self.left_out.append(Omission(what=own, why=why))
                continue
            for file in needs.files_under(path):
                if file in self._include or not (path in of_keys or is_private(file, home) or line_with_a_key(file)):
                    self._add([file])
                elif (name := self.layout.name(file)) not in self.files:
                    why = "it may hold a secret. If it does not, name it with --include"
                    self.left_out.append(Omission(what=name, why=why))

    def _recorded(self, name: str) -> list[Record]:
        return [each for manifest, _ in self._manifests for each in manifest.get("files", ()) if each["name"] == name]

    def _note_changes(self, files: Iterable[Path]) -> None:
        known: dict[str, set[str]] = {}
        for each in (each for manifest, _ in self._manifests for each in manifest.get("files", ())):
            known.setdefault(each["name"], set()).add(each.get("sha256", ""))
        self.changed += [self.layout.name(f) for f in files if f.name in known and sha256(f) not in known[f.name]]

    def _note_notebooks(self) -> None:
        sections = (each for recipe in self._recipes for entry in recipe["envs"].values() for each in own_code(entry))
        names = [str(section.get("generator") or section.get("name")) for section in sections]
        names += [name for recipe in self._recipes for name in own_references(recipe)]
        for name in sorted(
            {name.partition(":")[2].partition("#")[0] for name in names if name.startswith("__main__:")}
        ):
            why = "it was defined in a notebook, and has no file. Move it to a module, and train again"
            self.left_out.append(Omission(what=f"the function {name}", why=why, stops_a_repeat=True))
