"""The workers as objects in this process, which is the driver or a Ray actor."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import torch

from verihub.engines.settings import EngineSettings
from verihub.engines.torch.engine import TorchEngine
from verihub.engines.transfer import Payload
from verihub.envs.environment import Environment
from verihub.models.policy import load_policy
from verihub.models.tokenizer import Tokenizer
from verihub.trainer.learners.packing import Packer
from verihub.trainer.learners.share import Share
from verihub.trainer.learners.syncing.sender import WeightSender
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.metrics.step import LearnStats
from verihub.trainer.samples import Measured, Sample, StatisticName, TokenEstimates
from verihub.trainer.workers.group import WorkerGroup
from verihub.trainer.workers.handles import Address, LearnerRank, LocalHandle, Replica, free_address
from verihub.trainer.workers.plan import Plan


class LearnerWorker(LearnerRank):
    """A learner rank, and its end of the weight sync."""

    def __init__(self, plan: Plan, sync_folder: Path, rank: int = 0, address: Address | None = None) -> None:
        recipe = plan.recipe
        _limit_threads(plan)
        sharded = recipe.learner.backend == "deepspeed"
        policy = load_policy(recipe, plan.max_length, recipe.seed, master_weights=not sharded, to_device=not sharded)
        self.learner: TorchLearner
        if sharded:
            from verihub.trainer.learners.deepspeed_learner import DeepSpeedLearner

            self.learner = DeepSpeedLearner(policy, recipe, address or free_address(), rank, recipe.learner.ranks)
        else:
            self.learner = TorchLearner(policy, recipe)
        torch.cuda.empty_cache()  # A colocated vLLM starts next, and only if its share is free.
        self._sender = WeightSender(plan, sync_folder, policy.device)
        self._feeds_vllm = recipe.engine.backend == "vllm"
        self._engine: TorchEngine | None = None

    def own_engine(self, tokenizer: Tokenizer, settings: EngineSettings) -> TorchEngine:
        """Build an engine that reads the learner's weights."""
        self._engine = TorchEngine(self.learner.policy, tokenizer, settings)
        return self._engine

    def packer(self) -> Packer:
        return self.learner.packer

    def keep_activations(self) -> None:
        self.learner.keep_activations()

    def learn(self, shares: Sequence[Share], envs: Collection[str], lr: float, critic_lr: float) -> LearnStats:
        if self._engine:
            self._engine.drop_copies()  # The gradients take their memory.
        return self.learner.learn_packed([share.micro_batches() for share in shares], envs, lr, critic_lr)

    def gap(self, samples: Sequence[Sample]) -> float:
        return self.learner.gap(samples)

    def likelihoods(self, share: Share) -> dict[int, float]:
        return self.learner.likelihoods(share.micro_batches())

    def estimate(self, share: Share) -> dict[int, TokenEstimates]:
        return self.learner.estimate(share.micro_batches())

    def measure(self, share: Share, statistic: StatisticName | None) -> dict[int, Measured]:
        return self.learner.measure(share.micro_batches(), statistic)

    def save(self, folder: Path) -> None:
        self.learner.save(folder)

    def written(self) -> dict[str, str] | None:
        return self.learner.state.written()

    def load(self, folder: Path, step: int) -> None:
        self.learner.load(folder, step)

    def warning(self) -> str | None:
        return self.learner.policy.warning

    def begin_sync(self) -> int:
        torch.cuda.empty_cache()  # A colocated engine is about to wake.
        self._sender.begin(self.learner.engine_weights(as_in_files=self._feeds_vllm))
        return self.learner.policy.version

    def next_payload(self, sends: bool) -> Payload | None:
        return self._sender.next_payload(sends)

    def join_broadcast(self, address: Address, size: int) -> None:
        self._sender.join_broadcast(address, size)

    def broadcast(self) -> None:
        self._sender.broadcast()


def build_replica(plan: Plan) -> Replica:
    _limit_threads(plan)
    if plan.recipe.engine.backend == "vllm":
        from verihub.engines.vllm.replica import VllmReplica

        return VllmReplica(
            plan.recipe,
            plan.recipe.engine,
            plan.max_length,
            learner="elsewhere" if plan.recipe.uses_ray else "here",
            anneals=any(each.sampler and each.sampler.anneal for each in plan.recipe.algorithms),
        )
    from verihub.engines.torch.replica import TorchReplica

    return TorchReplica(plan.recipe, plan.recipe.engine, plan.max_length, ahead=plan.recipe.max_staleness > 0)


def _limit_threads(plan: Plan) -> None:
    if plan.recipe.uses_ray:
        torch.set_num_threads(plan.threads)


class LocalPlacement:
    def open(self, plan: Plan, envs: Mapping[str, Environment]) -> None:
        """Verifiers keep their own pools of processes."""

    @asynccontextmanager
    async def workers(self, plan: Plan, tokenizer: Tokenizer, sync_folder: Path) -> AsyncIterator[WorkerGroup]:
        worker = LearnerWorker(plan, sync_folder)
        if plan.shares_weights:
            yield WorkerGroup(plan, [LocalHandle(worker)], worker.own_engine(tokenizer, plan.recipe.engine))
        else:
            workers = WorkerGroup(plan, [LocalHandle(worker)], [LocalHandle(build_replica(plan))])
            await workers.start()
            yield workers

    def close(self) -> None:
        pass
