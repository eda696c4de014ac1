"""What the interactions share."""

from typing import Annotated

from pydantic import Field

MaxTurns = Annotated[int, Field(ge=1, le=1000)]


def shortened(text: str, limit: int) -> str:
    """Keep the start and the end of a long text, since an error's cause is usually last."""
    half = limit // 2
    return (
        text if len(text) <= limit else f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
    )
