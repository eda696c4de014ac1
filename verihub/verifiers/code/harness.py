"""Runs inside the sandbox: calls the candidate's function, and prints each result as a line of JSON.

It is given the inputs and never the expected outputs. So a candidate that takes it over gains nothing.
"""

import json
import os
import sys
from typing import Any


def main() -> None:
    job = json.load(sys.stdin)
    results = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The candidate may print.
    namespace: dict[str, Any] = {"__name__": "solution"}
    exec(compile(job["source"], "solution.py", "exec"), namespace)
    for arguments in job["inputs"]:
        print(json.dumps(namespace[job["function"]](*arguments)), file=results, flush=True)


if __name__ == "__main__":
    main()
