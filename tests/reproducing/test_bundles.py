import io
import json
import os
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

import verihub
from tests.support import ROOT, VERIHUB, cli_here, read_jsonl, write_jsonl, write_yaml
from verihub import InputError
from verihub.bundles import manifest as limits
from verihub.bundles.differences import of_runs, of_studies
from verihub.bundles.private import Replacer, is_private, keys_in, line_with_a_key
from verihub.cli import app
from verihub.core.imports import Imports
from verihub.core.yamlfile import read_yaml
from verihub.trainer.config.recipe_files import load_recipe

KEY = "sk-" + "a1" * 20


def unpacked(source, **options):
    shutil.unpack_archive(verihub.bundle(source, "made/paper.tar.gz", **options).path, "there")
    return Path("there/paper").absolute()


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def found_in(folder, text):
    return [name for name in names_in(folder) if text.encode() in (folder / name).read_bytes()]


def change_entry(project, **changes):
    recipe = read_yaml(project / "runs/a/recipe.yaml")
    entry = recipe["envs"]["my/letters-v0"]
    entry |= {key: (entry[key] | own if key == "verifier" else own) for key, own in changes.items()}
    write_yaml(project / "runs/a/recipe.yaml", recipe)


def test_a_bundled_study_gives_the_same_table_in_a_clean_environment(project, tmp_path_factory):
    for name in (".env", "notes.txt", "other.py", "studies/a/notes.txt"):
        (project / name).write_text(f"KEY = '{KEY}'")
    table = (project / "studies/a/results.csv").read_text()
    folder = unpacked(project / "studies/a", weights=True)
    shutil.rmtree(project)
    own = ["data/tasks.jsonl", "graders.py", "helpers/letters.py", "letters.txt", "recipe.yaml", "registry.yaml"]
    assert [name for name in names_in(folder / "project") if not name.startswith("base/")] == [*own, "study.yaml"]
    assert found_in(folder, KEY) == found_in(folder, str(tmp_path_factory.getbasetemp())) == []
    assert list(read_yaml(folder / "project/registry.yaml")["environments"]) == ["my/letters-v0"]

    Path("home").mkdir()
    clean = {"HOME": str(Path("home").absolute()), "PYTHONPATH": str(ROOT)}
    command = [*VERIHUB, "repeat", folder, "--out", "again", "--json"]
    result = subprocess.run(command, env=clean, cwd="home", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    summary = json.loads(result.stdout)
    assert (summary["same"], summary["setup"], summary["results"], summary["compared"]["steps"]) == (True, [], [], 2)
    assert Path("home/again/study/results.csv").read_text() == table

    results = json.loads((folder / "records/results.json").read_text())
    cell = results["tables"][0]["cells"][0]
    cell["value"] += 0.25
    (folder / "records/results.json").write_text(json.dumps(results))
    [found] = of_studies(folder / "records", Path("home/again/study"))["results"]
    assert (found["row"], found["was"] - found["now"]) == (cell["row"], pytest.approx(0.25))
    with pytest.raises(InputError, match="a repeat of another bundle, or of other files"):
        verihub.repeat(folder, "home/again")


def test_a_dry_run_says_what_differs_and_a_missing_model_is_asked_for(project):
    with (project / "helpers/letters.py").open("a") as file:
        file.write("# Edited after the run.\n")
    folder = unpacked(project / "runs/a")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["versions"]["numpy"], manifest["machine"]["processor"] = "0.1", "Z80"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "project/graders.py").write_text("open('/nowhere/at/all', 'w')")
    result = CliRunner().invoke(app, ["repeat", "there", "--dry-run"])
    assert result.exit_code == 1
    assert [line.strip().partition(", and is")[0] for line in result.stdout.splitlines()[1:6]] == [
        "numpy was 0.1",
        "processor was Z80",
        "project/graders.py does not match its checksum",
        "project/helpers/letters.py changed before it was bundled",
        "project/base is missing",
    ]
    given = verihub.repeat("made/paper.tar.gz", model=project / "base", dry_run=True).summary["setup"]
    assert [each["name"] for each in given] == ["project/helpers/letters.py"]
    with pytest.raises(InputError, match=r"lacks the local model project/base.*--model DIR"):
        verihub.repeat("made/paper.tar.gz", "again")
    assert not Path("again").exists()


def test_the_first_step_at_which_a_run_parts_is_named(project):
    shutil.copytree(project / "runs/a", "again")
    first, last = read_jsonl("again/evals.jsonl")
    write_jsonl("again/evals.jsonl", [first, last | {"step": 2}])
    write_jsonl(project / "runs/a/evals.jsonl", [first, last, last | {"step": 2}])  # As if it had been extended.
    assert of_runs(project / "runs/a", Path("again"))["results"] == []
    for key, value, what in (("reward", 7, "rewards"), ("reply", "?", "replies"), ("index", -1, "tasks")):
        *rest, last = read_jsonl("again/episodes.jsonl")
        write_jsonl("again/episodes.jsonl", [*rest, last | {key: value}])
        [found] = of_runs(project / "runs/a", Path("again"))["results"]
        assert (found["step"], found["in"]) == (1, what)


def test_files_outside_the_project_go_in_without_their_paths_and_keys_stay_out(project):
    (shared := Path("alice/shared").absolute()).mkdir(parents=True)
    for name in ("words.txt", "api_key.txt", "unnamed.txt"):
        (shared / name).write_text("abc")
    with closing(sqlite3.connect(shared / "shop.sqlite")) as database:
        database.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1);")
    rows = [{"question": f"All of {n}?", "query": "SELECT a FROM t", "database": "shop.sqlite"} for n in range(3)]
    options = {"letters": f"{shared}/words.txt", "login": f"{shared}/api_key.txt", "password": "open sesame"}
    tasks = {"path": str(write_jsonl(shared / "asks.jsonl", rows))}
    change_entry(project, verifier=options, reference={"name": "sql"}, tasks=tasks)
    folder = unpacked(project / "runs/a")
    assert names_in(folder / "project/outside") == ["1/asks.jsonl", "1/shop.sqlite", "1/words.txt"]
    assert found_in(folder, "alice") == found_in(folder, "sesame") == []
    recipe = load_recipe(str(folder / "project/recipe.yaml"), registry=folder / "project/registry.yaml")
    entry = recipe.envs["my/letters-v0"]
    assert (entry.tasks["path"], entry.verifier["root"]) == (
        f"{folder}/project/outside/1/asks.jsonl",
        f"{folder}/project",
    )
    assert (entry.verifier["letters"], entry.verifier["password"]) == ("./outside/1/words.txt", "REMOVED")


def test_what_cannot_be_bundled_is_refused_or_named(project, monkeypatch):
    change_entry(project, verifier={"name": "__main__:check#0123abcd", "root": None})
    made = verihub.bundle(project / "runs/a", "a.zip", weights=True)
    assert [each["what"] for each in made.manifest["left_out"]] == ["the function check"]
    with pytest.raises(InputError, match="cannot be repeated without the function check"):
        verihub.repeat(made)
    with pytest.raises(InputError, match="exists already"):
        verihub.bundle(project / "runs/a", "a.zip")
    with pytest.raises(InputError, match="holds no training run or study"):
        verihub.bundle(project / "evals/a")
    monkeypatch.setattr(limits, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="the limit is"):
        verihub.bundle(project / "runs/a")
    (project / "helpers/letters.py").write_text(f"\nKEY = '{KEY}'\n")
    with pytest.raises(InputError, match=r"letters\.py, line 2: this looks like a key"):
        verihub.bundle(project / "studies/a")
    assert [path.name for path in Path().glob("*.*") if path.is_file()] == ["a.zip"]


def test_a_study_of_commit_10d7f34_is_bundled():
    shutil.copytree(ROOT / "tests/stored/format-1", "old")
    study = read_yaml(unpacked("old/study") / "project/study.yaml")
    assert (study["seeds"], study["revisions"]) == ([1, 2], {"models/kept/tiny": "0" * 40})


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("../escaped", tarfile.REGTYPE, "cannot be unpacked"),
        ("a/link", tarfile.SYMTYPE, "is a link"),
        ("a/b", tarfile.REGTYPE, "no manifest"),
    ],
)
def test_an_archive_that_is_no_bundle_writes_nothing(name, kind, cause):
    with tarfile.open("bad.tar", "w") as archive:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, "b"
        archive.addfile(member, io.BytesIO())
    with pytest.raises(InputError, match=cause):
        verihub.repeat("bad.tar", "out")
    assert os.listdir() == ["bad.tar"]  # noqa: PTH208


def test_imports_are_followed_through_packages_and_none_is_run():
    sources = {
        "main.py": "import json, numpy\nfrom pack import inner\nraise SystemExit",
        "pack/__init__.py": "",
        "pack/inner.py": "from .deep.leaf import x\ndef f():\n    importlib.import_module('late')",
        "pack/deep/leaf.py": "import absent",
        "late.py": "",
    }
    for name, text in {**sources, "pack/unused.py": "", "json.py": ""}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    (found := Imports()).add("main", Path.cwd())
    assert (set(found.files), found.packages) == ({Path(name).absolute() for name in sources}, {"numpy"})


def test_what_counts_as_private():
    server = {"env": {"GITHUB_TOKEN": "one-secret", "MODE": "careful-mode"}, "args": ["--api-key", "two-secret"]}
    settings = {"mcp": server, "url": "https://me:three-secret@example.org/?key=four-secret&v=20240101"}
    settings |= {"api_key_env": "OPENAI_API_KEY", "answer_key": "final_answer", "end_token": "<|endoftext|>"}
    assert [key for _, key in keys_in(settings)] == [f"{n}-secret" for n in ("one", "two", "three", "four")]
    names = [".env", "prod.env", "id_rsa", "credentials.json", "hf_token.txt", "answer_key.csv", "tokenizer.json"]
    assert [is_private(Path(name), Path()) for name in names] == [True] * 5 + [False] * 2
    lines = ['ANSWER_KEY = "final_answer_1"', "api_key = read_from_the_vault()", 'SECRET = "MY_SECRET_NAME"']
    Path("code.py").write_text("\n".join([*lines, 'JUDGE_API_KEY: str = "0123456789abcdef"']))
    assert line_with_a_key(Path("code.py")) == 4
    assert Replacer({"/a/b": "/x"})('"/a/b/c" /a/b. /a/bc /z/a/b') == '"/x/c" /x. /a/bc /z/a/b'


@pytest.mark.parametrize(
    ("options", "models"), [([], []), (["--weights"], ["project/base"]), (["--trained"], ["records/model"])]
)
def test_models_are_packed_only_when_asked_for(project, options, models):
    cli_here("bundle", project / "runs/a", "--out", "paper.zip", *options)
    shutil.unpack_archive("paper.zip", "there")
    packed = {str(path.parent.relative_to("there/paper")): path for path in Path("there").rglob("*.safetensors")}
    assert list(packed) == models
    for name, path in packed.items():
        original = project / {"project/base": "base", "records/model": "runs/a/model"}[name] / path.name
        assert path.read_bytes() == original.read_bytes()
