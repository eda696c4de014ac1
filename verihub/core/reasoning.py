"""Split a reply into reasoning and content, without knowing which model wrote it."""

import re
from typing import NamedTuple


class Parts(NamedTuple):
    reasoning: str
    """All that comes before the content, markers included."""
    content: str
    """What a reader is shown. It is empty if the reasoning never ends."""
    finished: bool


# Each family's opening and closing marker. A closing one counts alone too, as a template may write the opening.
_TOKENS = [
    (r"<think>", r"</think>"),  # DeepSeek, Qwen, GLM, Nemotron, Phi, OLMo and most others.
    (r"<[a-z]{1,12}[:_]think>", r"</[a-z]{1,12}[:_]think>"),  # Seed-OSS, and others that prefix the tag.
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral.
    (r"◁think▷", r"◁/think▷"),  # Kimi.
    (r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),  # Kimi K3.
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma 4.
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command.
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker and Sky-T1.
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus.
    (  # gpt-oss, where every channel but the final one is hidden.
        r"<\|channel\|>(?! ?final)",
        r"<\|channel\|> ?final(?:[ ]?<\|constrain\|> ?\w{1,20})?\s{0,2}<\|message\|>",
    ),
]
_MARKER = re.compile(
    "(?=[<[◁])(?:" + "|".join(f"({opening})|({closing})" for opening, closing in _TOKENS) + ")",
)
_LIKE_A_MARKER = re.compile(r"[<[◁][/|A-Za-z]")  # Most replies have none, and this is far quicker to look for.
# These could be ordinary text, so they open reasoning only at the start of a reply.
_AT_THE_START = [
    (r"<thinking>", "</thinking>"),
    (r"<thought>", "</thought>"),  # EXAONE Deep.
    (r"<reasoning>", "</reasoning>"),
    (r"Here is my thought process:", "Here is my response:"),  # Granite 3.
    (r"Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),  # Apriel.
    (r"analysis(?=[A-Z][a-z]{0,20}[ ,:']{1,2}\w)", "assistantfinal"),  # gpt-oss, decoded without special tokens.
]
_START = re.compile(r"\s*+(?:" + "|".join(f"({opening})" for opening, _ in _AT_THE_START) + ")")
_WRAPPERS = [
    ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|begin_of_solution|>", "<|end_of_solution|>"),
    ("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
    ("<response>", "</response>"),
]
_END = re.compile(r"(?:<\|(?:return|end)\|>|<\|close\|>message<\|sep\|>|<turn\|>|\[END FINAL RESPONSE\]|\s)+\Z")
_CHANNEL_HEADER = re.compile(r"<\|channel\|>\w{1,20}<\|message\|>|<\|end\|>|<\|start\|>assistant")
_OPENING_AT_THE_END = re.compile("(" + "|".join([*(opening for opening, _ in _TOKENS), "<thought>"]) + r")\s*\Z")


def split_reasoning(reply: str) -> Parts:
    """The content is what follows the last reasoning. Only a family's own marker closes what it opened."""
    start = 0
    if opening := _START.match(reply):
        closing = _AT_THE_START[(opening.lastindex or 1) - 1][1]
        if closing not in reply:
            return Parts(reply, "", False)
        start = reply.rindex(closing) + len(closing)
    elif "</thought>" in reply and "<thought>" not in reply:
        start = reply.rindex("</thought>") + len("</thought>")
    elif "[BEGIN FINAL RESPONSE]" in reply:
        start = reply.rindex("[BEGIN FINAL RESPONSE]") + len("[BEGIN FINAL RESPONSE]")
    elif reply.startswith("analysis") and "assistantfinal" in reply:
        start = reply.rindex("assistantfinal") + len("assistantfinal")
    open_family = None
    for marker in _MARKER.finditer(reply, start) if _LIKE_A_MARKER.search(reply, start) else ():
        family, closes = divmod((marker.lastindex or 1) - 1, 2)
        if closes and open_family in (None, family):
            start, open_family = marker.end(), None
        elif not closes and open_family is None:
            open_family = family
    if open_family is not None:
        return Parts(reply, "", False)
    return Parts(reply[:start], _unwrapped(reply[start:]) if start else reply, True)


def opened_reasoning(prompt: str) -> str:
    """Return the marker with which a rendered prompt opens reasoning, with the space after it, or else ""."""
    found = _OPENING_AT_THE_END.search(prompt, max(0, len(prompt.rstrip()) - 40))
    return found[0] if found else ""


def without_markers(reasoning: str) -> str:
    """Strip the markers from `Parts.reasoning`."""
    if opening := _START.match(reasoning):
        reasoning = reasoning[opening.end() :].removesuffix(_AT_THE_START[(opening.lastindex or 1) - 1][1])
    return _MARKER.sub("", _CHANNEL_HEADER.sub("\n", reasoning)).strip()


def _unwrapped(content: str) -> str:
    """Strip the tokens that some model families put around the content."""
    tail = max(0, len(content) - 80)
    if (end := _END.search(content, tail)) and not end[0].isspace():
        content = content[: end.start()]
    bare = content.strip()
    for opening, closing in _WRAPPERS:
        if bare.startswith(opening):
            return bare.removeprefix(opening).removesuffix(closing)
    return content
