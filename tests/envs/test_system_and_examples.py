from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from pyarrow import parquet

import verihub
from tests.runs import short_recipe
from tests.support import cli_here, write_jsonl, write_yaml
from verihub import InputError
from verihub.core.runfolder import RunFolder, read_record, write_record
from verihub.envs.registry.registry import Registry
from verihub.rollout.prompter import Prompter
from verihub.rollout.templates import ServerTemplate
from verihub.scoring.held_out import held_out_draws
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.setup import set_up
from verihub.trainer.state.manifest import begun_on, write_manifest

PAIR = {"prompt": "1 + 1?", "reply": "2"}
TURNS = [{"role": "user", "content": "1 + 1?"}, {"role": "assistant", "content": "2"}]


def register(systems=("In French.",), **keys):
    asked = {"role": "user", "content": "3 + 3?"}
    rows = [{"messages": [{"role": "system", "content": each}, asked], "answer": each} for each in systems]
    tasks = {"path": str(write_jsonl("q.jsonl", rows)), "test_fraction": 0}
    entry = {"domain": "math", "tasks": tasks, "verifier": "exact", "instruction": "", **keys}
    write_yaml("registry.yaml", {"environments": {"my/a-v0": entry}})


@pytest.mark.parametrize("examples", [[PAIR], TURNS])
def test_every_face_shows_them(tiny_model, examples):
    register(system="You add.", examples=examples)
    expected = [{"role": "system", "content": "You add.\n\nIn French."}, *TURNS, {"role": "user", "content": "3 + 3?"}]
    with closing(verihub.make("my/a-v0")) as env:
        assert env.reset()[0] == "\n\n".join(message["content"] for message in expected)
    cli_here("export", "my/a-v0", "--out", "data")
    assert parquet.read_table("data/train.parquet")["prompt"][0].as_py() == expected
    recipe = load_recipe(
        str(write_yaml("r.yaml", {"model": str(tiny_model), "envs": ["my/a-v0"], "eval": {"tasks": 0}}))
    )
    with set_up(recipe) as setup:
        _, prompt = setup.prompter.prepare(setup.mixture().draw().id)
        chat = "".join(f"<|im_start|>{each['role']}\n{each['content']}<|im_end|>\n" for each in expected)
        assert setup.tokenizer.decode(prompt.tokens) == f"{chat}<|im_start|>assistant\n"


@pytest.mark.parametrize(
    ("examples", "cause"), [([{"prompt": "1?"}], "reply' is required"), (TURNS[:1], "needs one of the assistant's")]
)
def test_half_an_example_is_refused(examples, cause):
    register(examples=examples)
    with pytest.raises(InputError, match=cause):
        verihub.make("my/a-v0")


def test_they_change_hashes_only_where_they_are_set():
    register()
    envs = [Registry(None).environment("my/a-v0", keys) for keys in ({}, {"system": "Hi."}, {"examples": [PAIR]})]
    assert len({env.fingerprints()["tasks"] for env in envs}) == 3
    recipe = short_recipe("model")
    assert not {"system", "examples"} & {*envs[0].spec.model_dump(), *recipe.envs["toy/a-v0"].model_dump()}
    assert "template_args" not in recipe.departures()


def test_tasks_that_differ_only_in_their_system_message_are_each_evaluated():
    register(["In French.", "In Polish.", "In French."])
    with closing(Registry(None).environment("my/a-v0")) as env:
        prompter = Prompter({env.id: env}, {env.id: ServerTemplate()}, 99)
        counts = [len(held_out_draws(prompter, env.id, None, 0, "all", variants=each)) for each in (True, False)]
    assert counts == [2, 1]


def test_only_a_run_from_before_the_fixed_date_keeps_its_own():
    Path("run").mkdir()
    write_manifest(folder := RunFolder(Path("run")), short_recipe("model"), {"revisions": {}})
    assert begun_on(folder) is None
    older = {key: value for key, value in read_record(folder.manifest).items() if key != "prompt_date"}
    write_record(folder.manifest, older | {"created": "2026-03-04T12:00:00"})
    assert begun_on(folder) == date(2026, 3, 4)
