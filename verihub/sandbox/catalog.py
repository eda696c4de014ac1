"""Choose a sandbox by name."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from pydantic import Field, model_validator

from verihub.core.settings import Settings
from verihub.sandbox.base import Runtime, Sandbox


class SandboxSettings(Settings):
    """Where a policy's code runs. A bare name, as in `sandbox: docker`, stands for `{name: docker}`."""

    name: Literal["local", "docker", "e2b", "unisolated"] = "local"
    """The kind of sandbox. `unisolated` runs code with your own rights, so use it only for code that you trust."""
    workers: int | None = Field(None, ge=1, le=1024)
    """How many programs run at once. By default it is one for each core, up to 32, or 8 on E2B.

    It does not limit workspaces.
    """
    isolation: Literal["auto", "namespaces", "landlock"] = "auto"
    """How the `local` sandbox isolates programs. `auto` uses namespaces if the kernel allows, and else Landlock."""
    image: str | None = None
    """The Docker image or the E2B template, which needs `python3` at 3.10 or later.

    Docker's default is `python:3.12-slim`. Pull the image first.
    """

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        given = {"name": given} if isinstance(given, str) else given
        if isinstance(given, Mapping) and given.get("image") and given.get("name") not in ("docker", "e2b"):
            raise ValueError("an image needs `name: docker` or `name: e2b`")
        return given


def open_sandbox(settings: SandboxSettings, runtime: Runtime) -> Sandbox:
    """Nothing starts until the first run."""
    if settings.name == "docker":
        from verihub.sandbox.docker import DockerRunner

        return Sandbox(partial(DockerRunner, settings.image, runtime), settings.workers)
    if settings.name == "e2b":
        from verihub.sandbox.e2b import DEFAULT_WORKERS, E2BRunner

        return Sandbox(partial(E2BRunner, settings.image, runtime), settings.workers or DEFAULT_WORKERS)
    from verihub.sandbox.local import LocalRunner

    modes = ["namespaces", "landlock"] if settings.isolation == "auto" else [settings.isolation]
    return Sandbox(
        partial(LocalRunner, ["none"] if settings.name == "unisolated" else modes, runtime), settings.workers
    )
