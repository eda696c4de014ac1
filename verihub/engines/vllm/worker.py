"""Methods that vLLM adds to each of its workers, to take new weights in buckets."""

from typing import Any

import torch
from vllm.config import set_current_vllm_config

from verihub.engines.transfer import Broadcast, Payload, unpack
from verihub.engines.vllm.reloading import Reload


class WeightReceiver:
    """vLLM's `reload_weights` in three steps, so that no worker holds more than a bucket at once."""

    device: torch.device
    rank: int
    model_runner: Any
    vllm_config: Any

    verihub_broadcast: Broadcast | None = None

    def verihub_join(self, address: tuple[str, int], first_rank: int, size: int) -> None:
        self.verihub_broadcast = Broadcast(address, first_rank + self.rank, size, self.device)

    def verihub_begin(self) -> None:
        with set_current_vllm_config(self.vllm_config):
            self.verihub_reload = Reload(self.model_runner.get_model())

    def verihub_load(self, payload: Payload) -> None:
        bucket = unpack(payload, self.verihub_broadcast, self.device, self.rank)
        with set_current_vllm_config(self.vllm_config):
            self.verihub_reload.load(bucket)

    def verihub_finish(self) -> list[str]:
        """Returns the weights that did not arrive whole."""
        with set_current_vllm_config(self.vllm_config):
            return self.verihub_reload.finish(self.vllm_config.model_config, self.device)
