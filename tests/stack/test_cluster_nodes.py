"""The driver learns what a cluster's nodes have by asking those with GPUs."""

import torch

from verihub.trainer.planning.hardware import cluster_nodes, this_node
from verihub.trainer.workers.ray.connection import import_ray, start_private


def test_a_node_with_gpus_is_asked_unless_the_run_is_on_cpus():
    """Ray is told of a GPU, whether or not there is one. Its own figure for memory leaves out its object store."""
    ray, here = import_ray(private=True), this_node()
    with start_private(ray, cpus=3, gpus=1):
        try:
            [asked], [unasked] = cluster_nodes("auto", 300), cluster_nodes("cpu", 300)
        finally:
            ray.shutdown()
    assert (asked.cpus, asked.gpus, asked.memory, asked.gpu_memory) == (3, 1, here.memory, here.gpu_memory)
    assert (asked.gpu_memory is not None) == torch.cuda.is_available()
    assert (unasked.memory < here.memory, unasked.gpu_memory) == (True, None)
