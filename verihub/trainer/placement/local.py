"""Everything in this process."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import torch

from verihub.engines.tokenizer import Tokenizer
from verihub.engines.torch_engine import TorchEngine
from verihub.envs.environment import Environment
from verihub.sandbox.pool import available_cores
from verihub.trainer.placement.crew import Crew
from verihub.trainer.placement.handles import LocalHandle
from verihub.trainer.placement.plan import Node, Plan
from verihub.trainer.placement.workers import LearnerWorker, build_replica


def this_node() -> Node:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    gpu_memory = max((gpu.total_memory for gpu in gpus), default=None)
    return Node(available_cores(), len(gpus), memory, gpu_memory, all(gpu.major >= 8 for gpu in gpus))


class LocalSite:
    def nodes(self) -> list[Node]:
        return [this_node()]

    def open(self, plan: Plan, envs: Mapping[str, Environment]) -> None:
        """Verifiers keep their own pools of processes."""

    @asynccontextmanager
    async def crew(self, plan: Plan, tokenizer: Tokenizer, sync_folder: Path) -> AsyncIterator[Crew]:
        worker = LearnerWorker(plan, sync_folder)
        if not plan.engine_bytes:
            yield Crew(plan, [LocalHandle(worker)], TorchEngine(worker.learner.policy, tokenizer, plan.recipe.engine))
        else:
            yield Crew(plan, [LocalHandle(worker)], [LocalHandle(build_replica(plan))])

    def close(self) -> None:
        pass
