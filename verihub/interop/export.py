"""Write a mixture in verl's format."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from verihub.core.errors import InputError
from verihub.core.runfolder import RunFolder, atomic_file, write_text
from verihub.core.yamlfile import dump_yaml
from verihub.interop.rows import Row, Rows
from verihub.interop.verl import seal
from verihub.trainer.config.recipe import Recipe

_TEXT = pa.string()
_SCHEMA = pa.schema(
    {
        "data_source": _TEXT,
        "prompt": pa.list_(pa.struct({"role": _TEXT, "content": _TEXT})),
        "ability": _TEXT,
        "reward_model": pa.struct({"style": _TEXT, "ground_truth": _TEXT}),
        "extra_info": pa.struct({"split": _TEXT, "index": pa.int64(), "verihub_seal": _TEXT}),
    }
)
_REWARD = '''"""For verl's reward.custom_reward_function.path. It grades with the entries beside this file."""

from pathlib import Path

from verihub.interop import verl


def compute_score(*args, **kwargs):
    return verl.compute_score(*args, **{"registry": Path(__file__).with_name("registry.yaml"), **kwargs})
'''


def export(recipe: Recipe, out: Path, size: int | None, test_size: int | None, seed: int) -> dict[str, int]:
    """Return the number of rows in each file, and as `left_out` the number that were dropped for being held out."""
    RunFolder(out).require_unused()
    with closing(Rows(recipe)) as rows:
        splits = {"train": rows.of("train", size, seed, test_size), "test": rows.of("test", test_size)}
        _record(*(first := [next(splits["train"])]))  # Bad tasks show before anything is written.
        out.mkdir(parents=True, exist_ok=True)
        counts = {
            name: _write(out / f"{name}.parquet", itertools.chain(first if name == "train" else (), own))
            for name, own in splits.items()
        }
        entries = {env_id: env.spec.model_dump(mode="json", exclude_defaults=True) for env_id, env in rows.envs.items()}
    write_text(out / "registry.yaml", dump_yaml({"environments": entries}))
    write_text(out / "reward.py", _REWARD)
    return {**counts, "left_out": sum(rows.left_out.values())}


def _write(path: Path, rows: Iterator[Row]) -> int:
    count = 0
    with atomic_file(path) as partial, parquet.ParquetWriter(partial, _SCHEMA) as writer:
        while batch := list(map(_record, itertools.islice(rows, 10_000))):
            writer.write_table(pa.Table.from_pylist(batch, _SCHEMA))
            count += len(batch)
    return count


def _record(row: Row) -> dict[str, object]:
    if row.task.tools:
        raise InputError(f"{row.env.id}: its tasks have tools, and verl's rows cannot show those to the policy")
    return {
        "data_source": row.env.id,
        "prompt": row.messages,
        "ability": row.env.spec.domain,
        "reward_model": {"style": "rule", "ground_truth": "" if row.task.answer is None else str(row.task.answer)},
        "extra_info": {"split": row.split, "index": row.number, "verihub_seal": seal(row.env, row.task)},
    }
