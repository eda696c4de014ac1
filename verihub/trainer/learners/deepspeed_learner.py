"""One rank of a learner whose state DeepSpeed's ZeRO divides among the ranks."""

import functools
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, nn

from verihub.models.policy import Policy
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.model_optimizer import ModelOptimizer
from verihub.trainer.learners.packing import FILLER, MicroBatch
from verihub.trainer.learners.scorers import Scorer
from verihub.trainer.learners.sketch import CountSketch
from verihub.trainer.learners.state_files import Part
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.samples import Sample

_TIMEOUT = timedelta(minutes=30)


def deepspeed_config(recipe: Recipe, compute_dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
    settings, on_cpu = recipe.learner, {"device": "cpu", "pin_memory": device.type == "cuda"}
    zero: dict[str, Any] = {"stage": settings.zero_stage, "reduce_bucket_size": 50_000_000}
    if settings.offload != "none":
        zero["offload_optimizer"] = on_cpu
    if settings.offload == "all":
        zero["offload_param"] = on_cpu
    return {
        "zero_optimization": zero,
        "bf16": {"enabled": compute_dtype == torch.bfloat16},
        "gradient_clipping": recipe.optimizer.max_grad_norm or 0.0,
        # The number of micro-batches differs from update to update, so `step` itself marks the boundary.
        "managed_gradient_accumulation": False,
        "train_micro_batch_size_per_gpu": 1,
        # torch's fused AdamW runs on CPU too, and DeepSpeed's own would need a compiler.
        "zero_force_ds_cpu_optimizer": False,
    }


def _start_deepspeed(address: tuple[str, int], rank: int, ranks: int, device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(device.index or 0))
    os.environ.update(MASTER_ADDR=address[0], MASTER_PORT=str(address[1]))
    import deepspeed

    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    # Its shared-memory collectives are compiled on first use, and assume that all CPU ranks share a host.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    backend = "nccl" if device.type == "cuda" else "gloo"
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, verbose=False, timeout=_TIMEOUT)
    return deepspeed


class DeepSpeedLearner(TorchLearner):
    def __init__(self, policy: Policy, recipe: Recipe, address: tuple[str, int], rank: int, ranks: int) -> None:
        self._deepspeed = _start_deepspeed(address, rank, ranks, policy.device)
        super().__init__(policy, recipe, rank, ranks)

    def _model_optimizer(self, scorer: Scorer, parameters: dict[str, nn.Parameter]) -> ModelOptimizer:
        return _ZeroModelOptimizer(self._deepspeed, scorer, parameters, self._recipe, self._rank, self._ranks)

    def micro_batches(self, samples: Sequence[Sample]) -> list[MicroBatch]:
        """DeepSpeed cannot step without a backward pass."""
        return super().micro_batches(samples) or [MicroBatch([FILLER])]


class _ZeroModelOptimizer(ModelOptimizer):
    gathering_is_brief = True

    def __init__(
        self, deepspeed: Any, scorer: Scorer, parameters: dict[str, nn.Parameter], recipe: Recipe, rank: int, ranks: int
    ) -> None:
        self._deepspeed, self._rank, self._ranks = deepspeed, rank, ranks
        super().__init__(scorer, parameters, recipe)

    def _make_optimizer(self) -> torch.optim.Optimizer:
        policy = self.scorer.policy
        config = deepspeed_config(self._recipe, policy.compute_dtype, policy.device)
        for parameter in self.parameters.values():  # An adapter is born in fp32. DeepSpeed keeps that copy itself.
            parameter.data = parameter.data.to(policy.compute_dtype)
        if self._recipe.learner.zero_stage == 3:
            # Divides the weights one by one, so the whole model is never on a GPU.
            self._deepspeed.zero.Init(module=self.scorer, config_dict_or_path=config)
            for buffer in self.scorer.buffers():
                buffer.data = buffer.data.to(policy.device)
        optimizer = super()._make_optimizer()
        self.scorer, *_ = self._deepspeed.initialize(model=self.scorer, optimizer=optimizer, config=config)
        return optimizer

    def backward(self, loss: Tensor) -> None:
        self.scorer.backward(loss * self._ranks, scale_wrt_gas=False)  # It averages the ranks, and we need the sum.

    @contextmanager
    def sketching(self, sketcher: CountSketch, sketch: Tensor) -> Iterator[None]:
        """ZeRO keeps no whole gradient, so this rank's is sketched as it arrives, before it is divided."""
        arrived = sketcher.zeros()
        with ExitStack() as hooks:
            for name, parameter in self.parameters.items():
                hook = functools.partial(sketcher.add, arrived, name)
                hooks.enter_context(parameter.register_hook(hook))
            yield
        sketch += arrived / self._ranks

    def summed_over_ranks(self, own: Tensor) -> Tensor:
        torch.distributed.all_reduce(own)
        return own

    def _step(self) -> float:
        self.scorer.step()
        return float(self.scorer.get_global_grad_norm())

    def gathered(self, parameters: list[nn.Parameter]) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._deepspeed.zero.GatheredParameters(parameters)
        return context

    def read_state(self, parameter: nn.Parameter, part: Part) -> Tensor:
        utils = self._deepspeed.utils
        if part == "weights":
            return torch.as_tensor(utils.safe_get_full_fp32_param(parameter))
        return torch.as_tensor(utils.safe_get_full_optimizer_state(parameter, part))

    def _write_state(self, parameter: nn.Parameter, part: Part, value: Tensor) -> None:
        utils = self._deepspeed.utils
        set_weight, set_moment = utils.safe_set_full_fp32_param, utils.safe_set_full_optimizer_state
        if self._recipe.learner.zero_stage == 3:
            # Its setters for whole tensors fail where the ranks do not divide the size.
            set_weight, set_moment = utils.safe_set_local_fp32_param, utils.safe_set_local_optimizer_state
            value = nn.functional.pad(value.flatten(), (0, -value.numel() % self._ranks)).chunk(self._ranks)[self._rank]
        if part == "weights":
            set_weight(parameter, value)
        else:
            set_moment(parameter, value, part)
