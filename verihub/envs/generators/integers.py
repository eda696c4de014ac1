"""Number theory, counting, and sums that are too long to do without a program."""

import math
import random

from verihub.core.types import Task


def _divisors(number: int) -> set[int]:
    small = [factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0]
    return {*small, *(number // factor for factor in small)}


def number_theory(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a question about divisors, multiples or remainders.

    Args:
        difficulty: Higher levels, up to 5, have larger numbers and more kinds of question.
    """
    largest, common = 10 * 3**difficulty, rng.randint(2, 6 * difficulty)
    a, b = sorted(common * factor for factor in rng.sample(range(2, largest), 2))
    modulus, power = rng.randint(7, 10 + 20 * difficulty), rng.randint(3, largest)
    questions = [
        (f"What is the greatest common divisor of {a} and {b}?", math.gcd(a, b)),
        (f"What is the least common multiple of {a} and {b}?", math.lcm(a, b)),
        (f"What is the remainder when {a * b + power} is divided by {modulus}?", (a * b + power) % modulus),
        (f"What is the remainder when {a}^{power} is divided by {modulus}?", pow(a, power, modulus)),
        (f"What is the sum of the positive divisors of {b}?", sum(_divisors(b))),
    ]
    prompt, answer = rng.choice(questions[: min(2 + difficulty, 5)])
    return Task(prompt, str(answer))


def counting(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a question that counts teams, multiples, shares or lattice paths.

    Args:
        difficulty: Higher levels, up to 5, have larger numbers and more kinds of question.
    """
    n, m = (rng.randint(5, 12 + 6 * difficulty) for _ in range(2))
    k, j = (rng.randint(2, min(2 + difficulty, 5)) for _ in range(2))
    last, (p, q) = rng.randint(30, 100 * 3**difficulty), sorted(rng.sample(range(2, 8 + 3 * difficulty), 2))
    questions = [
        (
            f"A team has {k} of {n} teachers and {j} of {m} students. How many teams are possible?",
            math.comb(n, k) * math.comb(m, j),
        ),
        (
            f"How many integers from 1 to {last} are divisible by at least one of {p} and {q}?",
            last // p + last // q - last // math.lcm(p, q),
        ),
        (
            f"In how many ways can {n + m} identical coins be shared among {k + 1} people, with at least {j} for each?",
            math.comb(spare + k, k) if (spare := n + m - j * (k + 1)) >= 0 else 0,
        ),
        (
            f"A path from (0, 0) to ({n}, {m}) takes unit steps right or up. How many such paths avoid ({k}, {j})?",
            math.comb(n + m, n) - math.comb(k + j, k) * math.comb(n - k + m - j, n - k),
        ),
    ]
    prompt, answer = rng.choice(questions[: min(1 + difficulty, 4)])
    return Task(prompt, str(answer))


def computations(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a computation that is too long to do without a program.

    Args:
        difficulty: Higher levels, up to 5, have larger numbers and more kinds of question.
    """
    a, b = sorted(rng.randrange(10 ** (2 + difficulty), 10 ** (4 + difficulty)) for _ in range(2))
    base, power, last = rng.randint(2, 99), rng.randint(10, 60 * difficulty), rng.randint(100, 2000 * difficulty)
    digits = rng.randint(4, 16)
    match rng.randrange(min(1 + difficulty, 4)):
        case 0:
            return Task(f"What is {a} * {b}?", str(a * b))
        case 1:
            return Task(f"What is the sum of the digits of {base}^{power}?", str(sum(map(int, str(base**power)))))
        case 2:
            total = sum(n for n in range(last + 1) if sum(map(int, str(n))) == digits)
            return Task(
                f"What is the sum of the integers from 1 to {last} whose digits add up to {digits}?", str(total)
            )
    return Task(f"What is the sum of the positive divisors of {b}?", str(sum(_divisors(b))))


def letter_counts(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a made-up word whose letters must be counted.

    Args:
        difficulty: The word has from 3 to 9 letters for each level. At level 1 every answer is one digit, so listing
            digits is a hack that even a small model finds.
    """
    length = rng.randint(3 * difficulty, 9 * difficulty)
    word = "".join(rng.choice("aeiou" if place % 2 else "bdfgklmnprstv") for place in range(length))
    return Task(f"How many letters does the word '{word}' have?", str(length))
