"""The policy under training, for a verifier that rewards by its probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

from verihub.core.types import Task
from verihub.envs.environment import Environment
from verihub.rollout.templates import Template
from verihub.trainer.samples import Sample
from verihub.trainer.setup import Setup
from verihub.trainer.state.interrupts import uninterrupted
from verihub.trainer.workers.group import WorkerGroup


@dataclass(frozen=True)
class PolicyLikelihood:
    env: Environment
    setup: Setup
    workers: WorkerGroup

    async def __call__(self, task: Task, openings: Sequence[str], text: str) -> list[float | None]:
        template, tokenizer = self.setup.prompter.templates[self.env.id], self.setup.tokenizer
        assert isinstance(template, Template)
        target = tokenizer.encode_quoted(text)
        samples = [
            Sample(template.continued(self.env, task, each), target, (), 0.0, 0.0, self.env.id) for each in openings
        ]
        room = (tokenizer.context_length or 1 << 62) - len(target)
        fitting = [sample for sample in samples if len(sample.prompt) <= room]
        # A call that reached only some of the ranks would leave those waiting for the rest.
        found = dict(
            zip(fitting, await uninterrupted(self.workers.likelihoods(fitting)) if fitting else [], strict=True)
        )
        return [found.get(sample) for sample in samples]
