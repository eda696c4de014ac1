"""Write train.parquet and test.parquet in verl's format, in the current folder."""

import pyarrow as pa
from pyarrow import parquet

PAIRS = [(a, b) for a in range(2, 10) for b in range(a, 10)]

for split, pairs in {"train": PAIRS[:-6], "test": PAIRS[-6:]}.items():
    rows = [
        {
            "data_source": "my/products",
            "prompt": [{"role": "user", "content": f'What is {a} times {b}? Give the answer after "####".'}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": str(a * b)},
            "extra_info": {"split": split, "index": index},
        }
        for index, (a, b) in enumerate(pairs)
    ]
    parquet.write_table(pa.Table.from_pylist(rows), f"{split}.parquet")
