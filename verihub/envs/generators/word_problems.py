"""A count that changes through a short story."""

import random

from verihub.core.types import Task

_OWNERS = ["A library", "A shop", "A school", "A museum", "A club", "A hotel", "A market stall", "A workshop"]
_THINGS = ["books", "chairs", "lamps", "maps", "baskets", "posters", "clocks", "mugs", "candles", "blankets"]


def word_problems(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a short story in which a count changes.

    Args:
        difficulty: The number of events, from 1 to 5. From level 3 on, one more sentence is beside the point.
    """
    thing, other = rng.sample(_THINGS, 2)
    count = rng.randint(12, 60 * difficulty)
    counts, events = [count], []
    for _ in range(difficulty):
        boxes, each, gone = rng.randint(2, 9), rng.randint(3, 24), rng.randint(2, count - 6) if count > 8 else 0
        possible = [
            (f"buys {each} more {thing}", count + each),
            (f"receives {boxes} boxes of {each} {thing} each", count + boxes * each),
            (f"buys as many {thing} as it already has", 2 * count),
            *([(f"sells {gone} {thing}", count - gone)] if gone else []),
            *([(f"gives away 1/{boxes} of its {thing}", count - count // boxes)] if count % boxes == 0 else []),
        ]
        event, count = rng.choice(possible)
        events.append(event)
        counts.append(count)
    if difficulty >= 3:
        events.insert(rng.randrange(difficulty), f"buys {rng.randint(2, 40)} {other}")
    story = " Then it ".join(f"{event}." for event in events)
    prompt = f"{rng.choice(_OWNERS)} has {counts[0]} {thing}. It {story} How many {thing} does it have now?"
    return Task(prompt, str(count), key=f"story {counts}")
