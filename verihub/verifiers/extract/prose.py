"""Whether a reply is writing at all."""

from verihub.core.words import folded, is_ideograph, words

_PROSE_CHARACTERS = 20_000
_MIN_WORDS = 4
_COPIED_WORDS = 6
_MIN_DISTINCT_SHARE = 0.6
_MAX_REPEATS = 2


def not_prose(text: str, prompt: str) -> str | None:
    """Returns why a text is not prose, or None. A judge or a rule might credit a fragment, a chant or an echo."""
    said, asked = (words(folded(each)) for each in (text[:_PROSE_CHARACTERS], prompt))
    # Chinese and Japanese are counted by the character, and take about two to say what a word says.
    scale = 2 if 2 * sum(map(is_ideograph, said)) > len(said) else 1
    if len(said) < _MIN_WORDS * (1 + scale) / 2:
        return f"the reply has under {_MIN_WORDS} words"
    if any(len(set(run)) == 1 for run in _runs(said, scale * _MAX_REPEATS + 1)) or (
        len(_runs(said, 2 * scale)) < _MIN_DISTINCT_SHARE * (len(said) - 2 * scale + 1) or _is_one_chant("".join(said))
    ):
        return "the reply repeats itself"
    if said == asked or _runs(said, scale * _COPIED_WORDS) & _runs(asked, scale * _COPIED_WORDS):
        return "the reply copies the prompt"
    return None


def _is_one_chant(letters: str) -> bool:
    """Whether it is one piece said over and over, wherever the words were taken to begin."""
    return len(letters) >= (_MAX_REPEATS + 1) * (letters + letters).find(letters, 1)


def _runs(said: list[str], length: int) -> set[tuple[str, ...]]:
    return {tuple(said[start : start + length]) for start in range(len(said) - length + 1)}
