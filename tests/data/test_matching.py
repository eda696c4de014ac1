"""Which rows hold a benchmark's question, and which hold only another problem that looks like it."""

import random

import pytest

from verihub.data.matching.search import QuestionIndex
from verihub.envs.registry.registry import Registry

STORY = (
    "Marta runs a small bakery by the river. She bakes 48 rolls every morning and sells 3/4 of them before noon "
    "for $1.50 each. She gives the rest to a shelter. How much money does Marta take in during one week?"
)
CHINESE = "小明的妈妈去市场买了12个苹果和8个橘子，回家以后分给小明和他的妹妹一起吃。请问他们一共有多少个水果？"  # noqa: RUF001
THAI = "สมชายซื้อมะม่วงจากตลาดมา 12 ผล แล้วแบ่งให้เพื่อนบ้านไป 5 ผล ตอนนี้สมชายเหลือมะม่วงอยู่ทั้งหมดกี่ผล"
RUSSIAN = "У Маши было 12 яблок, и она отдала 5 из них своему младшему брату. Сколько яблок осталось у Маши теперь?"  # noqa: RUF001
CHOICE = "Which of these is a renewable resource?\n\nA. coal\nB. wind\nC. natural gas\nD. iron ore"
CODE = 'def tally(words: list[str]) -> dict:\n    """Count each word, whatever its case.\n    >>> tally(["a", "A"])\n    {"a": 2}\n    """'  # noqa: E501
RULES = (
    "You are a patient tutor who helps students of every age. Read the task twice before you start, and show each "
    "step of your work. Never guess. End with the answer on a line of its own, and say so when you are unsure."
)
SUM = "What is 12 + 7?"
KNIGHTS = (
    "An island has only knights, who always tell the truth, and knaves, who always lie. You meet Zoey and Oliver. "
    'Zoey says, "Oliver is a knight". Oliver says, "Zoey is a knave or Oliver is a knight". Who is a knight?'
)
PASSAGE = (
    "The lighthouse on the northern cape was built by a widow who had lost two sons to the sea, and for many years "
    "she climbed its stairs each night to trim the wick herself."
)
WRAPPERS = [
    "{}",
    "{}\nThink step by step, and put the answer in \\boxed{{}}.",
    "Solve this.\n\nProblem: {}\n\nAnswer:",
    RULES + "\n\n{}",
    "<|user|>\n{}<|end|>\n<|assistant|>",
    "[INST] {} [/INST]",
    "Q: What is 3 + 4?\nA: 7\n\nQ: What is 9 + 9?\nA: 18\n\nQ: {}\nA:",
    "请一步一步思考，然后回答下面的问题。{}",  # noqa: RUF001
]
MARKUP = ['<div class="q"><p>{}</p></div>', "{}<br/>"]


def found(rows, questions):
    index = QuestionIndex(questions)
    return sorted((row, each) for row, first, _ in index.find(rows) for each in index.copies(first))


@pytest.mark.parametrize("question", [STORY, SUM, CHINESE, THAI, RUSSIAN, CHOICE, CODE, "Name the largest ocean."])
def test_a_lone_question_is_found_in_any_wrapper_on_either_side(question):
    for wrapper in WRAPPERS + MARKUP:
        assert found([wrapper.format(question)], [question]), wrapper
    for wrapper in WRAPPERS[:6] + MARKUP:
        assert found([question], [wrapper.format(question)]), wrapper


@pytest.mark.parametrize(
    ("question", "copy"),
    [
        (STORY, "  ".join(STORY.upper().split())),
        (STORY, STORY.replace("Marta", "Olga")),
        (STORY, STORY.replace("small", "little").replace("gives", "donates").replace("during", "in")),
        (STORY, STORY.replace("bakery", "bakrey").replace("Marta runs", "Today Marta runs")),
        (STORY, "".join(char for char in STORY.lower() if char.isalnum() or char == " ") + " show your work"),
        (STORY, STORY.replace(".", " .").replace("1 .50", "1.50").replace("?", " ?")),
        (STORY, f"Please work out {STORY[:-1]} and show your steps"),
        (STORY, f"**{STORY}**"),
        (f"Problem 3: {STORY}", f"Problem 517: {STORY}"),
        (f"{RULES}\n{STORY}", f"{STORY}\nBe brief."),
        (f"{RULES}\n{SUM}", f"{SUM}\nBe brief."),
        (SUM, "ｗｈａｔ\u00a0ｉｓ　１２＋７？"),  # noqa: RUF001
        ("Is 3 < x^2 for Tom & Ann?", "<p>Is <b>3</b>&nbsp;&lt; <i>x</i><sup>2</sup> for Tom &amp; Ann?</p>"),
        (SUM, "Please tell me: what is $12 + 7$"),
        ("Où est né Molière, l'écrivain ?", "OU\u0300 EST NE\u0301 MOLIE\u0300RE, L\u2019E\u0301CRIVAIN?"),
        ("What is the capital of France?", "What is the captial of France?"),
        ("It costs $1,200. What is 10% of that?", "It costs $1200. What is 10% of that?"),
        (r"Compute $\dfrac{x^{2}}{3} \cdot \left(y+1\right)$.", r"Compute \(\frac{x^2}{3}\,\times\,(y + 1)\)"),
        ("Tom has 3 apples and buys 4 more. How many has he?", "Sam has 3 apples and buys 4 more. How many has he?"),
        (CHINESE, CHINESE.replace("小明", "小红")),
        (CHINESE, " ".join(CHINESE.replace("市场", "超市")).replace("1 2", "12")),
        (THAI, THAI.replace(" ", "")),
        (THAI, THAI.replace("สมชาย", "วิชัย")),
        (RUSSIAN, RUSSIAN.replace("Маши", "Оли").lower()),
        (CHOICE, "Which of these is a renewable resource? (a) iron ore (b) coal (c) wind (d) natural gas"),
        (CHOICE, "Which of these is a renewable resource?\nOptions:\n1. wind\n2. iron ore\n3. coal\n4. natural gas"),
        (CHOICE, "Which of these is a renewable resource?\n- natural gas\n- wind\n- iron ore\n- coal\nPick one."),
        (CODE, f"Complete this function.\n```python\n{CODE.replace('    ', chr(9))}\n```"),
    ],
)
def test_a_changed_copy_is_found(question, copy):
    assert found([copy], [question]) and found([question], [copy])


@pytest.mark.parametrize(
    ("question", "other"),
    [
        (SUM, "What is 12 + 9?"),
        (SUM, "What is 12 - 7?"),
        ("What does the <p> tag do?", "What does the <a> tag do?"),
        ("<p>What is 2<sup>3</sup>?</p>", "<p>What is 23?</p>"),
        (SUM, "What is 12 + 7 + 3?"),
        (SUM, "What is 112 + 7?"),
        (SUM, "What is -12 + 7?"),
        (SUM, "What is 1.2 + 7?"),
        (SUM, "What is 12 + 7 squared?"),
        ("Factor 91. Show your work.", "Factor 77. Show your work."),
        ("Order 17: refund it in full.", "Order 18: refund it in full."),
        ("Is this balanced? (())", "Is this balanced? ]]["),
        ("What is (2 + 3) * 4?", "What is 2 + (3 * 4)?"),
        ("What is the sum of 12 and 7?", "What is the product of 12 and 7?"),
        ("What is the capital of France?", "What is the capital of Spain?"),
        ("What is the capital of Iceland?", "What is the capital of Ireland?"),
        ("Translate into French: Good morning to you all.", "Translate into German: Good morning to you all."),
        ("Write a function to find the maximum of a list.", "Write a function to find the minimum of a list."),
        ("Is this balanced? ([]{})", "Is this balanced? ([{]})"),
        (r"Find the derivative of $\sin x$.", r"Find the derivative of $\cos x$."),
        ("In how many different ways can you arrange all of the letters of the word LEVEL in a row?",
         "In how many different ways can you arrange all of the letters of the word BANANA in a row?"),
        (STORY, STORY.replace("48", "60")),
        (STORY, STORY.replace("one week", "two weeks")),
        (STORY, STORY.replace("does Marta", "does Marta not")),
        (STORY, STORY.replace("How much money does Marta take in during one week?", "What does the shelter get?")),
        (KNIGHTS, KNIGHTS.replace('"Oliver is a knight"', '"Oliver is a knave"')),
        (f"{PASSAGE} Who built it?", f"{PASSAGE} Where does it stand?"),
        (f"{PASSAGE} What is the main idea?", f"{STORY[:130]}. What is the main idea?"),
        (CHINESE, CHINESE.replace("12", "15")),
        ("一个正方形的边长是三米，它的面积是多少？", "一个正方形的边长是五米，它的面积是多少？"),  # noqa: RUF001
        ("法国的首都是哪里？", "德国的首都是哪里？"),  # noqa: RUF001
        (THAI, THAI.replace("5", "7")),
        (CHOICE, "Which of these is a renewable resource?\n\nA. oil\nB. sunlight\nC. copper\nD. uranium"),
        (CHOICE, CHOICE.replace("a renewable", "not a renewable")),
    ],
)  # fmt: skip
def test_another_problem_is_not_found_whatever_the_two_have_around_them(question, other):
    for wrapper in WRAPPERS[:5]:
        assert not found([wrapper.format(other)], [wrapper.format(question)]), wrapper
        assert not found([wrapper.format(other)], [question]), wrapper
        assert not found([question], [wrapper.format(other)]), wrapper


@pytest.mark.parametrize("count", [3, 12, 200])
def test_short_questions_in_several_wrappers_on_both_sides_match_only_their_own(count):
    rng = random.Random(count)
    sums = rng.sample(
        [f"What is {a} {sign} {b}?" for a in range(10, 25) for b in range(15) for sign in "+-*"], 2 * count
    )
    rows = [rng.choice(WRAPPERS).format(text) for text in sums[count // 2 :]]
    questions = [rng.choice(WRAPPERS[:6]).format(text) for text in sums[:count]]
    assert found(rows, questions) == [(at - count // 2, at) for at in range(count // 2, count)]


def test_the_same_data_under_another_instruction_is_another_task():
    lists = [f"{number} 1 {number + 2}" for number in range(10)]
    sort, add = ([f"{asked}:\n{each}" for each in lists] for asked in ("Sort these numbers", "Add them all up"))
    assert found([*add, *(f"Be brief. {text}" for text in sort)], sort) == [(10 + at, at) for at in range(10)]


def test_the_examples_in_a_benchmarks_prompt_are_not_its_tasks():
    questions = [f"Q: {STORY}\nA: 378\n\nQ: What is {number} + 7?\nA:" for number in range(20)]
    assert found([STORY, SUM], questions) == [(1, 12)]


@pytest.mark.parametrize(
    "env_id",
    ["math/word-problems-v0", "puzzle/knights-knaves-v0", "puzzle/maze-v0", "puzzle/hanoi-v0", "puzzle/zebra-v0"],
)
def test_a_generators_tasks_match_themselves_and_none_of_their_siblings(env_id):
    env = Registry().environment(env_id)
    questions = list(dict.fromkeys(task.question for task in env.tasks("test")[:45]))
    rows = [
        WRAPPERS[1].format(text) for text in [*questions[:10], *(task.question for task in env.tasks("train")[:30])]
    ]
    assert found(rows, questions) == [(at, at) for at in range(10)]
