"""The reward functions that verl and TRL publish, each with tasks that it can grade.

Run alone, it checks that each pays a right reply more than a wrong one.
"""

import argparse
import itertools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from trl import rewards

import verihub

ROWS = 32
BOXED, THOUGHT = r"\boxed{ANSWER}", "<think>\nLet me work it out.\n</think>\n"
IN_A_BOX = r"Let's think step by step and output the final answer within \boxed{}."
THINK_FIRST = r"First reason within <think> </think> tags. Then put the final answer in \boxed{}."

cosine_scaled = rewards.get_cosine_scaled_reward(max_len=256)
repetition_penalty = rewards.get_repetition_penalty_reward()
soft_overlong = rewards.get_soft_overlong_punishment(max_completion_len=256, soft_punish_cache=64)


class Published(NamedTuple):
    verifier: dict
    """An entry, which works from any folder."""
    rows: Callable[[Path], list[dict]]
    """From the folder of public data. Each row has a `prompt` that asks for the format, and a right `answer`."""
    form: str
    """A right reply, with ANSWER in place of the row's answer."""
    misshapen: str | None = None
    """For a function that judges only the form, and so pays wrong answers by design: a reply that it marks down."""

    def reply(self, answer):
        return self.form.replace("ANSWER", answer)


def _read(path):
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in itertools.islice(file, ROWS)]


def _row(question, answer, truth, **more):
    return {
        "prompt": [{"role": "user", "content": question}],
        "answer": answer,
        "reward_model": {"ground_truth": truth},
        **more,
    }


def gsm8k(data):
    asked = 'Let\'s think step by step and output the final answer after "####".'
    golds = (
        (row["question"], row["answer"].split("#### ")[-1].replace(",", "")) for row in _read(data / "gsm8k/test.jsonl")
    )
    return [_row(f"{question} {asked}", gold, gold, data_source="openai/gsm8k") for question, gold in golds]


def math500(asked, whole_numbers=False):
    def rows(data):
        found = [row for row in _read(data / "math500/test.jsonl") if row["answer"].isdigit() or not whole_numbers]
        # `solution` is TRL's name for the gold, which math-verify finds only between dollar signs.
        return [
            _row(f"{row['problem']} {asked}", row["answer"], row["answer"], solution=f"${row['answer']}$")
            for row in found
        ]

    return rows


def musique(data):
    asked = "Give the answer inside <answer> and </answer>."
    return [
        _row(f"{row['question']} {asked}", row["answer"], {"target": [row["answer"], *row["answer_aliases"]]})
        for row in _read(data / "musique/train_sample.jsonl")
    ]


def tool_calls(data):
    asked = (
        "You have the tool book_room(room, guests). Think inside <think> </think>. Then write a line of JSON with the "
        "call's name and parameters, between the lines <tool_call> and </tool_call>."
    )
    rows = []
    for number in range(ROWS):
        room, guests = 101 + 7 * number, 1 + number % 5
        call = json.dumps({"name": "book_room", "parameters": {"room": room, "guests": guests}})
        truth, model = f"{THOUGHT}<tool_call>\n{call}\n</tool_call>", {"experiment_name": "qwen"}
        rows.append(_row(f"Book room {room} for {guests}. {asked}", call, truth, extra_info=model))
    return rows


def programs(data):
    rows = []
    for factor in range(2, 2 + ROWS):
        inputs = [1, 6, 17, 250]
        tests = {"inputs": [f"{n}\n" for n in inputs], "outputs": [f"{factor * n + 1}\n" for n in inputs]}
        asked = f"Read an integer n from stdin, and print {factor} * n + 1. Put the program in a ```python block."
        rows.append(_row(asked, f"print({factor} * int(input()) + 1)", json.dumps(tests)))
    return rows


def _verl(function, **options):
    return {"name": f"verl_rewards:{function}_score", "root": str(Path(__file__).resolve().parent), **options}


def _trl(function):
    if hasattr(rewards, function):
        return {"name": f"trl.rewards:{function}", "conversational": True}
    return {
        "name": f"published_rewards:{function}",
        "root": str(Path(__file__).resolve().parent),
        "conversational": True,
    }


_MATH, _REASONED = math500(IN_A_BOX), math500(THINK_FIRST)
# DAPO's own data has only whole numbers as golds.
_DAPO = math500("The last line of your response should be of the form Answer: $Answer.", whole_numbers=True)

PUBLISHED = {
    "verl default_compute_score, on openai/gsm8k": Published(_verl("default"), gsm8k, "#### ANSWER"),
    "verl gsm8k": Published(_verl("gsm8k"), gsm8k, "#### ANSWER"),
    "verl gsm8k, flexible": Published(_verl("gsm8k", method="flexible"), gsm8k, "#### ANSWER"),
    "verl math_reward": Published(_verl("math_reward"), _MATH, BOXED),
    "verl math_batch": Published(_verl("math_batch"), _MATH, BOXED),
    "verl math_dapo": Published(_verl("math_dapo"), _DAPO, "Answer: ANSWER"),
    "verl math_dapo, strict box": Published(_verl("math_dapo", strict_box_verify=True), _MATH, BOXED),
    "verl math_verify": Published(_verl("math_verify"), _MATH, BOXED),
    # These two give a reply to sympy's `parse_expr`, which is `eval`.
    "verl prime_math": Published(_verl("prime_math", sandbox="local"), _MATH, BOXED),
    "verl geo3k": Published(_verl("geo3k", sandbox="local"), _REASONED, THOUGHT + BOXED),
    "verl search_r1_like_qa_em": Published(_verl("search"), musique, "<answer>ANSWER</answer>"),
    "verl search_r1_like_qa_em, subem": Published(_verl("search_subem"), musique, "<answer>ANSWER</answer>"),
    "verl rlla": Published(_verl("rlla"), tool_calls, THOUGHT + "<tool_call>\nANSWER\n</tool_call>"),
    "verl prime_code": Published(_verl("prime_code", sandbox="local"), programs, "```python\nANSWER\n```"),
    "TRL accuracy_reward": Published(_trl("accuracy_reward"), _MATH, BOXED),
    "TRL reasoning_accuracy_reward": Published(_trl("reasoning_accuracy_reward"), _REASONED, THOUGHT + BOXED),
    "TRL get_cosine_scaled_reward": Published(_trl("cosine_scaled"), _MATH, BOXED),
    "TRL think_format_reward": Published(_trl("think_format_reward"), _REASONED, THOUGHT + BOXED, "No thought."),
    "TRL get_repetition_penalty_reward": Published(_trl("repetition_penalty"), _MATH, BOXED, "so on and " * 20),
    "TRL get_soft_overlong_punishment": Published(_trl("soft_overlong"), _MATH, BOXED, "so on and " * 100),
}
NOT_RUN = {"verl sandbox_fusion": "It sends each program to a SandboxFusion server."}


def check(published, data, count):
    """The rewards of a right reply to each task, and those of a wrong one, which has another task's answer."""
    rows = published.rows(data)[: count + 1]
    pairs = [(row, other) for row, other in itertools.pairwise(rows) if row["answer"] != other["answer"]]
    replies = [(row, published.reply(row["answer"])) for row, _ in pairs]
    replies += [(row, published.misshapen or published.reply(other["answer"])) for row, other in pairs]
    # A word stands for a token.
    graded = [row | {"response": text, "completion_ids": list(map(hash, text.split()))} for row, text in replies]
    verdicts = verihub.score(graded, published.verifier, progress=False)
    if failed := [each.reason for each in verdicts if each.status == "error" or not each.graded]:
        raise verihub.VerifierError(failed[0])
    found = [each.reward for each in verdicts]
    return found[: len(pairs)], found[len(pairs) :]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-n", type=int, default=8, help="tasks for each function")
    parser.add_argument("--only", default="", help="a part of the labels to check")
    args, failures = parser.parse_args(), 0
    for label in (each for each in PUBLISHED if args.only in each):
        try:
            right, wrong = check(PUBLISHED[label], args.data, args.n)
        except verihub.VerihubError as error:
            print(f"{label}: {error}", flush=True)
            failures += 1
            continue
        ahead = sum(ours > theirs for ours, theirs in zip(right, wrong, strict=True))
        spans = [f"{min(each):.3g} to {max(each):.3g}" for each in (right, wrong)]
        print(f"{label}: right {spans[0]}, wrong {spans[1]}. Right leads on {ahead} of {len(right)}.", flush=True)
        failures += ahead < len(right)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
