import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from tokenizers import Tokenizer as RawTokenizer
from tokenizers import decoders, models, pre_tokenizers, processors
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM, PreTrainedTokenizerFast

from tests.models import END, save_tiny_model, tiny
from tests.runs import short_eval, short_recipe, short_run, zero_bytes
from tests.support import read_jsonl
from verihub import InputError, Task, VerihubError
from verihub.core.runfolder import RunFolder
from verihub.envs.registry.registry import Registry
from verihub.models.policy import add_lora
from verihub.models.settings import LoraSettings
from verihub.models.tokenizer import Tokenizer
from verihub.rollout.templates import Template
from verihub.trainer.callback import Callback
from verihub.trainer.export.merging import merge
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.run import dry_run
from verihub.trainer.state.manifest import check_same_recipe

PROBE = torch.arange(20, 60)[None]


def base_model(architecture="llama", **changes):
    return save_tiny_model(Path("base").absolute(), architecture, **changes)


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize(
    ("architecture", "tied", "targets"),
    [
        ("llama", True, "[q_proj, lm_head]"),
        ("llama", True, "[embed_tokens]"),
        ("gemma2", True, "[embed_tokens, lm_head]"),
    ],
)
def test_the_model_and_the_adapter_give_the_logits_of_the_live_learner(architecture, tied, targets, monkeypatch):
    save, live = TorchLearner.save, []

    def save_and_look(learner, folder):
        save(learner, folder)
        live.append(learner.policy.model(PROBE).logits.detach())

    monkeypatch.setattr(TorchLearner, "save", save_and_look)
    base = base_model(architecture, tie_word_embeddings=tied)
    short_run(base, "steps=2", f"lora.targets={targets}", "optimizer.lr=0.01", "rollout.group_size=8")
    original = AutoModelForCausalLM.from_pretrained(base)
    assert (original(PROBE).logits - live[-1]).abs().max() > 0.01
    for model in (
        AutoModelForCausalLM.from_pretrained("run/model"),
        PeftModel.from_pretrained(original, "run/adapter"),
    ):
        torch.testing.assert_close(model(PROBE).logits, live[-1], atol=1e-4, rtol=0)
    assert all(metrics["logprob_gap"] < 1e-4 for metrics in read_jsonl("run/metrics.jsonl"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_model_is_the_checkpoints_weights_in_the_type_that_the_run_computed_in(tiny_model, dtype, monkeypatch):
    load, loaded = LlamaForCausalLM.from_pretrained.__func__, []

    class Watches(Callback):
        def phase(self, name):
            if name == "exporting the model":
                monkeypatch.setattr(LlamaForCausalLM, "from_pretrained", classmethod(load_and_look))

    def load_and_look(kind, *arguments, **options):
        model, report = load(kind, *arguments, **options)
        loaded.append(model.dtype)
        return model, report

    short_run(tiny_model, "steps=1", f"dtype={dtype}", callback=Watches())
    assert set(loaded) == {getattr(torch, dtype)}
    assert json.loads(Path("run/model/config.json").read_text())["dtype"] == dtype
    trained = load_file("run/checkpoints/step-000001/weights-000.safetensors")
    rounded = {name: weight.to(getattr(torch, dtype)) for name, weight in trained.items()}
    torch.testing.assert_close(load_file("run/model/model.safetensors"), rounded, atol=0, rtol=0)


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize(
    ("architecture", "targets"),
    [
        ("llama", "null"),
        ("mixtral", "null"),
        *(pytest.param(each, "null", marks=pytest.mark.long) for each in ("gpt2", "bloom", "gemma2", "qwen3")),
        pytest.param("gemma2", "[embed_tokens, lm_head]", marks=pytest.mark.long),
        pytest.param("mamba", "[x_proj]", marks=pytest.mark.long),
    ],
)
def test_an_adapter_of_a_bf16_run_is_merged_into_bf16(architecture, targets):
    base = base_model(architecture)
    settings = ["dtype=bfloat16", "lora.rank=4", f"lora.targets={targets}", "optimizer.lr=0.02", "rollout.group_size=8"]
    short_run(base, "steps=1", *settings)
    assert {weight.dtype for weight in load_file("run/model/model.safetensors").values()} == {torch.bfloat16}
    original = AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16).float()
    before, policy = original(PROBE).logits, PeftModel.from_pretrained(original, "run/adapter")(PROBE).logits
    merged = AutoModelForCausalLM.from_pretrained("run/model").float()(PROBE).logits
    assert (merged - policy).norm() < 0.2 * (before - policy).norm()


@torch.no_grad()
def test_a_merge_into_bf16_keeps_an_update_that_is_smaller_than_its_rounding():
    adapted = add_lora(model := tiny().bfloat16(), LoraSettings())
    layers = [module for module in model.modules() if hasattr(module, "base_layer")]
    for layer in layers:
        layer.lora_B["default"].weight.normal_(std=5e-5)
    update = torch.cat([layer.get_delta_weight("default").flatten() for layer in layers])
    before = torch.cat([layer.base_layer.weight.flatten() for layer in layers]).float()
    merge(adapted)
    after = torch.cat([layer.base_layer.weight.flatten() for layer in layers])

    def kept(weights):
        return ((weights.float() - before) @ update / (update @ update)).item()

    assert after.dtype == torch.bfloat16
    assert kept((before + update).bfloat16()) < 0.5
    assert kept(after) == pytest.approx(1, abs=0.05)


def test_a_merge_that_loses_the_adapter_is_not_taken_for_rounding(tiny_model, monkeypatch):
    monkeypatch.setattr("verihub.trainer.export.model.merge", lambda adapted: adapted.unload())
    with pytest.raises(VerihubError, match="merged model is not the trained policy"):
        short_run(tiny_model, "steps=1", "dtype=bfloat16", "lora=true", "optimizer.lr=0.01", "rollout.group_size=8")


@pytest.mark.parametrize(
    ("kind", "what", "dtype"), [(LlamaForCausalLM, "model", "bfloat16"), (PeftModel, "adapter", "float32")]
)
def test_an_export_with_other_logits_never_appears(tiny_model, monkeypatch, kind, what, dtype):
    save = kind.save_pretrained

    def save_badly(model, folder, **options):
        save(model, folder, **options)
        zero_bytes(next(Path(folder).glob("*.safetensors")))

    monkeypatch.setattr(kind, "save_pretrained", save_badly)
    with pytest.raises(VerihubError, match=f"saved {what} is not the trained policy"):
        short_run(tiny_model, "steps=1", f"dtype={dtype}", "lora=true", "optimizer.lr=0.01", "rollout.group_size=8")
    assert not {"model", "adapter", "summary.json"} & {path.name for path in Path("run").iterdir()}


def test_generation_settings_that_transformers_loads_and_will_not_save_are_kept():
    settings = {"temperature": 0.6, "top_k": 5, "length_penalty": 2.0, "eos_token_id": [7, END]}
    (base_model() / "generation_config.json").write_text(json.dumps(settings))
    short_run("base", "steps=1")
    assert json.loads(Path("run/model/generation_config.json").read_text()).items() >= settings.items()


def generated(folder, script):
    """What plain `generate` writes, when the model would go on with `script`."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi"}], add_generation_prompt=True, return_tensors="pt"
    )
    wanted, start = tokenizer.encode(script, add_special_tokens=False), prompt["input_ids"].shape[1]
    options = {"tokenizer": tokenizer} if model.generation_config.stop_strings else {}
    tokens = model.generate(
        **prompt,
        **options,
        max_new_tokens=len(wanted),
        prefix_allowed_tokens_fn=lambda _, so_far: [wanted[len(so_far) - start]],
    )
    return tokenizer.decode(tokens[0, start:])


def training_prompt(name, model, context=()):
    env = Registry(None).environment("math/arithmetic-v0")
    return Template(name, Tokenizer(str(model))).prompt(env, Task("Hi {{ é", context=context)).tokens


def exported_prompt(context=(), folder="run/model", **options):
    messages = [*context, {"role": "user", "content": "Hi {{ é"}]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tuple(tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False, **options))


def sentencepiece_base():
    """It adds a start token and a first space, and only <pad> ends its replies."""
    pieces = ["<pad>", "<s>", "▁", "\n", "é", *map(chr, range(33, 127))]
    raw = RawTokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    raw.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    raw.decoder = decoders.Metaspace(prepend_scheme="first")
    raw.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    raw.add_special_tokens(["<pad>", "<s>", "<|im_start|>", "<|im_end|>"])
    PreTrainedTokenizerFast(tokenizer_object=raw, bos_token="<s>", eos_token="<pad>").save_pretrained("base")
    tiny(vocab_size=raw.get_vocab_size(), bos_token_id=1, eos_token_id=0, pad_token_id=0).save_pretrained("base")
    return Path("base").absolute()


@pytest.mark.parametrize(("name", "stop"), [("qwen-math", "<|im_end|>"), ("r1", "</answer>"), ("none", "<pad>")])
def test_plain_transformers_gives_the_training_prompt_and_stops(name, stop):
    base = sentencepiece_base()
    short_run(base, "steps=0", f"template={name}")
    for context in [(), ({"role": "system", "content": "Be brief."},)]:
        assert exported_prompt(context) == training_prompt(name, base, context)
    assert generated("run/model", f"4{stop}and on") == f"4{stop}"


def test_each_environments_template_is_exported_and_eval_finds_it(tiny_model):
    short_run(tiny_model, "steps=0", "template=qwen-math", "envs.toy/a-v0.template=r1", "lora=true")
    for folder in ("run/model", "run/adapter"):
        assert exported_prompt(folder=folder) == training_prompt("qwen-math", tiny_model)
        assert exported_prompt(folder=folder, chat_template="r1") == training_prompt("r1", tiny_model)
    assert generated("run/model", "4</answer>and on") == "4</answer>"
    short_eval("run/model", "of-model")
    short_eval("run", "of-run")
    replies = [[each["reply"] for each in read_jsonl(f"{out}/episodes.jsonl")] for out in ("of-model", "of-run")]
    assert replies[0] == replies[1]
    assert replies[0][0].startswith("<think>")


def test_an_adapter_is_evaluated_as_the_model_that_it_was_merged_into():
    short_run(base := base_model(), "steps=2", "lora=true", "optimizer.lr=0.05", "rollout.group_size=8")
    shutil.copytree("run/adapter", "bare", ignore=shutil.ignore_patterns("token*", "gen*", "chat*", "verihub*"))

    def replies(model, out):
        short_eval(model, out)
        return [each["reply"] for each in read_jsonl(f"{out}/episodes.jsonl")]

    assert replies("run/adapter", "a") == replies("bare", "b") == replies("run/model", "c") != replies(base, "d")
    with pytest.raises(InputError, match="Give run/model"):
        Tokenizer("run/adapter")
    base_model(initializer_range=0.2)
    with pytest.raises(InputError, match="has changed or is gone"):
        short_eval("run/adapter", "e")


def test_the_export_keeps_the_template_arguments_and_the_end_token_that_the_template_names():
    tokenizer = AutoTokenizer.from_pretrained(base := base_model(eos_token_id=256))
    tokenizer.chat_template += "{{ mood }}"
    tokenizer.eos_token = "<pad>"
    tokenizer.save_pretrained(base)
    short_run(base, "steps=0", "template_args.mood=it's")
    assert tokenizer.decode(exported_prompt()).endswith("assistant\nit's")
    assert tokenizer.decode(exported_prompt(mood="calm")).endswith("assistant\ncalm")
    assert generated("run/model", "4<|im_end|>and on") == "4<|im_end|>"
    with pytest.raises(InputError, match=r"template_args\.mood was it's, and is now None"):
        check_same_recipe(RunFolder(Path("run")), short_recipe(base, "steps=0"))


def test_what_would_fail_the_export_is_found_without_weights(monkeypatch):
    base = base_model(tie_word_embeddings=True)
    (base / "model.safetensors").unlink()

    def refusal(*overrides):
        with pytest.raises(InputError) as caught:
            dry_run(short_recipe(base, *overrides), Path("run"))
        return str(caught.value)

    assert "lora.targets" in refusal("lora.targets=[nothing]")
    with monkeypatch.context() as patch:
        patch.setattr("verihub.trainer.setup._require_extras", lambda _: None)
        assert "are one weight" in refusal("lora.targets=[lm_head]", "engine=vllm")
    usage = shutil.disk_usage(".")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1_000_000))
        assert "Make room" in refusal()
    monkeypatch.setattr(PreTrainedTokenizerFast, "save_pretrained", lambda *_: 1 / 0)
    assert "could not be exported after training (ZeroDivisionError" in refusal()


def test_a_quantized_model_is_exported_on_trial_before_the_first_step(monkeypatch):
    config = base_model() / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": {"quant_method": "new"}}))
    monkeypatch.setattr(LlamaForCausalLM, "save_pretrained", lambda *_: 1 / 0)
    with pytest.raises(InputError, match="could not be exported after training"):
        short_run("base", "steps=1", "lora=true")
    RunFolder(Path("run")).require_unused()


def test_an_adapter_is_not_merged_into_a_base_that_changed_during_the_run():
    class Overwrites(Callback):
        def stepped(self, metrics):
            zero_bytes("base/model.safetensors")

    with pytest.raises(InputError, match="have changed since the run began"):
        short_run(base_model(), "steps=1", "lora=true", callback=Overwrites())


@pytest.mark.parametrize(
    ("keys", "rank", "scale"), [({}, 16, 2), ({"rank": 4}, 4, 2), ({"rank": 4, "alpha": 2}, 4, 0.5)]
)
def test_an_adapter_has_its_rank_and_is_scaled_by_alpha_over_that(keys, rank, scale):
    layer = add_lora(tiny(), LoraSettings(**keys)).get_base_model().model.layers[0].self_attn.q_proj
    assert (layer.lora_A["default"].out_features, layer.scaling["default"]) == (rank, scale)
