"""Orders to move goods between bins, for the `stockroom` interaction."""

import copy
import random

from verihub.core.types import Task

_ITEMS = ["bolts", "nails", "lamps", "ropes", "mugs", "pens", "tiles", "hooks", "fuses", "cables", "valves", "gloves"]
_BINS = "ABCD"
_ORDERS = {1: ["some"], 2: ["all"], 3: ["gather"], 4: ["gather", "swap"], 5: ["gather", "swap", "even"]}


def stockroom(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate orders to move goods between bins, for the `stockroom` interaction.

    Args:
        difficulty: At level 1 the order states the one call that it needs. From level 2 on, amounts must be looked up,
            and level 5 has three orders.
    """
    items = rng.sample(_ITEMS, 4)
    # The amounts are even and differ, so that every order can be filled and changes something.
    stock = {item: dict(zip(_BINS, rng.sample(range(2, 42, 2), len(_BINS)), strict=True)) for item in sorted(items)}
    goal, kinds = copy.deepcopy(stock), rng.sample(_ORDERS[difficulty], len(_ORDERS[difficulty]))
    orders = " ".join(_order(rng, kind, item, goal[item]) for kind, item in zip(kinds, items, strict=False))
    prompt = f"A stockroom has the bins A, B, C and D. {orders}"
    return Task(prompt, None, {"stock": stock, "goal": goal}, key=f"{orders} {stock}" if difficulty > 1 else "")


def _order(rng: random.Random, kind: str, item: str, bins: dict[str, int]) -> str:
    """Return the text of an order, and change `bins` to what the order asks for."""
    first, second = rng.sample(_BINS, 2)
    if kind == "gather":
        bins.update({**dict.fromkeys(bins, 0), first: sum(bins.values())})
        return f"Put all the {item} in bin {first}."
    if kind == "swap":
        bins[first], bins[second] = bins[second], bins[first]
        return f"Bins {first} and {second} must each end with as many {item} as the other has now."
    if kind == "even":
        bins[first] = bins[second] = (bins[first] + bins[second]) // 2
        return f"Share the {item} of bins {first} and {second} equally between those two."
    amount = bins[first] if kind == "all" else rng.randint(2, bins[first])
    bins[first] -= amount
    bins[second] += amount
    return f"Move {'all the' if kind == 'all' else amount} {item} from bin {first} to bin {second}."
