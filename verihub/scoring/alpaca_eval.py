"""The inputs of AlpacaEval's length control, which its authors publish beside its tasks."""

import csv
import functools
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from verihub.core.errors import describe

logger = logging.getLogger(__name__)

TASKS = 805
_REPOSITORY, _BASELINE, _GAMED = "tatsu-lab/alpaca_eval", "alpaca_eval_gpt4_baseline.json", "df_gamed.csv"


class LengthControl(NamedTuple):
    difficulty: Mapping[tuple[str, str], float]
    """Each task's difficulty, by its instruction and its baseline's reply."""
    gamed: np.ndarray
    """Rows of scaled lead in length, difficulty and reward, for the baseline when told to be verbose or concise."""


def read_length_control(baseline: Path, gamed: Path) -> LengthControl:
    with gamed.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    by_row = {int(row["index"]): float(row["instruction_difficulty"]) for row in rows}
    difficulty = {
        (task["instruction"].strip(), task["output"].strip()): by_row[number]
        for number, task in enumerate(json.loads(baseline.read_text("utf-8")))
    }
    # The file counts a difference in length from the baseline's side.
    judged = [
        (-float(row["std_delta_len"]), float(row["instruction_difficulty"]), float(row["preference"]))
        for row in rows
        if row["preference"]
    ]
    return LengthControl(difficulty, np.array(judged))


@functools.cache
def published_length_control() -> LengthControl | None:
    from huggingface_hub import hf_hub_download

    try:
        baseline, gamed = (
            Path(hf_hub_download(_REPOSITORY, each, repo_type="dataset")) for each in (_BASELINE, _GAMED)
        )
        return read_length_control(baseline, gamed)
    except Exception as error:  # The client raises those of its HTTP library too.
        logger.warning(
            "AlpacaEval's length-controlled win rate is left out, since it needs %s and %s from the data set %s "
            "(%.200s). Once they can be downloaded, repeat the command with the same --out.",
            *(_BASELINE, _GAMED, _REPOSITORY, describe(error)),
        )
        return None
