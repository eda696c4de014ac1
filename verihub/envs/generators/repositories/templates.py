"""The functions that packages are made of, each with the slips that a programmer could make in it."""

import random
import string
from typing import Any, Literal, NamedTuple

Kind = Literal["text", "values", "amount"]
"""A string of words, a list of integers, or an integer. Each is also its parameter's name."""


class Template(NamedTuple):
    """`{k}` and `{m}` stand for two constants, of which `k` is the smaller, and `{j}` for one from 2 to 6."""

    takes: Kind
    gives: Kind
    names: str
    docstring: str
    """It says all that the function does, so that a bug can be found by reading."""
    body: str
    slips: tuple[tuple[str, str], ...]
    """A part of the body, and what stands in its place."""


TEMPLATES = (
    Template(
        *("text", "values", "word_costs word_prices word_weights"),
        "For each word, {k} for each of its characters, plus {m}.",
        "return [len(word) * {k} + {m} for word in text.split()]",
        (("len(word)", "len(text)"), ("text.split()", 'text.split(" ")'), ("* {k} + {m}", "* ({k} + {m})")),
    ),
    Template(
        *("text", "values", "vowel_scores vowel_points letter_scores"),
        "For each word, {m} for each of its vowels (a, e, i, o or u, in either case), less {k}.",
        'scores = []\nfor word in text.lower().split():\n    vowels = sum(letter in "aeiou" for letter in word)\n'
        "    scores.append(vowels * {m} - {k})\nreturn scores",
        (
            (".lower()", ""),
            ('"aeiou"', '"aeio"'),
            ("letter in word", "letter in set(word)"),
            ("    scores.a", "scores.a"),
        ),
    ),
    Template(
        *("text", "values", "word_fees length_fees word_rates"),
        "For each word, {m} if it has at least {j} characters, and {k} otherwise.",
        "return [{m} if len(word) >= {j} else {k} for word in text.split()]",
        ((">=", ">"), (">=", "=="), ("text.split()", "text.split()[1:]")),
    ),
    Template(
        *("values", "values", "within in_range between_limits"),
        "The values from {k} to {m}, both included, in their order.",
        "return [value for value in values if {k} <= value <= {m}]",
        (("{k} <=", "{k} <"), ("<= {m}", "< {m}"), ("in values", "in sorted(values)")),
    ),
    Template(
        *("values", "values", "clamp_all clipped bounded"),
        "Each value, raised to {k} if it is less, and lowered to {m} if it is more.",
        "return [min(max(value, {k}), {m}) for value in values]",
        (("min(max(", "max(min("), ("max(value, {k})", "value"), ("(value,", "(abs(value),")),
    ),
    Template(
        *("values", "values", "running_totals balances subtotals"),
        "A total starts at {m}. Each value is added and {k} is taken off, and the total is listed after each.",
        "total, totals = {m}, []\nfor value in values:\n    total += value - {k}\n    totals.append(total)\n"
        "return totals",
        (("total +=", "total ="), ("append(total)", "append(value)"), ("    totals.a", "totals.a"), ("- {k}", "+ {k}")),
    ),
    Template(
        *("values", "values", "rescaled calibrated converted"),
        "Each value less {m}, then times {k}.",
        "return [(value - {m}) * {k} for value in values]",
        (("(value - {m})", "value - {m}"), ("value - {m}", "{m} - value"), ("* {k}", "// {k}")),
    ),
    Template(
        *("values", "values", "distinct without_repeats first_seen"),
        "Each value the first time that it occurs, in their order, leaving out {k} and {m}.",
        "seen, kept = {{{k}, {m}}}, []\nfor value in values:\n    if value not in seen:\n        kept.append(value)\n"
        "    seen.add(value)\nreturn kept",
        (("\n    seen.add(value)", ""), ("not in", "in"), ("kept.append(", "kept.insert(0, "), ("{k}, {m}", "{k}")),
    ),
    Template(
        *("values", "values", "steps changes differences"),
        "For each value after the first, how far it rose from the one before, times {k}, plus {m}.",
        "return [(values[at] - values[at - 1]) * {k} + {m} for at in range(1, len(values))]",
        (("range(1, ", "range("), ("len(values)", "len(values) - 1"), ("[at - 1]", "[0]"), ("[(v", "[abs(v")),
    ),
    Template(
        *("values", "amount", "top_total best_sum leading_total"),
        "The sum of the {j} largest values, or of all if there are fewer, times {k}, less {m}.",
        "largest = sorted(values, reverse=True)[:{j}]\nreturn sum(largest) * {k} - {m}",
        ((", reverse=True", ""), ("[:{j}]", "[{j}:]"), ("sorted(values", "sorted(set(values)")),
    ),
    Template(
        *("values", "amount", "outliers count_outside strays"),
        "How many values are below {k} or above {m}.",
        "count = 0\nfor value in values:\n    if value < {k} or value > {m}:\n        count += 1\nreturn count",
        ((" or ", " and "), ("< {k}", "<= {k}"), ("> {m}", ">= {m}"), ("count += 1", "count = 1")),
    ),
    Template(
        *("values", "amount", "checksum fingerprint control_number"),
        "The sum of each value times its position, counted from 1, plus {k}, all modulo {m}.",
        "total = {k}\nfor position, value in enumerate(values, 1):\n    total += position * value\nreturn total % {m}",
        (("(values, 1)", "(values)"), ("position * value", "position + value"), ("% {m}", "// {m}")),
    ),
    Template(
        *("values", "amount", "spread extent padded_range"),
        "The largest value less the smallest, plus {k}. Without values, it is {m}.",
        "if not values:\n    return {m}\nreturn max(values) - min(values) + {k}",
        (("max(values)", "values[-1]"), ("min(values)", "values[0]"), ("- min", "+ min")),
    ),
    Template(
        *("values", "amount", "longest_run best_streak longest_stretch"),
        "The length of the longest unbroken run of values that are from {k} to {m}, both included.",
        "best = run = 0\nfor value in values:\n    run = run + 1 if {k} <= value <= {m} else 0\n"
        "    best = max(best, run)\nreturn best",
        (("else 0", "else run"), ("return best", "return run"), ("<= {m}", "< {m}"), ("max(best", "min(best")),
    ),
    Template(
        *("amount", "amount", "boxes batches pages"),
        "The amount divided by {k} and rounded up, plus {m}.",
        "return (amount + {k} - 1) // {k} + {m}",
        (("(amount + {k} - 1)", "amount"), (" - 1)", ")"), ("//", "%")),
    ),
    Template(
        *("amount", "amount", "tiered_fee charge tariff"),
        "The amount itself up to {m}. Each unit above that counts {k} times.",
        "if amount <= {m}:\n    return amount\nreturn {m} + (amount - {m}) * {k}",
        (("(amount - {m})", "amount"), ("return {m} + ", "return "), ("<=", ">=")),
    ),
    Template(
        *("amount", "amount", "discounted reduced net_price"),
        "The amount less {k} percent of it, where the part taken off is rounded down and is at most {m}.",
        "off = min(amount * {k} // 100, {m})\nreturn amount - off",
        (("min(", "max("), ("amount * {k} // 100", "amount // 100 * {k}"), ("amount - off", "off")),
    ),
    Template(
        *("amount", "amount", "digit_score digit_total cross_sum"),
        "The sum of the amount's decimal digits, whatever its sign, times {k}, plus {m}.",
        "rest, total = abs(amount), 0\nwhile rest > 0:\n    total += rest % 10\n    rest //= 10\n"
        "return total * {k} + {m}",
        (("abs(amount)", "amount"), ("> 0", "> 9"), ("total +=", "total ="), ("//= 10", "//= 100")),
    ),
)


def drawn_input(rng: random.Random, kind: Kind, constants: dict[str, int]) -> Any:
    """Draw an input. Many are at the constants or next to them, where slips show."""
    k, m = constants["k"], constants["m"]
    if kind == "amount":
        near = rng.choice([k, m, k * rng.randint(0, 30)]) + rng.randint(-1, 1)
        return rng.choice([near, near, rng.randint(-300, 3000), rng.randint(-300, 300)])
    if kind == "values":
        pool = [k, k, m, m, k - 1, m + 1, rng.randint(k, m), rng.randint(k, m), *rng.sample(range(-40, 140), 4)]
        return rng.choices(pool, k=rng.randint(0, 9))
    letters = string.ascii_lowercase + "aeiouAEIOU"
    words = ("".join(rng.choices(letters, k=rng.randint(1, 8))) for _ in range(rng.randint(0, 5)))
    return rng.choice([" ", " ", "  "]).join(words)
