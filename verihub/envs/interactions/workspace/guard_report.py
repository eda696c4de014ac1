"""The guard's report, as it is read outside the workspace."""

from pydantic import BaseModel, ValidationError


class GuardReport(BaseModel):
    status: int = 0
    outcomes: dict[str, str] = {}
    findings: list[str] = []
    inspectors: list[tuple[str, str]] = []


def checked_report(found: object) -> GuardReport | None:
    """Validate a report. The code under test may have written it, and must not be able to crash the grader."""
    try:
        return GuardReport.model_validate(found)
    except ValidationError:
        return None
