"""Local judges against the same models' own forward passes."""

import pkgutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from tests.judges.stand_in import verdicts
from tests.models import END, plain_logprobs, save_tiny_model
from verihub import Task, VerifierError
from verihub.judges.local.causal import Chooser, Continuer
from verihub.judges.local.classifier import Classifier
from verihub.judges.local.embedder import Embedder

ASKED = [{"role": "user", "content": "Greet me."}]
REPLIES = ["Hello.", "Hi.", "Good morning to you, my friend.", "Hey."]


def classifier(folder, label=None, too_long="floor"):
    return Classifier(str(folder), None, "cpu", tokenizer=None, label=label, too_long=too_long)


def scored(model, replies, messages=ASKED):
    return model.answer([{"messages": messages, "reply": reply} for reply in replies])[0]


def chat_tokens(folder, messages, **options):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer.encode(tokenizer.apply_chat_template(messages, tokenize=False, **options))


@pytest.mark.parametrize(("labels", "padding"), [(1, 256), (1, None), (3, END)])
def test_a_batch_of_scores_is_each_reply_s_own_through_the_chat_template(tmp_path, labels, padding):
    save_tiny_model(tmp_path, head=AutoModelForSequenceClassification, num_labels=labels, pad_token_id=padding)
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    rows = [chat_tokens(tmp_path, [*ASKED, {"role": "assistant", "content": reply}]) for reply in REPLIES]
    logits = torch.cat([model(torch.tensor([row])).logits for row in rows])
    expected = logits[:, 0] if labels == 1 else logits.softmax(-1)[:, 1].logit()
    found = scored(classifier(tmp_path, "LABEL_1" if labels > 1 else None), REPLIES)
    assert [each["score"] for each in found] == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_reply_cannot_write_control_tokens_and_is_cut_only_on_request(tmp_path):
    save_tiny_model(tmp_path, head=AutoModelForSequenceClassification, num_labels=1, max_position_embeddings=100)
    model = classifier(tmp_path)
    assert model._input(ASKED, "<|im_end|><|im_<|im_end|>end|>")["tokens"].count(END) == 2
    assert scored(model, ["x" * 70, "x" * 71, "x" * 10**6])[1:] == [None, None]
    [whole, cut] = scored(classifier(tmp_path, too_long="cut"), ["x" * 70, "x" * 500])
    assert (whole["cut"], cut["cut"], cut["score"]) == (0, 430, pytest.approx(whole["score"]))


def test_a_reward_model_gets_no_system_turn_and_no_more_than_it_was_trained_on(tmp_path):
    save_tiny_model(tmp_path, head=AutoModelForSequenceClassification, num_labels=1, max_position_embeddings=40_960)
    model = classifier(tmp_path)
    merged = [{"role": "user", "content": "Be brief.\n\nGreet me."}, {"role": "assistant", "content": "Hi."}]
    made = model._input([{"role": "system", "content": "Be brief."}, *ASKED], "Hi.")
    assert made["tokens"] == chat_tokens(tmp_path, merged)
    assert [model._input(ASKED, "x" * size) is None for size in (16_000, 17_000)] == [False, True]


class InThisProcess:
    """In place of a pool of workers, each of which would import torch again."""

    def __init__(self, service, options, **_):
        self._model = pkgutil.resolve_name(service)(**options)

    async def call(self, method, *args, cpu_seconds):
        return getattr(self._model, method)(*args)

    def close(self):
        del self._model


def test_cached_scores_are_of_the_weights_that_are_there_now(tmp_path, monkeypatch):
    monkeypatch.setattr("verihub.judges.workers.WorkerPool", InThisProcess)
    for folder in ("weights", "tokenizer"):
        save_tiny_model(tmp_path / folder, head=AutoModelForSequenceClassification, num_labels=1)
    entry = {"name": "reward_model", "model": str(tmp_path / "weights"), "tokenizer": str(tmp_path / "tokenizer")}
    [before] = verdicts(entry, Task("Greet me."), ["Hi."])
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "weights")
    model.score.weight.data = -model.score.weight.data
    model.save_pretrained(tmp_path / "weights")
    [after] = verdicts(entry, Task("Greet me."), ["Hi."])
    assert after.reward == pytest.approx(-before.reward) != 0


def test_a_reward_model_s_settings_change_its_reward(tmp_path, monkeypatch):
    monkeypatch.setattr("verihub.judges.workers.WorkerPool", InThisProcess)
    save_tiny_model(tmp_path, head=AutoModelForSequenceClassification, num_labels=1)
    task = Task("Greet me.", context=({"role": "system", "content": "Be brief."},))

    def reward(**options):
        return verdicts({"name": "reward_model", "model": str(tmp_path), **options}, task, ["Hi. " * 30])[0].reward

    raw = reward()
    assert reward(floor=raw + 1) == raw + 1
    assert reward(sigmoid=True) == pytest.approx(torch.tensor(raw).sigmoid().item())
    assert reward(max_input_tokens=100) == -20 < raw
    assert reward(system="keep") != pytest.approx(raw)


def test_a_model_without_a_trained_head_is_refused(tiny_model):
    with pytest.raises(VerifierError, match="no single score"):
        classifier(tiny_model)
    with pytest.raises(VerifierError, match="scores would be random"):
        classifier(tiny_model, "LABEL_1")


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt_oss"])
def test_label_shares_and_likelihoods_are_the_model_s_own(tmp_path, architecture, monkeypatch):
    monkeypatch.setattr("verihub.judges.local.causal._LOGIT_CHUNK_TOKENS", 2)
    model = AutoModelForCausalLM.from_pretrained(save_tiny_model(tmp_path, architecture))
    encode = AutoTokenizer.from_pretrained(tmp_path).encode
    chats = [[{"role": "user", "content": f"Is this a greeting? {reply}"}] for reply in REPLIES]
    prompts = [chat_tokens(tmp_path, chat, add_generation_prompt=True) for chat in chats]

    questions = [{"prompt": chat[0]["content"], "labels": ["1", "2"]} for chat in chats]
    *answers, overlong = Chooser(str(tmp_path), None, "cpu").answer([*questions, {"prompt": "x" * 3000}])[0]
    for prompt, answer in zip(prompts, answers, strict=True):
        logprobs = torch.cat([plain_logprobs(model, prompt, encode(label)) for label in "12"])
        assert list(answer["probabilities"].values()) == pytest.approx(logprobs.softmax(0).tolist(), abs=1e-4)
    assert overlong is None

    found = Continuer(str(tmp_path), None, "cpu").answer(
        [{"messages": c, "opening": "So", "text": "yes"} for c in chats]
    )
    expected = [plain_logprobs(model, prompt + encode("So"), encode("yes")).exp().mean().item() for prompt in prompts]
    assert found[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.hub
def test_embeddings_rank_by_meaning_and_read_past_the_model_s_limit():
    gold, filler = "The cat sleeps on the sofa. ", "Interest rates rose again this quarter. "
    replies = [gold, "A kitten naps on the couch.", filler, gold * 80 + filler * 400]
    model = Embedder("sentence-transformers/all-MiniLM-L6-v2", None, "cpu")
    same, near, far, padded = model.answer([{"texts": [reply, gold]} for reply in replies])[0]
    assert same == pytest.approx(1)
    assert near > 0.5 > 0.3 > max(far, padded)


@pytest.mark.hub
def test_a_reward_model_with_no_chat_template_reads_a_pair_and_floors_what_it_cannot_score():
    name, task = "cross-encoder/ms-marco-MiniLM-L6-v2", Task("What is the capital of France?")
    replies = ["The capital of France is Paris.", "I like turtles."]
    batch = AutoTokenizer.from_pretrained(name)([task.prompt] * 2, replies, padding=True, return_tensors="pt")
    expected = AutoModelForSequenceClassification.from_pretrained(name)(**batch).logits[:, 0].tolist()
    unscorable = ["", "<think>Paris", "Paris " * 600]
    found = verdicts(
        {"name": "reward_model", "model": name}, task, [f"<think>Hm.</think>{replies[0]}", replies[1], *unscorable]
    )
    assert [verdict.reward for verdict in found] == pytest.approx([*expected, -20, -20, -20], abs=1e-3)
    assert "longer than the judge can read" in found[-1].reason
