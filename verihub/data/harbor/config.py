"""A task's task.toml. Keys that have no bearing here are passed over, as Harbor passes over those it does not know."""

import re
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator, model_validator

from verihub.core.settings import Settings

_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


class _Section(Settings):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)


class Healthcheck(_Section):
    """A command that must succeed before the policy starts."""

    command: str
    interval_sec: float = Field(5.0, ge=0)
    timeout_sec: float = Field(30.0, gt=0)
    retries: int = 3


class EnvironmentConfig(_Section):
    """The `[environment]` section, which describes the workspace's image and limits."""

    docker_image: str | None = None
    os: str = "linux"
    memory_mb: int | None = Field(None, ge=0)
    storage_mb: int | None = Field(None, ge=0)
    gpus: int | None = None
    tpu: Any = None
    mcp_servers: list[Any] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    skills_dir: str | None = None
    healthcheck: Healthcheck | None = None
    workdir: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_older_keys(cls, given: Any) -> Any:
        for key in ("memory", "storage") if isinstance(given, dict) else ():
            if isinstance(text := given.get(key), str):
                if not (size := re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([KMG])I?B?\s*", text.upper())):
                    raise ValueError(f'write {key} as in "2G" or "512M", and not {text!r:.40}')
                given = {f"{key}_mb": int(float(size[1]) * _MEGABYTES[size[2]]), **given}
        return given


class AgentConfig(_Section):
    """The `[agent]` section, which gives the policy's time limit and user."""

    timeout_sec: float | None = Field(None, gt=0)
    user: str | None = None


class Collect(_Section):
    """A command that runs before the artifacts are read."""

    command: str
    timeout_sec: float = Field(60.0, gt=0)


class VerifierConfig(_Section):
    """The `[verifier]` section, which says how and where the tests run."""

    timeout_sec: float = Field(600.0, gt=0)
    env: dict[str, str] = Field(default_factory=dict)
    user: str | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentConfig | None = None
    collect: list[Collect] = Field(default_factory=list)

    @property
    def mode(self) -> str | None:
        return self.environment_mode or ("separate" if self.environment else None)


class SolutionConfig(_Section):
    """The `[solution]` section, which gives the reference solution's variables."""

    env: dict[str, str] = Field(default_factory=dict)


class Artifact(_Section):
    """A path that is carried from the policy's workspace to a separate grader."""

    source: str
    exclude: list[str] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given


class StepConfig(_Section):
    """One of the `[[steps]]` of a task that has several instructions."""

    name: str
    agent: AgentConfig = AgentConfig()
    verifier: VerifierConfig = VerifierConfig()
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[Artifact] = Field(default_factory=list)

    @field_validator("name")
    @classmethod
    def _is_a_folder_name(cls, name: str) -> str:
        if name in ("", ".", "..") or re.search(r"[/\\\0]", name):
            raise ValueError("it must be the name of a folder in steps/")
        return name


class TaskConfig(_Section):
    """A whole task.toml. Its keys have Harbor's names and meanings."""

    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: AgentConfig = AgentConfig()
    verifier: VerifierConfig = VerifierConfig()
    environment: EnvironmentConfig = EnvironmentConfig()
    solution: SolutionConfig = SolutionConfig()
    artifacts: list[Artifact] = Field(default_factory=list)
    steps: list[StepConfig] = Field(default_factory=list)
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"

    @field_validator("steps")
    @classmethod
    def _have_their_own_names(cls, steps: list[StepConfig]) -> list[StepConfig]:
        if len({step.name for step in steps}) < len(steps):
            raise ValueError("two have one name")
        return steps
