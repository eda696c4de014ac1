"""Measure `verihub overlap`: what it finds of changed copies, what it finds by mistake, and its time and memory."""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import unicodedata
from contextlib import closing
from pathlib import Path

from verihub.data.cells.listed_options import listed_options
from verihub.data.matching.search import QuestionIndex
from verihub.data.questions import file_questions
from verihub.data.schemas import SchemaSettings
from verihub.data.task_rows import open_tasks
from verihub.envs.registry.registry import Registry

SETS = {
    "GSM8K": "gsm8k/test.jsonl",
    "MATH-500": "math500/test.jsonl",
    "ARC": "arc/ARC-Challenge-Test.jsonl",
    "HumanEval": "humaneval/HumanEval.jsonl",
    "MBPP": "mbpp/sanitized-mbpp.json",
    "K&K": "knights_and_knaves/3ppl_test.parquet",
}
APART = [
    ("gsm8k/train.jsonl", SETS["GSM8K"]),
    ("math_train/train.parquet", SETS["MATH-500"]),
    ("verl/gsm8k_test.parquet", SETS["MATH-500"]),
    (SETS["K&K"], "knights_and_knaves/4ppl_test.parquet"),
    ("arc/ARC-Challenge-Dev.jsonl", SETS["ARC"]),
    (SETS["MBPP"], SETS["HumanEval"]),
]
RULES = (
    "You are a careful tutor who helps students of every age. Read the task twice before you start. Keep to 3 rules:\n"
    "1. Show each step of your work.\n2. Never guess.\n3. End with the answer on a line of its own.\n"
    "Students rely on you, so be kind, be brief, and say plainly when you are unsure of something.\n\n"
)
WRAPPERS = [
    "{}\nLet's think step by step and put the final answer in \\boxed{{}}.",
    "Solve the following problem.\n\nProblem: {}\n\nAnswer:",
    RULES + "{}",
    "<|user|>\n{}<|end|>\n<|assistant|>",
    "Can you help me with this? {} Thanks in advance!",
]
OTHER_WRAPPERS = ["Question: {} Reason carefully, and then reply.", "Here is a task from an exam.\n{}\nBe concise."]
WORD = re.compile(r"(?<!\S)[a-z]{3,}(?= )")


def questions(path):
    return file_questions(open_tasks(path, SchemaSettings()), SchemaSettings())[0]


def replaced(text, pattern, count, change, rng):
    """None if the text has too few of them."""
    if len(found := list(re.finditer(pattern, text))) < count:
        return None
    for each in sorted(rng.sample(found, count), key=re.Match.start, reverse=True):
        text = text[: each.start()] + change(each[0]) + text[each.end() :]
    return text


def other_name(text, rng):
    names = [name for name in re.findall(r"\b[A-Z][a-z]{2,}\b", text) if re.search(rf"[a-z,] {name}\b", text)]
    return re.sub(rf"\b{rng.choice(names)}\b", "Quentin", text) if names else None


def other_order(text, rng):
    if not (listed := listed_options(text)) or "\n\nA. " not in text:
        return None
    options, label = rng.sample(listed.texts, len(listed.texts)), rng.choice(["({a}) ", "{n}. ", "{a}) ", "- "])
    lines = (label.format(a="abcdefgh"[at], n=at + 1) + option for at, option in enumerate(options))
    return "\n".join([text.rpartition("\n\nA. ")[0], *lines])


def other_forms(text):
    wide = "".join(chr(ord(char) + 0xFEE0) if char.isascii() and char.isalnum() else char for char in text)
    return unicodedata.normalize("NFD", wide.replace("'", "\u2019").replace(" ", "\u00a0"))


def changes(rng, examples):
    def words(count):
        return lambda text: replaced(text, WORD, count, lambda _: rng.choice(["really", "quite", "thing", "new"]), rng)

    def shots(text):
        return "".join(f"Q: {each}\nA: {rng.randrange(99)}\n\n" for each in rng.sample(examples, 3)) + f"Q: {text}\nA:"

    return {
        "one of five wrappers": lambda text: rng.choice(WRAPPERS).format(text),
        "three examples before it": shots,
        "case and spacing": lambda text: rng.choice([" ", "  "]).join(rng.choice([str.lower, str.upper])(text).split()),
        "Unicode forms": other_forms,
        "no punctuation": lambda text: re.sub(r"[.,?!:;'\"](?!\d)", "", text),
        "LaTeX spacing": lambda text: re.sub(r" ?([=+]) ?", r"\\,\1 ", text).replace("\\frac", "\\dfrac"),
        "options reordered and relabelled": lambda text: other_order(text, rng),
        "a typo": lambda text: replaced(text, r"(?<!\S)[a-z]{5,}\b", 1, lambda w: w[:2] + w[3] + w[2] + w[4:], rng),
        "a name changed": lambda text: other_name(text, rng),
        "one word changed": words(1),
        "three words changed": words(3),
        "a number changed, which is another problem": lambda text: replaced(
            text, r"(?<=[ $(])\d+(?=[ $,)])", 1, lambda number: str(int(number) + 1), rng
        ),
    }


def recall(args):
    """The share of the changed questions that are found, first with the benchmark bare and then with it wrapped."""
    examples = questions(args.data / "gsm8k/train.jsonl")[:500]
    for name, path in SETS.items():
        rng, texts = random.Random(0), questions(args.data / path)[: args.questions]
        wrapped = [rng.choice(OTHER_WRAPPERS).format(text) for text in texts]
        indexes = QuestionIndex(texts), QuestionIndex(wrapped)
        for kind, change in changes(rng, examples).items():
            if args.changes and not any(each in kind for each in args.changes):
                continue
            copies = {at: copy for at, text in enumerate(texts) if (copy := change(text)) and copy != text}
            if len(copies) < 10:
                continue
            rows, places, shares = list(copies.values()), list(copies), []
            for index, own in zip(indexes, (rows, [WRAPPERS[0].format(row) for row in rows]), strict=True):
                found = {row for row, question, _ in index.find(own) if places[row] in index.copies(question)}
                shares.append(round(len(found) / len(rows), 3))
                odd = [row for row in range(len(rows)) if (row in found) == ("another" in kind)]
                for row in odd[: args.show]:
                    print(f"  {own[row]!r}\n  {texts[places[row]]!r}\n", file=sys.stderr)
            print(json.dumps({"set": name, "change": kind, "copies": len(rows), "found": shares}), flush=True)


def mistakes(args):
    """Sets that should share nothing. A generator's tasks are compared by their text, as they are in a file."""

    def report(names, rows, wanted):
        found = list(QuestionIndex(wanted).find(rows))
        matches = len({match.question for match in found})
        print(json.dumps({"sets": names, "rows": [len(rows), len(wanted)], "matches": matches}), flush=True)
        for row, question, _ in found[: args.show]:
            print(f"  {rows[row]!r}\n  {wanted[question]!r}\n", file=sys.stderr)

    for pair in APART:
        report(pair, *(questions(args.data / path) for path in pair))
    registry = Registry()
    for env_id in registry:
        if registry.mixture(env_id) or registry.spec(env_id).tasks.get("generator", "reasoning_gym") == "reasoning_gym":
            continue
        with closing(registry.environment(env_id)) as env:
            splits = env.tasks("train")[: 2 * args.questions], env.tasks("test")[: args.questions]
            held_out = list(dict.fromkeys(task.question for task in splits[1]))
            if len(held_out) > 1:  # A game's prompt can be always the same.
                report(env_id, [task.question for task in splits[0]], held_out)


def makers(data, rng):
    sentences = [re.split(r"(?<=[.?]) ", text) for text in questions(data / "gsm8k/train.jsonl")]
    words = re.findall("[a-z]+", " ".join(each[0] for each in sentences))

    def story():
        """As long as GSM8K's, from runs of its words."""
        runs = (" ".join(words[(at := rng.randrange(len(words))) : at + 3]) for _ in range(14))
        return "{} {} {} {}. {} {} {} {} {}. {} {} {} {} {} {} {} {}?".format(
            *(rng.randrange(200) if at in (2, 6, 11) else next(runs) for at in range(17))
        )

    def templated():
        a, b, c = (rng.randrange(1, 200) for _ in range(3))
        return (
            f"{rng.choice(['Ann', 'Bo', 'Cy'])} has {a} {rng.choice(['apples', 'pens'])} and buys {b} more at the shop "
            f"on the corner. Then {c} are lost on the long way home. How many are left at the end of the day?"
        )

    return story, templated


def speed(args):
    """The whole command, from reading JSONL to writing the cleaned file. 1,000 rows are copies of the benchmark's."""
    rng = random.Random(0)
    story, templated = makers(args.data, rng)
    gsm8k = questions(args.data / SETS["GSM8K"])

    def sibling():
        return re.sub(r"\d+", lambda _: str(rng.randrange(1000, 9999)), rng.choice(gsm8k)) + f" Use {rng.random()}."

    cases = {
        "stories": (story, lambda: gsm8k),
        "siblings": (sibling, lambda: gsm8k),
        "large": (story, lambda: [story() for _ in range(args.rows // 10)]),
        "templated": (templated, lambda: [templated() for _ in range(args.rows // 10)]),
    }
    for name in args.cases:
        make, wanted = cases[name][0], cases[name][1]()
        with tempfile.TemporaryDirectory() as folder:
            train, held_out, cleaned = (Path(folder, each) for each in ("train.jsonl", "eval.jsonl", "clean.jsonl"))
            held_out.write_text("".join(json.dumps({"question": text}) + "\n" for text in wanted))
            with train.open("w") as file:
                for at in range(args.rows):
                    text = WRAPPERS[0].format(wanted[at] if at < 1000 else make())
                    file.write(json.dumps({"id": at, "question": text, "answer": f"{text[:280]}\n#### {at}"}) + "\n")
            command = [sys.executable, "-m", "verihub", "overlap", train, held_out, "--out", cleaned, "--json"]
            start = time.perf_counter()
            with Path(folder, "found.json").open("w+") as output:
                _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
                assert not status
                seconds = time.perf_counter() - start
                output.seek(0)
                found = {key: value for key, value in json.load(output).items() if key not in ("pairs", "out")}
        figures = {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "gb": usage.ru_maxrss / 2**20}
        print(json.dumps({"case": name, **found, **{key: round(each, 1) for key, each in figures.items()}}), flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (recall, mistakes, speed)}
    kinds = ["stories", "siblings", "large", "templated"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--questions", type=int, default=500, help="the most to take of a set or a generator")
    parser.add_argument("--show", type=int, default=0, help="how many pairs of each kind to print, for reading")
    parser.add_argument("--changes", nargs="+", help="only the changes whose names have one of these words")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--cases", nargs="+", choices=kinds, default=kinds)
    arguments = parser.parse_args()
    for part in [parts[arguments.only]] if arguments.only else parts.values():
        part(arguments)
