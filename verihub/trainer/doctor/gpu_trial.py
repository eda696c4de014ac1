"""Prove a machine by training a tiny model of random weights on it, with each part checked against a plain one."""

import asyncio
import importlib.metadata
import os
import platform
import random
import subprocess
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from verihub.core.errors import describe, has_extra
from verihub.core.protocols import Engine
from verihub.core.types import Request, Sampling, Task
from verihub.engines.torch.engine import TorchEngine
from verihub.models.kernels.tree_attention import variable_length_works
from verihub.models.policy import load_model
from verihub.models.random_model import save_random_model
from verihub.models.tokenizer import Tokenizer, model_shape
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.doctor.machine import Finding
from verihub.trainer.doctor.stack_trial import STACK, try_stack
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.metrics.step import LearnStats
from verihub.trainer.planning.hardware import this_node
from verihub.trainer.run import train
from verihub.trainer.samples import Sample
from verihub.trainer.workers.group import WorkerGroup
from verihub.trainer.workers.handles import LocalHandle
from verihub.trainer.workers.local import LearnerWorker, build_replica
from verihub.trainer.workers.plan import Plan, make_plan

_HEADS, _KEY_HEADS, _HEAD_SIZE, _MAX_LENGTH = 4, 2, 64, 512
_WINDOW, _FRAMES = 48, 6
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NCCL_", "PYTORCH_")
_STACK_CHECK = "Ray, vLLM and DeepSpeed"
_ENV = "doctor/letters-v0"
# The gradient's relative error, and the mean gap in log-probability, that rounding stays under.
_LIMITS = {"float32": (1e-3, 1e-4), "bfloat16": (0.1, 0.02)}

Outcome = tuple[bool, str]


def numbered_task(rng: random.Random) -> Task:
    return Task(f"Task {rng.randrange(1000)}")


def lower_case_share(task: Task, reply: str) -> float:
    return sum("a" <= character <= "z" for character in reply) / max(len(reply), 1)


def prove(device: str = "cuda") -> Iterator[Finding]:
    """A part that fails does not hide the ones after it."""
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="verihub-doctor-") as folder:
        trial = _Trial(Path(folder), device)
        checks = {
            "software": trial.software,
            "kernels": trial.kernels,
            "sampler": trial.sampler,
            "checkpoint": trial.checkpoint,
            "learning": trial.learning,
            _STACK_CHECK: trial.stack,
            "weight sync": trial.sync,  # Last, since vLLM keeps its memory until the process ends.
        }
        if not all(map(has_extra, STACK)):
            del checks[_STACK_CHECK]
        for name, check in checks.items():
            started = time.perf_counter()
            try:
                works, found = check()
            except Exception as error:
                works, found = False, f"{describe(error):.600}, at {_frames(error)}"
            yield Finding(name, works, f"{found} ({time.perf_counter() - started:.0f} s)")


def _frames(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-_FRAMES:]
    return ", ".join(f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}" for frame in frames)


class _Trial:
    def __init__(self, folder: Path, device: str) -> None:
        width = _HEADS * _HEAD_SIZE
        shape: dict[str, Any] = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": 2}
        heads = {"num_attention_heads": _HEADS, "num_key_value_heads": _KEY_HEADS}
        shape = {"vocab_size": 320, "initializer_range": 0.05, **shape, **heads}
        model = str(save_random_model(folder / "model", "llama", **shape))
        windowed = str(save_random_model(folder / "windowed", "mistral", sliding_window=_WINDOW, **shape))
        tasks, verifier = {"generator": f"{__name__}:numbered_task"}, {"name": f"{__name__}:lower_case_share"}
        self._settings = settings = {
            "model": model,
            "device": device,
            "envs": {_ENV: {"domain": "toy", "tasks": tasks, "verifier": verifier}},
            "rollout": {"groups": 4, "max_tokens": 8, "grade_truncated": True},
            "optimizer": {"lr": 1e-3},
            "eval": {"tasks": 32, "every": 0},
            "monitor": {"audit": False},
        }
        self._recipe, self._folder, self._tokenizer = Recipe.parse(settings, "doctor"), folder, Tokenizer(model)
        self._plan = make_plan(self._recipe, model_shape(model, None), _MAX_LENGTH, [this_node()])
        self._windowed = replace(self._plan, recipe=self._plan.recipe.model_copy(update={"model": windowed}))
        self._max_error, self._max_gap = _LIMITS[self._plan.recipe.dtype]

    def _learner(self, plan: Plan | None = None) -> TorchLearner:
        return LearnerWorker(plan or self._plan, self._folder).learner

    def _engine(self, learner: TorchLearner) -> TorchEngine:
        return TorchEngine(learner.policy, self._tokenizer, self._recipe.engine)

    async def _samples(self, engine: Engine, max_tokens: int = 24) -> list[Sample]:
        prompts = [tuple(random.Random(length).choices(range(256), k=length)) for length in (5, 150)]
        requests = [Request(prompt, 4, Sampling(max_tokens), seed) for seed, prompt in enumerate(prompts)]
        turns = [turn async for _, group in engine.generate(requests) for turn in group]
        return [Sample(turn.prompt, turn.tokens, turn.logprobs, (-1) ** n, 0.01, _ENV) for n, turn in enumerate(turns)]

    def software(self) -> Outcome:
        installed = {
            each.name.lower().removesuffix("-cpu"): each.version for each in importlib.metadata.distributions()
        }
        packages = ("verihub", "torch", "transformers", "peft", "triton", *STACK)
        found = [platform.platform(), f"Python {platform.python_version()}"]
        found += [f"{name} {installed[name]}" if name in installed else f"no {name}" for name in packages]
        if self._plan.recipe.device != "cpu":
            query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
            cards = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
            found += [f"CUDA {torch.version.cuda}", *(f"{cards.count(card)} x {card}" for card in sorted(set(cards)))]
        found += [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(_VARIABLES)]
        return True, ", ".join([*found, self._plan.recipe.dtype])

    def kernels(self) -> Outcome:
        (error, flash), (windowed_error, windowed_flash) = map(self._gradient_error, (self._plan, self._windowed))
        return error < self._max_error and windowed_error < self._max_error, (
            f"the gradient is within {error:.2%} of the plain model's on the CPU, {flash}. "
            f"With a sliding window it is within {windowed_error:.2%}, {windowed_flash}"
        )

    def _gradient_error(self, plan: Plan) -> tuple[float, str]:
        learner, plain = self._learner(plan), load_model(plan.recipe, torch.float32)
        policy, samples = learner.policy, asyncio.run(self._samples(self._engine(learner)))
        for batch in learner.micro_batches(samples):
            learner.backward(batch, None, LearnStats())
        for sample in samples:
            logits = plain(torch.tensor([sample.prompt + sample.tokens])).logits[0, len(sample.prompt) - 1 : -1]
            loss = torch.nn.functional.cross_entropy(logits, torch.tensor(sample.tokens), reduction="sum")
            (loss * sample.advantage * sample.weight).backward()
        ours, expected = _gradient(policy.model), _gradient(plain)
        error = ((ours - expected).norm() / expected.norm()).item()
        shapes = torch.Size([_HEADS, _HEAD_SIZE]), torch.Size([_KEY_HEADS, _HEAD_SIZE])
        trial = policy.device, policy.compute_dtype, *shapes, plan is self._windowed
        has_flash = policy.compute_dtype != torch.float32 and variable_length_works(*trial)
        return error, f"{'with' if has_flash else 'without'} flash attention"

    def sampler(self) -> Outcome:
        gaps, graphs = [], "without CUDA graphs"
        for plan in (self._windowed, self._plan):
            engine = self._engine(learner := self._learner(plan))
            gaps.append(learner.gap(asyncio.run(self._samples(engine, 300))))
        if recorder := engine.recorder:
            graphs = f"{graphs} ({recorder.failure})" if recorder.failure else "with CUDA graphs"
        found = f"log-probabilities are within {max(gaps):.2g} of the learner's, {graphs}"
        return all(gap < self._max_gap for gap in gaps), found

    def checkpoint(self) -> Outcome:
        first, second = self._learner(), self._learner()
        samples = asyncio.run(self._samples(self._engine(first)))
        first.learn([samples], 1e-3)
        (saved := self._folder / "checkpoint").mkdir()
        first.save(saved)
        first.state.wait()
        second.load(saved, 1)
        before = _weights(first)
        for learner in (first, second):
            learner.learn([samples], 1e-3)
        error = ((_weights(second) - _weights(first)).norm() / (_weights(first) - before).norm()).item()
        return error < self._max_error, f"the update after loading one is within {error:.2%} of the unbroken one"

    def learning(self) -> Outcome:
        for steps in (3, 6):
            summary = train(self._recipe.model_copy(update={"steps": steps}), self._folder / "run", resume=True)
        before, after = summary["before"][_ENV], summary["after"][_ENV]
        return after > before + 0.2, f"a held-out score went from {before:.2f} to {after:.2f}, across a resume"

    def stack(self) -> Outcome:
        torch.cuda.empty_cache()
        return try_stack(self._settings, self._folder)

    def sync(self) -> Outcome:
        backend = "vllm" if has_extra("vllm") else "torch"
        recipe = self._recipe.model_copy(update={"engine": self._recipe.engine.model_copy(update={"backend": backend})})
        plan = make_plan(recipe, model_shape(recipe.model, None), _MAX_LENGTH, [this_node()])

        async def gaps() -> tuple[float, float]:
            workers = WorkerGroup(
                plan, [LocalHandle(LearnerWorker(plan, self._folder))], [LocalHandle(build_replica(plan))]
            )
            await workers.start()
            samples = await self._samples(workers.engine)
            await workers.free_devices()
            await workers.learn([samples], 1e-3, 0.0)
            stale = await workers.gap(samples)
            await workers.sync()
            return stale, await workers.gap(await self._samples(workers.engine))

        stale, fresh = asyncio.run(gaps())
        return fresh < self._max_gap < stale, f"a {backend} engine's gap fell from {stale:.2g} to {fresh:.2g}"


def _gradient(model: torch.nn.Module) -> torch.Tensor:
    return torch.cat([weight.grad.flatten().cpu() for weight in model.parameters() if weight.grad is not None])


def _weights(learner: TorchLearner) -> torch.Tensor:
    return torch.cat([weight.detach().flatten() for weight in learner.policy.trainable().values()])
