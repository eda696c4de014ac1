"""Run with the makers' vLLM wheel first on the path. Sends each family's weights to its model classes, and reports.

That wheel has CUDA kernels only, so the models are built and loaded but never run, and no weight is repacked.
"""

import json
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import safetensors.torch
import torch
import vllm
from vllm.config import set_current_vllm_config
from vllm.distributed import destroy_model_parallel, ensure_model_parallel_initialized, init_distributed_environment
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry

from tests.stack.families import save_family, trained_learner
from verihub.engines.settings import EngineSettings
from verihub.engines.transfer import buckets
from verihub.engines.vllm.arguments import engine_arguments
from verihub.engines.vllm.worker import WeightReceiver
from verihub.models.settings import ModelSettings


def skeleton(folder):
    settings = ModelSettings(model=str(folder), device="cpu", dtype="float32")
    options = EngineSettings(options={"enable_prefix_caching": False})  # With it, a CPU refuses recurrent layers.
    config = vllm.EngineArgs(**engine_arguments(settings, options, 64, for_learner=True)).create_engine_config()
    with set_current_vllm_config(config):
        if not torch.distributed.is_initialized():
            init_distributed_environment(1, 0, f"file://{Path('store').absolute()}", 0, "gloo")
        destroy_model_parallel()
        ensure_model_parallel_initialized(1, 1)
        model = initialize_model(config)
    for layer in model.modules():
        for owner in (layer, getattr(layer, "quant_method", None)):
            if hasattr(owner, "process_weights_after_loading"):
                owner.process_weights_after_loading = lambda *_: None
    for weight in model.parameters():
        weight.data.fill_(torch.nan)
    return model, config


def sync(model, config, weights):
    receiver = WeightReceiver()
    receiver.device, receiver.rank, receiver.vllm_config = torch.device("cpu"), 0, config
    receiver.model_runner = SimpleNamespace(get_model=lambda: model)
    receiver.verihub_begin()
    for bucket in buckets(weights.items(), 50_000):
        receiver.verihub_load(bucket)
    return receiver.verihub_finish()


def check(family, lora):
    folder = save_family(Path(f"{family}-{lora}"), family)
    learner = trained_learner(folder, lora)
    sent = {name: weight.clone() for name, weight in learner.engine_weights(as_in_files=True)}

    # What vLLM makes of the same model's files, with PEFT's own merge, is the standard.
    adapter, saved = learner.policy.adapter, folder / "trained"
    (adapter.merge_and_unload() if adapter else learner.policy.model).save_pretrained(saved)
    (expected, _), (synced, config) = skeleton(folder), skeleton(folder)
    with set_current_vllm_config(config):
        expected.load_weights(safetensors.torch.load_file(saved / "model.safetensors").items())
    missing, found = sync(synced, config, sent), dict(synced.named_parameters())
    different = [
        name
        for name, weight in expected.named_parameters()
        if weight.isnan().any() or not torch.allclose(weight, found[name], atol=1e-6)
    ]
    kinds = {"".join(filter(lambda letter: not letter.isdigit(), name)): name for name in sent}
    unmissed = [
        left_out
        for left_out in ([] if lora else kinds.values())
        if not sync(synced, config, {name: weight for name, weight in sent.items() if name != left_out})
    ]
    return {"sent": len(sent), "missing": missing, "different": different, "unmissed": unmissed}


if __name__ == "__main__":
    registry._run_in_subprocess = lambda inspect: inspect()  # Or each family would start a Python.
    # Classes with a vision tower import it, and it does not load beside a CPU build of torch.
    for part in ("", ".transforms", ".transforms.v2", ".transforms.functional", ".transforms.v2.functional"):
        sys.modules[f"torchvision{part}"] = MagicMock()
    report = {"wheel": vllm.__file__}
    for case in sys.argv[1:]:
        try:
            report[case] = check(case.removesuffix("+lora"), case.endswith("+lora"))
        except Exception:
            report[case] = traceback.format_exc()
    Path("report.json").write_text(json.dumps(report, indent=1))
