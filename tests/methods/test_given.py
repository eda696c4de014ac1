import itertools
import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.envs.test_envs import BUILT_INS
from tests.methods.runs import assert_survives_a_kill, recipe_of, run
from tests.methods.worded import ENV, SIZES, worded
from tests.models import END, plain_logprobs, save_tiny_model
from tests.support import read_jsonl, serving, write_jsonl
from verihub.core.errors import InputError, VerihubError
from verihub.core.types import Task
from verihub.engines.torch.engine import TorchEngine
from verihub.models.random_model import byte_tokenizer
from verihub.trainer.algorithms.objective import GIVEN_LOSSES
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.methods.given.files import DemonstrationFile
from verihub.trainer.methods.given.solutions import worked_solution
from verihub.trainer.metrics.step import reward_text
from verihub.trainer.run import dry_run, train
from verihub.trainer.state.trained_on import lineage, trained_on

EVALUATED = {"tasks": 4, "samples": 4, "every": 0}
TOKENIZER = byte_tokenizer()


def sft(**given):
    return {"preset": "sft", "given": given}


def logprobs(folder, prompt, reply):
    asked = TOKENIZER.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
    )
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(folder)
        return plain_logprobs(model, TOKENIZER.encode(asked), [*TOKENIZER.encode(reply), END])


def score(out="run"):
    return json.loads(Path(out, "summary.json").read_text())["after"][ENV]


@pytest.mark.parametrize(
    ("name", "new", "old", "stored", "loss", "slope"),
    [
        ("supervised", 0.5, 0.1, 0.1, math.log(2), -1),
        ("rl_plus", 0.5, 0.5, 0.1, -0.566, -0.566),  # The root has no gradient.
        ("rl_plus", 0.36, 0.2, 0.1, -0.8 * 0.72 / 0.8, -0.72),
        ("forward_kl", 0.2, 0.1, 0.4, 0.5 + math.log(2) - 1, 0.5 - 1),
        ("jensen_shannon", 0.6, 0.1, 0.2, 3 * math.log(3) - 4 * math.log(2), 3 * math.log(1.5)),
    ],
)
def test_a_given_tokens_loss_and_its_slope_in_the_log_probability(name, new, old, stored, loss, slope):
    own, *others = (torch.tensor([each]).log() for each in (new, old, stored))
    found = GIVEN_LOSSES[name](own.requires_grad_(), *others, torch.ones(1))
    found.backward()
    assert (found.item(), own.grad.item()) == pytest.approx((loss, slope), abs=1e-3)


def test_a_supervised_steps_loss_is_the_plain_models_mean_over_reply_tokens_at_any_temperature(tiny_model):
    rows = [("Say a", "a"), ("Say more", "abcd")]
    write_jsonl("replies.jsonl", [{"prompt": prompt, "completion": reply} for prompt, reply in rows])
    rollout = SIZES | {"groups": 2, "temperature": 0.5}
    [step], _ = run(tiny_model, **worded(algorithm=sft(path="replies.jsonl"), steps=1, rollout=rollout))
    assert step["loss"] == pytest.approx(
        -torch.cat([logprobs(tiny_model, *row) for row in rows]).mean().item(), abs=1e-4
    )
    assert (step["envs"][ENV]["accuracy"], step["envs"][ENV]["sampled_tokens"]) == (None, 0)


@pytest.fixture(scope="module")
def taught(tmp_path_factory, tiny_model):
    """A run that learnt the word from its tasks' solutions, and then went on with RL."""
    folder = tmp_path_factory.mktemp("taught")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        stages = [{"steps": 25, "algorithm": "sft", "lr": 0.01}, {"steps": 2, "lr": 1e-4}]
        run(tiny_model, **worded(stages=stages, steps=27, eval=EVALUATED, checkpoint={"every": 0}))
    return folder / "run"


def test_a_supervised_stage_starts_what_grpo_cannot(taught, tiny_model):
    steps, _ = run(tiny_model, **worded(eval=EVALUATED))
    assert (score(), {step["grad_norm"] for step in steps}) == (0, {0})
    summary, steps = json.loads((taught / "summary.json").read_text()), read_jsonl(taught / "metrics.jsonl")
    assert (summary["before"][ENV], summary["spent"]["episodes"]) == (0, 2 * 16)
    assert score(taught) > 0.7
    assert [step["lr"] for step in steps[24:26]] == [0.01, 1e-4]
    assert not [alert for alert in summary["alerts"] if alert["step"] <= 25]


@pytest.mark.parametrize("source", ["teacher", "path"])
def test_a_teacher_or_another_run_gives_only_its_right_replies(source, taught, tiny_model):
    given = {"teacher": str(taught)} if source == "teacher" else {"path": str(taught)}
    _, episodes = run(tiny_model, **worded(algorithm=sft(**given), steps=6))
    learnt = [each for each in episodes if each["fate"] == "trained"]
    assert len(learnt) >= 20
    assert {(each["source"], each["reply"].strip(". ").lower()) for each in learnt} == {("given", "yes")}
    assert logprobs("run/model", "Case 1", "yes.").sum() > logprobs(tiny_model, "Case 1", "yes.").sum() + 5


def test_the_policys_own_right_replies_are_learnt_and_its_wrong_ones_counted(tiny_model):
    steps, episodes = run(tiny_model, algorithm=sft(own="sampled", tries=8), steps=8)
    assert all(each["correct"] for each in episodes if each["advantage"])
    assert {each["fate"] for each in episodes if not each["correct"]} <= {"set_aside", "filtered"}
    first, last = (step["envs"]["toy/a-v0"]["accuracy"] for step in (steps[0], steps[-1]))
    assert last > first + 0.3


def test_a_later_stage_learns_the_right_replies_of_an_earlier_one_also_after_a_kill(taught):
    stages = [{"steps": 1}, {"steps": 3, "algorithm": sft(own="logged")}]
    assert_survives_a_kill(taught / "model", worded(stages=stages))
    episodes = read_jsonl(Path("whole/episodes.jsonl"))
    right = {(each["prompt"], each["reply"]) for each in episodes if each["step"] == 1 and each["correct"]}
    assert {(each["prompt"], each["reply"]) for each in episodes if each["step"] > 1} == right


def test_a_files_rows_are_graded_where_they_answer_a_task_and_left_out_where_that_is_held_out(tiny_model, caplog):
    rows = [{"question": f"case  {number}", "response": "no" if number % 2 else "yes"} for number in range(40)]
    write_jsonl("replies.jsonl", [*rows, {"question": "Anything else?", "response": "no"}])
    changes = worded(algorithm=sft(path="replies.jsonl"), steps=1, rollout=SIZES | {"groups": 41}, eval={"tasks": 40})
    _, episodes = run(tiny_model, **changes)
    held_out = {each["prompt"] for each in read_jsonl(Path("run/eval_episodes.jsonl"))}
    learnt = {each["prompt"]: each["reply"] for each in episodes if each["fate"] == "trained"}
    assert held_out
    assert learnt == {f"Case {n}": "yes" for n in range(0, 40, 2) if f"Case {n}" not in held_out} | {
        "Anything else?": "no"
    }
    assert trained_on("run", [Task("Anything else?"), Task("Nothing else?")]) == [True, False]
    assert f"Leaving out {len(held_out)} given replies" in caplog.text
    train(load_recipe("run/recipe.yaml", ["steps=2"]), Path("run"), resume=True)
    write_jsonl("replies.jsonl", rows)
    with pytest.raises(InputError, match=r"the data of algorithm\.given has changed"):
        train(load_recipe("run/recipe.yaml", ["steps=3"]), Path("run"), resume=True)


SHOP = '''
class Shop:
    def __init__(self, task):
        self.asked = False

    def price(self) -> str:
        """The price."""
        self.asked = True
        return "7"

    def score(self, messages):
        return self.asked and messages[-1]["content"] == "7"
'''


def test_a_conversation_is_played_with_the_real_tools_and_only_its_replies_are_learnt(tiny_model):
    Path("shop.py").write_text(SHOP)
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "price", "arguments": {}}}]}
    said = [call, {"role": "tool", "content": "made up"}, {"role": "assistant", "content": "7"}]
    write_jsonl("chats.jsonl", [{"messages": [{"role": "user", "content": f"Case {n}"}, *said]} for n in range(40)])
    changes = worded(algorithm=sft(path="chats.jsonl"), steps=1, rollout={"groups": 2, "max_tokens": 99})
    changes["envs"][ENV] = {"domain": "toy", "tasks": {"path": "words.jsonl"}, "interaction": "shop:Shop"}
    [step], episodes = run(tiny_model, **changes)
    assert [(each["correct"], each["earlier_turns"][0]["observation"]) for each in episodes] == [(True, "7")] * 2
    assert step["envs"][ENV]["learned_tokens"] == 2 * (len(episodes[0]["earlier_turns"][0]["reply"]) + 1 + 2)


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Hi", "response": "Yo"},
        {"Question": " Hi", "Answer": "1", "Solution": "Yo\r\n"},
        {"instruction": "Hi", "input": "", "output": "Yo"},
        {"prompt": [{"role": "user", "content": "Hi"}], "completion": [{"role": "assistant", "content": "Yo"}]},
        {"prompt": "Hi", "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]},
        {"conversations": json.dumps([{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}])},
    ],
)
def test_the_usual_layouts_give_the_same_demonstration(row):
    [found] = DemonstrationFile(write_jsonl("own.jsonl", [row]), None, None).rows
    assert (found.task, found.replies) == (Task("Hi"), [{"role": "assistant", "content": "Yo"}])


@pytest.mark.parametrize(
    ("task", "solution"),
    [
        (Task("?", "4", {"answer": "2+2=4\n#### 4"}), "2+2=4\n#### 4"),
        (Task("?", "4", {"solution": "Add.", "answer": "4"}), "Add."),
        (Task("?", "4", {"solution": "4"}), None),
        (Task(r"Is it \boxed{4}?", "4", {"question": r"Is it \boxed{4}?"}), None),
    ],
)
def test_a_tasks_worked_solution(task, solution):
    assert worked_solution(task, None) == solution


def chat(*said):
    return [{"role": role, "content": text} for role, text in zip(itertools.cycle(("user", "assistant")), said)]


def test_a_generators_held_out_task_is_left_out_of_a_file_though_nothing_is_evaluated(tiny_model):
    env = BUILT_INS.environment("math/chains-v0")
    prompts = [env.tasks("test")[0].question, "Say hello."]
    write_jsonl("replies.jsonl", [{"prompt": each, "response": "Hello."} for each in prompts])
    changes = {"envs": ["math/chains-v0"], "rollout": {"groups": 2, "max_tokens": 20}, "steps": 1}
    _, episodes = run(tiny_model, algorithm=sft(path="replies.jsonl"), **changes)
    assert {each["prompt"] for each in episodes} == {"Say hello."}


def test_a_held_out_task_is_found_in_a_later_turn_and_a_prompt_with_its_instruction_is_graded(tiny_model):
    changes = worded(
        algorithm=sft(path="replies.jsonl"), steps=1, rollout={"groups": 80}, eval={"tasks": 40, "max_tokens": 1}
    )
    changes["envs"][ENV]["instruction"] = "Be brief."
    rows = [chat("Hello", "Hi", f"Case {n}", "yes") for n in range(40)] + [
        chat(f"Case {n}\nBe brief.", "no") for n in range(40)
    ]
    write_jsonl("replies.jsonl", [{"messages": each} for each in rows])
    _, episodes = run(tiny_model, **changes)
    held_out = {each["prompt"] for each in read_jsonl(Path("run/eval_episodes.jsonl"))}
    learnt = {each["messages"][2]["content"] for each in episodes if each["fate"] == "trained"}
    assert learnt == {f"Case {n}" for n in range(40)} - held_out
    assert all(trained_on("run", [Task(each) for each in learnt]))


def test_a_reply_of_weight_0_is_read_and_not_learnt_and_an_end_token_is_not_doubled(tiny_model):
    said = chat("Hi", "bad", "Again", "good<|im_end|>")
    said[1]["weight"] = 0
    write_jsonl("replies.jsonl", [{"messages": said}])
    [step], _ = run(tiny_model, algorithm=sft(path="replies.jsonl"), steps=1, rollout={"groups": 1})
    asked = TOKENIZER.apply_chat_template(said[:3], add_generation_prompt=True, tokenize=False)
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    expected = plain_logprobs(model, TOKENIZER.encode(asked), [*TOKENIZER.encode("good"), END])
    assert step["loss"] == pytest.approx(-expected.mean().item(), abs=1e-4)


def test_older_layouts_of_tool_calls_give_the_same_conversation():
    call, tool = {"name": "price", "arguments": '{"item": 1}'}, {"name": "price", "parameters": {}}
    asked, answer = chat("Price?", "It is 7.")
    new = [{"role": "assistant", "tool_calls": [{"function": call}]}, {"role": "tool", "content": "7"}]
    old = [
        {"role": "assistant", "content": None, "function_call": call},
        {"role": "function", "name": "price", "content": "7"},
    ]
    shared = [{"from": "function_call", "value": json.dumps(call)}, {"from": "observation", "value": "7"}]
    rows = [
        {"messages": [asked, *each, answer], key: [tool]}
        for each, key in ((new, "tools"), (old, "functions"), (shared, "tools"))
    ]
    first, *others = (
        each._replace(row=None) for each in DemonstrationFile(write_jsonl("own.jsonl", rows), None, None).rows
    )
    assert others == [first, first]
    assert (first.replies[0]["tool_calls"][0]["function"], first.messages[2]["name"], len(first.tools)) == (
        call,
        "price",
        1,
    )


def test_a_teacher_that_is_always_wrong_is_said_to_be_so(tiny_model, caplog):
    steps, _ = run(tiny_model, **worded(algorithm=sft(teacher=str(tiny_model), tries=1)))
    assert "leaving out a given reply" in caplog.text
    assert "the supervised stage had no right reply to learn" in caplog.text
    assert reward_text(steps[0]["envs"][ENV]) == "- (0 given, 4 left out)"


def test_rl_plus_learns_from_a_demonstration_that_counts_in_the_baseline(tiny_model):
    steps, episodes = run(tiny_model, **worded(algorithm="rl_plus", steps=8))
    assert [(each.get("source"), each["advantage"]) for each in episodes[:4]] == [(None, -0.25)] * 3 + [("given", 0.75)]
    assert (steps[0]["envs"][ENV]["accuracy"], steps[0]["envs"][ENV]["sampled_episodes"]) == (0, 12)
    assert logprobs("run/model", "Case 1", "yes.").sum() > logprobs(tiny_model, "Case 1", "yes.").sum() + 4


def test_relift_learns_the_failed_tasks_whenever_a_batch_of_them_has_gathered(tiny_model, taught):
    algorithm = {"preset": "relift", "given": {"batch": 6}}
    steps, _ = run(tiny_model, **worded(algorithm=algorithm))
    assert [tuple(step["methods"]["given"].values()) for step in steps] == [(0, 4), (6, 2), (6, 0), (0, 4)]
    assert logprobs("run/model", "Case 1", "yes.").sum() > logprobs(tiny_model, "Case 1", "yes.").sum() + 2
    steps, _ = run(taught / "model", out="solved", **worded(algorithm=algorithm, steps=2, optimizer={"lr": 0}))
    assert steps[-1]["methods"]["given"] == {"learnt": 0, "waiting": 0}


@pytest.mark.parametrize("preset", ["dph_rl", pytest.param("dph_rl_js", marks=pytest.mark.long)])
def test_dph_rl_keeps_what_the_first_policy_solved(preset, taught):
    """The other environment pays for anything but the word."""

    def kept(out, algorithm):
        changes = worded(algorithm=algorithm, steps=12, rollout=SIZES | {"grade_truncated": True, "temperature": 1.5})
        Path("other.py").write_text("def check(task, reply):\n    return 'y' not in reply\n")
        changes["envs"]["toy/other-v0"] = {
            "domain": "toy",
            "tasks": {"generator": "toy:numbered"},
            "verifier": "other:check",
            "weight": 30,
        }
        _, episodes = run(taught / "model", out=out, **changes)
        return episodes, logprobs(f"{out}/model", "Case 1", "yes.").sum()

    episodes, held = kept("held", {"preset": preset, "given": {"weight": 20, "retain_at": 0.25, "survey": 124}})
    retained = {(each["env"], each["index"]) for each in read_jsonl(Path("held/retained-1.jsonl"))}
    assert ENV in {env for env, _ in retained}
    assert retained.isdisjoint((each["env"], each["index"]) for each in episodes)
    assert held > kept("free", "grpo")[1] + 1


def test_distillation_pays_each_token_its_log_ratio_and_closes_the_gap(tiny_model, taught):
    algorithm = {"preset": "distill", "given": {"teacher": str(taught / "model")}}
    steps, _ = run(tiny_model, **worded(algorithm=algorithm, steps=12, rollout=SIZES | {"group_size": 16}))
    first, last = (step["methods"]["given"]["teacher_kl"] for step in (steps[0], steps[-1]))
    assert steps[0]["loss"] == pytest.approx(first, abs=1e-3)
    assert last < first - 0.3
    algorithm["given"]["teacher"] = str(tiny_model)
    [step], _ = run(tiny_model, out="same", **worded(algorithm=algorithm, steps=1))
    assert step["methods"]["given"]["teacher_kl"] == pytest.approx(0, abs=1e-4)


def test_distillation_adds_its_share_of_the_verifiers_advantage(tiny_model):
    _, plain = run(tiny_model, out="plain", steps=1)
    algorithm = {"preset": "distill", "given": {"teacher": str(tiny_model), "reward_weight": 0.5}}
    _, distilled = run(tiny_model, steps=1, algorithm=algorithm)
    assert any(halves := [each["advantage"] / 2 for each in plain])
    assert [each["advantage"] for each in distilled] == pytest.approx(halves, abs=1e-3)


def test_a_served_teacher_writes_replies_and_its_reasoning_is_kept(tiny_model):
    message = {"role": "assistant", "content": "yes", "reasoning_content": "hm"}
    asked = []

    def answer(request):
        asked.append(json.loads(request.body))
        return 200, {"choices": [{"message": message, "finish_reason": "stop"}]}, {}

    with serving(answer) as address:
        teacher = {"model": "big", "base_url": f"{address}/v1", "temperature": 0.3, "extra": {"top_k": 5}}
        algorithm = sft(teacher=teacher, tries=1)
        _, episodes = run(tiny_model, **worded(algorithm=algorithm, steps=1, rollout=SIZES | {"max_tokens": 30}))
    assert {(each["reply"], each["fate"], each["correct"]) for each in episodes} == {
        ("<think>hm</think>yes", "trained", True)
    }
    assert {(each["temperature"], each["top_k"]) for each in asked} == {(0.3, 5)}


def test_a_run_starts_from_an_adapter_and_exports_one_that_needs_only_the_base(tiny_model):
    from peft import PeftModel

    run(tiny_model, out="first", **worded(algorithm="sft", lora={"rank": 4}, optimizer={"lr": 0.02}))
    before = logprobs("first/model", "Case 1", "yes.")
    steps, episodes = run("first/adapter", **worded(algorithm={"preset": "sft", "kl_coef": 0.1}, steps=1))
    first = torch.cat([logprobs("first/model", each["prompt"], each["reply"]) for each in episodes])
    assert steps[0]["loss"] == pytest.approx(-first.mean().item(), abs=1e-3)
    assert not steps[0]["kl"] or steps[0]["kl"] < 1e-6
    merged = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(tiny_model), "run/adapter"
    ).merge_and_unload()
    merged.save_pretrained("merged")
    torch.testing.assert_close(after := logprobs("merged", "Case 1", "yes."), logprobs("run/model", "Case 1", "yes."))
    assert after.sum() > before.sum()
    assert [each.path.name for each, _ in lineage(Path("run/model"))] == ["run", "first"]
    with pytest.raises(InputError, match=r"lora\.rank is 4 in the adapter"):
        recipe_of("first/adapter", lora={"rank": 8})
    shutil.copy("run/adapter/adapter_model.safetensors", "first/adapter")
    with pytest.raises(InputError, match="the adapter that it began with has changed"):
        train(load_recipe("run/recipe.yaml", ["steps=2"]), Path("run"), resume=True)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (sft(column="working"), "the tasks have no column 'working'"),
        (sft(path="absent.jsonl"), "absent.jsonl: No such file"),
        (sft(path="empty.jsonl"), "empty.jsonl, line 2: its reply is empty"),
        (sft(path="words.jsonl", teacher="any"), "one source"),
        (sft(path="roles.jsonl"), "line 2: a message has the role 'bot'"),
        (sft(own="logged"), "the first stage cannot have it"),
        ({"given": {"path": "other.jsonl"}}, r"stages\.0\.algorithm\.given\.path"),
        ("dapo+sft", "takes no dynamic sampling"),
        ("sft+ghpo", "Put other methods in a later stage"),
        ("relift", "the run draws fewer tasks"),
        ("distill", "needs a `teacher`"),
        ({"preset": "rl_plus", "given": {"path": "other.jsonl"}}, "none of its prompts is a training task"),
        ({"preset": "distill", "given": {"teacher": "small"}}, "another vocabulary"),
    ],
)
def test_what_cannot_work_is_refused_before_any_weights_load(algorithm, message, tiny_model):
    write_jsonl("empty.jsonl", [{"prompt": "a", "response": "b"}, {"prompt": "c", "response": " "}])
    chats = [["user", "Assistant"], ["user", "bot", "user", "assistant"]]
    write_jsonl("roles.jsonl", [{"messages": [{"role": role, "content": "a"} for role in each]} for each in chats])
    write_jsonl("other.jsonl", [{"prompt": "a", "response": "b"}])
    if "another" in message:
        byte_tokenizer(300).save_pretrained(save_tiny_model(Path("small"), vocab_size=300))
    with pytest.raises(InputError, match=message):
        dry_run(recipe_of(tiny_model, **worded(algorithm=algorithm)), None)


def test_a_stage_whose_replies_are_all_too_long_stops_and_says_so(tiny_model):
    with pytest.raises(VerihubError, match="it has 5 tokens, and max_tokens is 2"):
        run(tiny_model, **worded(algorithm="sft", rollout={"groups": 50, "max_tokens": 2}))


def test_a_local_teacher_is_asked_in_its_own_template(tiny_model, monkeypatch):
    asked, generate = [], TorchEngine.generate

    def watched(engine, requests):
        asked.extend(TOKENIZER.decode(each.prompt) for each in requests)
        return generate(engine, requests)

    monkeypatch.setattr(TorchEngine, "generate", watched)
    for template, is_chat in [("chat", True), ("none", False)]:
        asked.clear()
        teacher = {"model": str(tiny_model), "template": template}
        run(tiny_model, out=template, **worded(algorithm=sft(teacher=teacher, tries=1), steps=1))
        assert {"<|im_start|>" in prompt for prompt in asked} == {is_chat}


def test_a_served_teacher_s_tokenizer_lets_it_score_the_policy_s_tokens(tiny_model):
    def answer(request):
        echoed = [None] + [-1.0] * len(json.loads(request.body)["prompt"])
        return 200, {"choices": [{"logprobs": {"token_logprobs": echoed}}]}, {}

    with serving(answer) as address:
        teacher = {"model": "./big", "base_url": f"{address}/v1"}
        algorithm = {"preset": "distill", "given": {"teacher": teacher}}
        with pytest.raises(InputError, match=r"teacher\.tokenizer"):
            run(tiny_model, out="unnamed", **worded(algorithm=algorithm, steps=1))
        teacher["tokenizer"] = str(tiny_model)
        [step], _ = run(tiny_model, **worded(algorithm=algorithm, steps=1))
    assert step["methods"]["given"]["teacher_kl"] < -2  # The teacher's -1 is far above a random model's.
