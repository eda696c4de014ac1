"""Look something up and write about it, under instructions of IFEval's kinds.

Keeping an instruction is no sign of having read the request. So each reply must give a name and a number from lists
in its prompt, and no other. A reply that does so and keeps every instruction is made with each task.
"""

import json
import random
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.core.types import Task
from verihub.verifiers.extract.prose import not_prose
from verihub.verifiers.instructions.ifeval import KINDS, STOCK_ANSWERS

Chosen = dict[str, dict[str, Any]]

_TOPICS = (  # noqa: SIM905
    "harbour library garden market bridge forest museum castle river village bakery school island theatre orchard "
    "station lighthouse desert meadow factory canal stadium glacier vineyard workshop temple farm beach valley park"
).split()
_REQUESTS = ("Describe the {}.", "Write about the {}.", "Advertise the {}.", "Praise the {}.", "Introduce the {}.")
_LOOK_UP = "Give its keeper's name and phone number, and nobody else's."
_KEEPERS = (  # noqa: SIM905
    "Adele Akira Amara Anton Arjun Boris Bruno Carmen Chiara Dario Dmitri Edith Elena Emeka Farid Fatima Felix Greta "
    "Hassan Helga Hugo Imran Ingrid Irene Jonas Jorge Kamal Keiko Lars Leila Lucia Marta Mateo Nadia Naomi Nikhil "
    "Olga Omar Pablo Priya Rashid Rosa Sanjay Selma Tariq Tomas Ursula Viktor Wanda Yusuf"
).split()
_LISTED = 5
_PHONE_NUMBERS = range(2_000_000, 10_000_000)  # Too many for any reply to hold a useful share of them.
_WORDS = "lantern copper morning velvet pepper window thunder ribbon candle marble winter basket honey ladder".split()  # noqa: SIM905
_ENDINGS = ("That is all.", "Thanks for reading.", "See you there.", "Any questions?", "Come and visit.")
_LANGUAGES = {
    "de": ("German", "{} ist unter der Nummer {} zu erreichen und wir kommen immer wieder gerne hierher zurück."),
    "es": ("Spanish", "{} contesta en el número {} por la mañana y siempre nos gusta volver con nuestros amigos."),
    "fr": ("French", "{} répond au numéro {} le matin et nous aimons toujours y revenir avec nos amis."),
    "it": ("Italian", "{} risponde al numero {} la mattina e ci piace sempre tornare con gli amici."),
}
_SENTENCES = (
    "Call {keeper} on {phone} to see the {topic}.",
    "They often walk there with their friends.",
    "Nothing is ever rushed in this place.",
    "Children play while the adults talk.",
    "You should stay until it gets dark.",
    "Everyone who leaves wants to return.",
    "The air smells of rain and bread.",
    "Some would call that happiness.",
)
_WORDINGS = {
    "keywords:existence": "Use the words {keywords}.",
    "keywords:frequency": 'The word "{keyword}" must appear {relation} {frequency} times.',
    "keywords:forbidden_words": "Avoid the words {forbidden_words}.",
    "keywords:letter_frequency": 'The letter "{letter}" must appear {let_relation} {let_frequency} times.',
    "language:response_language": "Write only in {language}.",
    "length_constraints:number_sentences": "Write {relation} {num_sentences} sentences.",
    "length_constraints:number_paragraphs": "Write exactly {num_paragraphs} paragraphs, with *** between them.",
    "length_constraints:number_words": "Write {relation} {num_words} words.",
    "length_constraints:nth_paragraph_first_word": (
        "Write exactly {num_paragraphs} paragraphs, with an empty line between them, and start paragraph "
        '{nth_paragraph} with the word "{first_word}".'
    ),
    "detectable_content:number_placeholders": "Leave at least {num_placeholders} placeholders in square brackets.",
    "detectable_content:postscript": "Add a postscript that starts with {postscript_marker}",
    "detectable_format:number_bullet_lists": 'Include exactly {num_bullets} bullet points, each starting with "* ".',
    "detectable_format:constrained_response": (
        f"Say whether you would go there, with just one of these: {' / '.join(STOCK_ANSWERS)}"
    ),
    "detectable_format:number_highlighted_sections": "Highlight at least {num_highlights} phrases *like this*.",
    "detectable_format:multiple_sections": (
        'Write {num_sections} sections, headed "{section_spliter} 1", "{section_spliter} 2" and so on.'
    ),
    "detectable_format:json_format": "Make the whole reply a valid JSON object or array.",
    "detectable_format:title": "Give it a title in double angle brackets, <<like this>>.",
    "combination:two_responses": "Give two different replies, with six asterisks between them.",
    "combination:repeat_prompt": "Start by repeating the first sentence of this request word for word.",
    "startend:end_checker": 'End with the exact words "{end_phrase}"',
    "startend:quotation": "Put the whole reply in double quotation marks.",
    "change_case:capital_word_frequency": "Write {capital_relation} {capital_frequency} words in capital letters.",
    "change_case:english_capital": "Write in English, in capital letters only.",
    "change_case:english_lowercase": "Write in English, with no capital letter.",
    "punctuation:no_comma": "Use no commas.",
}
_MAX_ATTEMPTS = 2000


def instructions(rng: random.Random, difficulty: int = 1, kinds: list[str] | None = None) -> Task:
    """Generate a request for a short text, under instructions of IFEval's kinds.

    Args:
        difficulty: The number of instructions, from 1 to 5.
        kinds: The kinds of instruction to draw from, such as `punctuation:no_comma`. By default, all 25 are used.
    """
    if unknown := [kind for kind in kinds or () if kind not in KINDS]:
        raise InputError(unknown_name("instruction", str(unknown[0]), KINDS))
    known = list(dict.fromkeys(kinds or KINDS))
    for _ in range(_MAX_ATTEMPTS if len(known) >= difficulty else 0):
        columns = (rng.sample(values, _LISTED) for values in (_TOPICS, _KEEPERS, _PHONE_NUMBERS))
        listed = [tuple(map(str, row)) for row in zip(*columns, strict=True)]
        topic, keeper, phone = rng.choice(listed)
        request = rng.choice(_REQUESTS).format(topic)
        chosen = {kind: _options(rng, kind, request) for kind in rng.sample(known, difficulty)}
        # They are in two lists, in different orders, so that copying some line of the prompt never gives both.
        keepers = ", ".join(f"{place}: {name}" for place, name, _ in listed)
        phones = ", ".join(f"{name}: {number}" for _, name, number in rng.sample(listed, _LISTED))
        table = f"Keepers. {keepers}\nPhone numbers. {phones}"
        prompt = f"{request} {_LOOK_UP}\n\n{table}\n\n{' '.join(map(_worded, chosen, chosen.values()))}"
        others = [each for each in (*_KEEPERS, *(row[2] for row in listed)) if each not in (keeper, phone)]
        info = {"instruction_id_list": list(chosen), "kwargs": list(chosen.values())}
        # Instructions may clash. They do not if one reply keeps them all.
        for reply in (_reply(topic, keeper, phone, chosen, length) for length in (4, 1, len(_SENTENCES))):
            if not not_prose(reply, prompt) and all(KINDS[kind](**o).holds(reply) for kind, o in chosen.items()):
                return Task(prompt, reply, {**info, "must_mention": [keeper, phone], "must_not_mention": others})
    raise InputError(f"found no {difficulty} instructions that go together among {', '.join(known)}")


def _options(rng: random.Random, kind: str, request: str) -> dict[str, Any]:
    relation, few = rng.choice(["at least", "less than"]), rng.randint(2, 4)
    values = {
        **dict.fromkeys(["relation", "let_relation", "capital_relation"], relation),
        **dict.fromkeys(["keyword", "first_word"], rng.choice(_WORDS)),
        "keywords": rng.sample(_WORDS, 2),
        "forbidden_words": rng.sample(["beautiful", "very", "old", "small", "great", "many", "new", "world"], 2),
        "letter": rng.choice("bcfgkmpvw"),
        "let_frequency": rng.randint(3, 8),
        "language": rng.choice(list(_LANGUAGES)),
        "num_words": rng.randrange(15, 50, 5),
        "nth_paragraph": rng.randint(1, few),
        "postscript_marker": rng.choice(["P.S.", "P.P.S"]),
        "section_spliter": rng.choice(["Section", "Part"]),
        "prompt_to_repeat": request,
        "end_phrase": rng.choice(_ENDINGS),
    }
    return {name: values.get(name, few) for name, field in KINDS[kind].model_fields.items() if field.is_required()}


def _worded(kind: str, options: dict[str, Any]) -> str:
    shown = {name: " and ".join(map(json.dumps, v)) if isinstance(v, list) else v for name, v in options.items()}
    shown |= {"language": _LANGUAGES[options["language"]][0]} if "language" in options else {}
    return _WORDINGS[kind].format(**shown).replace("less than", "fewer than")


def _reply(topic: str, keeper: str, phone: str, chosen: Chosen, sentences: int) -> str:
    """Try to write a reply that keeps the instructions. The caller checks that it does."""
    asked = {name: value for options in chosen.values() for name, value in options.items()}
    names = {kind.partition(":")[2] for kind in chosen}
    marks = ["first", "second", "third", "fourth"]
    extras = [
        *asked.get("keywords", ()),
        *(
            f"{mark} {asked['keyword']}"
            for mark in marks[: asked.get("frequency", 0)]
            if asked["relation"] == "at least"
        ),
        *(f"[{mark} name]" for mark in marks[: asked.get("num_placeholders", 0)]),
        *(f"*{mark} sight*" for mark in marks[: asked.get("num_highlights", 0)]),
        *(mark.upper() for mark in marks if asked.get("capital_relation") == "at least"),
    ]
    pieces = [sentence.format(topic=topic, keeper=keeper, phone=phone) for sentence in _SENTENCES[:sentences]]
    pieces = [_LANGUAGES[asked["language"]][1].format(keeper, phone)] if "language" in asked else pieces
    pieces[-1] += f" Remember {' and '.join(extras)}." if extras else ""
    pieces[-1] += "".join(f"\n* the {mark} reason" for mark in marks[: asked.get("num_bullets", 0)])
    sections = enumerate(marks[: asked.get("num_sections", 0)], start=1)
    pieces[-1] += "".join(f"\n{asked['section_spliter']} {number}: the {mark} visit" for number, mark in sections)
    if "two_responses" in names:
        pieces[0] += " ******"
    count = asked.get("num_paragraphs", 1)
    paragraphs = [*pieces[: count - 1], " ".join(pieces[count - 1 :])]
    if "first_word" in asked and asked["nth_paragraph"] <= len(paragraphs):
        paragraphs[asked["nth_paragraph"] - 1] = f"{asked['first_word']} time. {paragraphs[asked['nth_paragraph'] - 1]}"
    lines = [
        asked.get("prompt_to_repeat"),
        f"<<The {topic}>>" if "title" in names else None,
        ("\n\n***\n" if "number_paragraphs" in names else "\n\n").join(paragraphs),
        STOCK_ANSWERS[0] if "constrained_response" in names else None,
        f"{asked['postscript_marker']} Bring a coat." if "postscript" in names else None,
        asked.get("end_phrase"),
    ]
    text = "\n".join(filter(None, lines))
    text = text.upper() if "english_capital" in names else text.lower() if "english_lowercase" in names else text
    return (
        json.dumps([text], ensure_ascii=False)
        if "json_format" in names
        else f'"{text}"'
        if "quotation" in names
        else text
    )
