"""verl's own reward functions, from its wheel, without the Ray and tensordict that `import verl` would load.

Those whose arguments have verl's usual names are handed over as they are. The others get a thin adapter.
"""

import importlib.util
import multiprocessing
import pickle
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future
from types import ModuleType, SimpleNamespace

if not (_spec := importlib.util.find_spec("verl") if "verl" not in sys.modules else sys.modules["verl"].__spec__):
    raise ImportError("verl's wheel is not on the path. `make scorecard` installs it.")
if "verl" not in sys.modules:
    # An empty package with the real one's folder lets its modules load, and skips its `__init__`.
    sys.modules["verl"] = importlib.util.module_from_spec(_spec)
    sys.modules["verl.utils"] = importlib.util.module_from_spec(importlib.util.find_spec("verl.utils"))
    # prime_math's timeout sits in a module that imports this one, and so torch, for another purpose.
    sys.modules["verl.utils.metric"] = ModuleType("verl.utils.metric")
    sys.modules["verl.utils.metric"].Metric = None

from verl.utils import reward_score
from verl.utils.reward_score import gsm8k, math_batch, math_dapo, math_reward, rlla, search_r1_like_qa_em

default_score = reward_score.default_compute_score
gsm8k_score = gsm8k.compute_score
math_reward_score = math_reward.compute_score
math_batch_score = math_batch.compute_score_batched
math_dapo_score = math_dapo.compute_score
search_score = search_r1_like_qa_em.compute_score
search_subem_score = search_r1_like_qa_em.compute_score_subem
rlla_score = rlla.compute_score


def _at_once(function, *arguments):
    future = Future()
    future.set_result(function(*arguments))
    return future


def math_verify_score(solution_str, ground_truth):
    from verl.utils.reward_score import math_verify

    # Its pool's processes would import all of verl. They exist to get a main thread, which this call has.
    math_verify._pool = SimpleNamespace(submit=_at_once)
    return math_verify.compute_score(solution_str, ground_truth)


def geo3k_score(solution_str, ground_truth):
    import mathruler  # noqa: F401  A sandbox is given only the packages that this file names.
    import pylatexenc  # noqa: F401
    import sympy  # noqa: F401
    import tqdm  # noqa: F401
    from verl.utils.reward_score import geo3k

    return geo3k.compute_score(solution_str, ground_truth)


def prime_math_score(solution_str, ground_truth):
    import antlr4  # noqa: F401

    return default_score("numina_olympiads", solution_str, ground_truth)


class _ListInFile(Sequence):
    """A forked process appends to it, and its parent reads it afterwards."""

    def __init__(self):
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def append(self, item):
        items = [*self, item]
        self._file.seek(0)
        self._file.write(pickle.dumps(items))

    def _items(self):
        self._file.seek(0)
        return pickle.loads(data) if (data := self._file.read()) else []

    def __getitem__(self, index):
        return self._items()[index]

    def __len__(self):
        return len(self._items())


def prime_code_score(solution_str, ground_truth):
    import numpy  # noqa: F401
    from verl.utils.reward_score.prime_code import utils

    # Its results come back through a Manager, which needs a socket. A sandbox has none, so a file carries them.
    process = multiprocessing.get_context("fork").Process
    utils.multiprocessing = SimpleNamespace(Process=process, Manager=lambda: SimpleNamespace(list=_ListInFile))
    return default_score("apps", solution_str, ground_truth)
