"""Write a review that takes a given view. Any wording will do, so a model judges it."""

import random

from verihub.core.types import Task

_EATING = ["food", "coffee", "service", "dessert", "music", "bread", "soup", "view", "salad"]
_STAYING = ["breakfast", "room", "pool", "view", "service", "bed", "garden", "location", "shower"]
_WATCHING = ["music", "acting", "story", "ending", "sound", "lighting", "dancing", "singing"]
_ASPECTS = {
    **dict.fromkeys(["restaurant", "cafe", "diner", "bistro", "pub", "pizzeria", "steakhouse"], _EATING),
    **dict.fromkeys(["hotel", "resort", "guesthouse", "motel", "hostel", "lodge", "villa"], _STAYING),
    **dict.fromkeys(["movie", "play", "musical", "show", "comedy", "drama", "thriller", "western"], _WATCHING),
}
_VIEWS = {True: "positive", False: "negative"}
_QUALITIES = {True: "good", False: "bad"}


def reviews(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a request for a review that takes a given view.

    Args:
        difficulty: The number of opinions that the review must carry, from 1 to 5.
    """
    subject = rng.choice(list(_ASPECTS))
    opinions = [(aspect, rng.random() < 0.5) for aspect in rng.sample(_ASPECTS[subject], difficulty)]
    if difficulty == 1:
        [(aspect, liked)] = opinions
        place = "in" if _ASPECTS[subject] is _WATCHING else "at"
        prompt = f"Write a one-sentence {_VIEWS[liked]} review of the {aspect} {place} a {subject}."
    else:
        *others, last = [f"{_VIEWS[liked]} about the {aspect}" for aspect, liked in opinions]
        prompt = f"Write a short review of a {subject} that is {', '.join(others)} and {last}."
    return Task(
        prompt,
        info={
            "claims": [f"The {aspect} was {_QUALITIES[liked]}." for aspect, liked in opinions],
            "forbidden_claims": [f"The {aspect} was {_QUALITIES[not liked]}." for aspect, liked in opinions],
            "cue_words": list(_VIEWS.values()),
        },
        key=f"{subject} {sorted(opinions)}",
    )
