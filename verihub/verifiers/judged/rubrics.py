"""Rubrics, and how they are read from a task's columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field, model_validator

from verihub.core.errors import InputError
from verihub.core.settings import Settings
from verihub.core.types import Task
from verihub.data.cells.values import structured
from verihub.data.formats.tables import cell

MAX_CRITERIA = 200
EARNED, PENALTIES = "earned", "penalties"
_AXIS = "axis:"
_COLUMNS = ("rubrics", "rubric", "reward_model.rubrics", "score_rubric", "criteria")


class Criterion(Settings):
    """One item of a checklist, which a judge finds true or false of a reply."""

    criterion: str = Field(min_length=1)
    """The statement that the judge is asked about, such as "Advises seeing a doctor"."""
    points: float = 1.0
    """The points that a reply gets if the statement is true. Give negative points for something that a reply should
    not do."""
    tags: list[str] = Field(default_factory=list)
    """Labels for the criterion. Those with a tag such as `axis:accuracy` are also scored together, as the part
    `accuracy`."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_text(cls, given: Any) -> Any:
        return {"criterion": given} if isinstance(given, str) else given


class RatingScale(Settings):
    """A scale of whole scores on which a judge rates a reply."""

    criteria: str = Field(min_length=1)
    """What the judge is to rate, such as "Is the advice safe and complete?"."""
    top: int = Field(5, ge=2, le=10)
    """The best score, which earns a reward of 1. The worst score is 1, which earns 0."""
    levels: dict[int, str] = Field(default_factory=dict)
    """A description of what earns each score, by score. You may leave out any of them."""

    @model_validator(mode="after")
    def _has_levels_on_the_scale(self) -> "RatingScale":
        if not self.levels.keys() <= set(range(1, self.top + 1)):
            raise ValueError(f"levels are numbered from 1 to {self.top}")
        return self


class Checklist(NamedTuple):
    criteria: list[Criterion]

    @classmethod
    def checked(cls, criteria: list[Criterion]) -> "Checklist":
        if len(criteria) > MAX_CRITERIA:
            raise InputError(f"the rubric has {len(criteria)} criteria, and the limit is {MAX_CRITERIA}")
        if not any(each.points > 0 for each in criteria):
            raise InputError("the rubric needs a criterion with positive points")
        return cls(criteria)

    def share(self, met: list[float]) -> float:
        """HealthBench's score: the points that were earned, over the most that can be."""
        earned = sum(each.points * degree for each, degree in zip(self.criteria, met, strict=True))
        return earned / sum(each.points for each in self.criteria if each.points > 0)

    def parts(self, met: list[float]) -> dict[str, float]:
        """Returns the share earned, the share lost to penalties, and each axis's share as a rubric of its own."""
        pairs, parts = list(zip(self.criteria, met, strict=True)), {}
        for name, sign in ((EARNED, 1), (PENALTIES, -1)):
            if any(each.points * sign > 0 for each in self.criteria):
                parts[name] = self.share([degree * (each.points * sign > 0) for each, degree in pairs])
        for tag in dict.fromkeys(tag for each in self.criteria for tag in each.tags if tag.startswith(_AXIS)):
            criteria, degrees = zip(*((each, degree) for each, degree in pairs if tag in each.tags), strict=True)
            if any(each.points > 0 for each in criteria):  # Penalties alone have nothing to be a share of.
                parts[tag.removeprefix(_AXIS)] = Checklist(list(criteria)).share(list(degrees))
        return parts


def rubric_of(task: Task) -> Checklist | RatingScale:
    found = next((value for name in _COLUMNS if (value := cell(task.info, name, None))), None)
    value = structured(found)
    if isinstance(value, list):
        return Checklist.checked([Criterion.parse(_criterion(each), "a criterion") for each in value])
    if isinstance(value, Mapping):
        levels = {score: text for score in range(1, 6) if (text := cell(value, f"score{score}_description", None))}
        return RatingScale.parse({"criteria": cell(value, "criteria", None), "levels": levels}, "the rubric")
    if isinstance(found, str) and not found.lstrip().startswith(("[", "{")):
        return RatingScale(criteria=found)
    raise InputError(
        "a task needs 'rubrics', a list of {criterion, points}, or 'score_rubric'. Or give the verifier `criteria` or "
        "a `scale` for all tasks"
    )


def _criterion(row: Any) -> Any:
    """Renames a criterion's fields, which files spell in several ways, and drops any others."""
    if not isinstance(row, Mapping):
        return row
    names = {"criterion": ("criterion", "description", "text"), "points": ("points", "weight"), "tags": ("tags",)}
    values = {key: [cell(row, name, None) for name in spellings] for key, spellings in names.items()}
    return {key: value for key, found in values.items() for value in reversed(found) if value is not None}
