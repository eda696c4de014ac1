"""How often a study stars a null family, and how often it finds the effect that its dry run states.

Run it from the repository's root, as `python -m benchmarks.power`. It exits with 1 if a rate misses its bar.
"""

import argparse
import itertools
import sys

import numpy as np

from tests.studies.simulation import World

MOST_FALSE, LEAST_FOUND = 0.06, 0.75
WORLDS = {
    "usual": {},
    "one reply": {"samples": 1, "base": 0.0},
    "hard tasks": {"base": -3.5, "of_tasks": 2.0},
    "unsteady": {"of_seeds": 0.5, "base": -0.5, "arms": 6, "columns": 1},
    "steady": {"of_seeds": 0.1, "arms": 6, "columns": 1, "seed_sd": 0.02},
    "one claim": {"arms": 1, "columns": 1},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500, help="for each rate")
    studies, rng, missed = parser.parse_args().studies, np.random.default_rng(0), False
    print("world       seeds tasks  false stars  stated  found")
    for (name, settings), seeds, tasks in itertools.product(WORLDS.items(), (2, 3, 5, 8), (6, 32, 200)):
        world = World(seeds, tasks, **settings)
        false = world.false_stars(rng, studies)
        # Only a pilot can tell that seeds differ by more than usual.
        found = world.found(rng, 10, studies // 20, pilot=name == "unsteady")
        missed |= bool(false > MOST_FALSE or (found and found[1] < LEAST_FOUND))
        figures = "{:7.2f} {:6.2f}".format(*found) if found else "hopeless"
        print(f"{name:11} {seeds:5} {tasks:5} {false:12.3f} {figures}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
