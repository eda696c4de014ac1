"""One run of a study, in a process of its own. Unlike `multiprocessing`, it does not run the caller's script again."""

import pickle
import sys
from pathlib import Path

from verihub.core.usercode import unpack_functions
from verihub.studies.running import execute
from verihub.trainer.run import Interrupted
from verihub.trainer.state.interrupts import stop_with_caller

if __name__ == "__main__":
    stop_with_caller()
    job = Path(sys.argv[1])
    functions, arguments = pickle.loads(job.read_bytes())
    try:
        unpack_functions(functions)
        job.write_bytes(pickle.dumps(execute(*arguments)))
    except (Interrupted, KeyboardInterrupt):
        sys.exit(130)
