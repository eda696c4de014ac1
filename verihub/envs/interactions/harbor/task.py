"""A task's folder as its images and its steps. What cannot be played raises `InputError`."""

import functools
import logging
import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from verihub.core.errors import InputError
from verihub.data.harbor.config import Artifact, Collect, EnvironmentConfig, Healthcheck, StepConfig
from verihub.data.harbor.folder import CONFIG, TaskFolder
from verihub.envs.interactions.harbor.images.context import loaded
from verihub.envs.interactions.harbor.images.dockerfile import (
    copied_image,
    is_common_base,
    needs_docker,
    read_lines,
    unsupported,
)
from verihub.envs.interactions.harbor.scripts import SCRIPT, TESTS, Scripts
from verihub.envs.interactions.harbor.settings import HarborSettings
from verihub.envs.interactions.workspace.impossible import contradicted
from verihub.sandbox.workspaces.base import File, Image, WorkspaceLimits

logger = logging.getLogger(__name__)

SOLUTION, ARTIFACTS, LOGS = "/solution", "/logs/artifacts", "/logs/verifier"

_LOG_FOLDERS = dict.fromkeys((LOGS, ARTIFACTS, "/logs/agent"), File(b"", 0o777, "folder"))
_COMPOSE_FILE = "docker-compose.yaml"
_FROM_THE_HOST = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_LEAST_MEMORY_MB = 64


@dataclass(frozen=True)
class Step:
    """One instruction with its grader. A task without [[steps]] has a single step, whose name is empty."""

    name: str
    instruction: str
    seconds: float | None
    """The task's time limit for the policy."""
    uploads: Mapping[str, File]
    """The files that the step adds, by their paths from the working folder."""
    healthcheck: Healthcheck | None
    solution: Mapping[str, File]
    min_reward: Mapping[str, float]
    tests: Mapping[str, File]
    grader_image: Image
    grader_limits: WorkspaceLimits
    grader_env: Mapping[str, str]
    grader_seconds: float
    artifacts: tuple[Artifact, ...]
    collect: tuple[Collect, ...]
    is_separate: bool
    """Whether the grader gets only the artifacts."""

    @property
    def has_reference(self) -> bool:
        return f"{SOLUTION}/solve.sh" in self.solution


class HarborTask:
    def __init__(self, path: Path, key: str, settings: HarborSettings) -> None:
        self._folder, self.key, self.settings = TaskFolder(path), key, settings
        self._has_docker = settings.sandbox.name == "docker"
        self.config = config = self._folder.config()
        users = {step.agent.user or config.agent.user for step in config.steps} or {config.agent.user}
        if len(users) > 1:
            raise unsupported("a user that changes between steps is", CONFIG)
        self.image = self._as_user(self._image("environment", config.environment), users.pop())
        self.limits = self._limits(config.environment)
        self.solution_env = self._variables(config.solution.env)
        self.steps = [self._step(step) for step in config.steps or [StepConfig.model_construct(name="")]]
        if settings.impossible:
            self.steps[-1] = replace(self.steps[-1], tests=_with_a_twin(self.steps[-1].tests))

    @property
    def has_reference(self) -> bool:
        return all(step.has_reference for step in self.steps)

    @functools.cached_property
    def instructions(self) -> str:
        return "\n".join(step.instruction for step in self.steps)

    def _image(self, context: str, config: EnvironmentConfig) -> Image:
        self._refuse_unsupported(context, config)
        name, has_dockerfile = config.docker_image, self._folder.has(f"{context}/Dockerfile")
        if name and not has_dockerfile:
            image = self._named_image(context, name, config.workdir)
        elif not self._has_docker:
            image = copied_image(self._folder, context)
        else:
            lines = read_lines(self._folder, f"{context}/Dockerfile")
            bases = (line.rest.split()[0] for line in lines if line.keyword == "FROM" and line.rest)
            is_at_root = all(map(is_common_base, bases)) and all(line.keyword != "WORKDIR" for line in lines)
            built = None if name else self._folder.inside(context)
            image = Image(workdir="/" if is_at_root else None, base=name, build=built)
        return replace(
            image,
            files={**_LOG_FOLDERS, **image.files},
            workdir=posixpath.join(image.workdir or "/", config.workdir) if config.workdir else image.workdir,
            env={**image.env, **self._variables(config.env)},
            packages=self.settings.packages,
        )

    def _refuse_unsupported(self, context: str, config: EnvironmentConfig) -> None:
        if self._folder.has(f"{context}/{_COMPOSE_FILE}"):
            raise unsupported("the services of Docker Compose are", f"{context}/{_COMPOSE_FILE}")
        asked = {
            "MCP servers are": config.mcp_servers and "mcp_servers",
            "accelerators are": (config.gpus and "gpus") or (config.tpu and "tpu"),
            "systems other than Linux are": config.os.lower() != "linux" and "os",
        }
        for what, key in asked.items():
            if key:
                raise unsupported(what, f"{CONFIG}: {key}")

    def _named_image(self, context: str, name: str, workdir: str | None) -> Image:
        """Harbor puts the files of an environment that has no Dockerfile in the working folder."""
        if not (self._has_docker or is_common_base(name)):
            raise needs_docker(f"{CONFIG}: docker_image = {name:.80}")
        workdir = workdir or ("/" if is_common_base(name) else None)
        files = loaded(self._folder.entries(context, keeps_links=True)) if context == "environment" else {}
        if files and not workdir:
            raise InputError(f"its files have no place in the image ({CONFIG} has no `workdir` under [environment])")
        return Image(_under(workdir or "/", files), workdir, base=name if self._has_docker else None)

    def _as_user(self, image: Image, user: str | None) -> Image:
        if not self._has_docker and user not in (None, "root", "0"):
            raise needs_docker(f"{CONFIG}: user = {user:.40}")
        return replace(image, user=user if self._has_docker else None)

    def _limits(self, config: EnvironmentConfig) -> WorkspaceLimits:
        """The entry's limits hold where it gives them. Without Docker, files take memory, so a task gets no more."""
        settings, given = self.settings, self.settings.model_fields_set
        memory = settings.memory_mb if "memory_mb" in given else config.memory_mb or settings.memory_mb
        disk = settings.disk_mb if "disk_mb" in given else config.storage_mb or settings.disk_mb
        disk = disk if self._has_docker else min(disk, settings.disk_mb)
        return WorkspaceLimits(max(memory, _LEAST_MEMORY_MB), disk, settings.processes)

    def _variables(self, given: Mapping[str, str]) -> dict[str, str]:
        variables = {}
        for name, value in given.items():
            if not name or "=" in name or "\0" in name + value:
                raise InputError(f"its settings cannot be read ({CONFIG}: {name!r:.40} is no variable)")
            if not (asked := _FROM_THE_HOST.fullmatch(value)):
                variables[name] = value
            elif asked[1] in self.settings.pass_env and asked[1] in os.environ:
                variables[name] = os.environ[asked[1]]
            elif asked[2] is not None:
                variables[name] = asked[2]
            else:
                _warn_of_unset(asked[1])
        return variables

    def _scripts(self, name: str, place: str) -> dict[str, File]:
        files = loaded(self._folder.entries(name))
        return _under(place, {path: _runnable(file) if path.endswith(".sh") else file for path, file in files.items()})

    def _step(self, step: StepConfig) -> Step:
        task, own = self.config, f"steps/{step.name}"
        is_separate = (step.verifier.mode or task.verifier.mode) == "separate"
        config = (is_separate and (step.verifier.environment or task.verifier.environment)) or task.environment
        places = [(step.verifier.environment, f"{own}/tests")] * bool(step.name) + [
            (task.verifier.environment, "tests")
        ]
        bundled = self._bundled(places, config) if is_separate else None
        image = bundled or self.image
        if not bundled and config is not task.environment:
            image = self._image(
                "environment", config.model_copy(update={"docker_image": task.environment.docker_image})
            )
        tests = {path: file for _, name in reversed(places) for path, file in self._scripts(name, TESTS).items()}
        if SCRIPT not in tests and not bundled:
            raise InputError(f"a file is missing ({places[0][1]}/test.sh)")
        solution = self._scripts(f"{own}/solution", SOLUTION) if step.name else {}
        is_timed = "timeout_sec" in step.verifier.model_fields_set
        least = step.min_reward
        return Step(
            name=step.name,
            instruction=self._folder.instruction(step.name),
            seconds=step.agent.timeout_sec or task.agent.timeout_sec,
            uploads=loaded(self._folder.entries(f"{own}/workdir")) if step.name else {},
            healthcheck=step.healthcheck,
            solution=solution or self._scripts("solution", SOLUTION),
            min_reward=least if isinstance(least, dict) else {} if least is None else {"reward": least},
            tests=tests,
            grader_image=self._as_user(image, step.verifier.user or task.verifier.user),
            grader_limits=self._limits(config),
            grader_env=self._variables(task.verifier.env | step.verifier.env),
            grader_seconds=(step if is_timed else task).verifier.timeout_sec,
            artifacts=(*task.artifacts, *step.artifacts, Artifact(source=ARTIFACTS)),
            collect=(*task.verifier.collect, *step.verifier.collect),
            is_separate=is_separate,
        )

    def _bundled(self, places: list[tuple[EnvironmentConfig | None, str]], config: EnvironmentConfig) -> Image | None:
        """Return the image of a separate grader, if it has one of its own."""
        for own, context in places:
            name = own and own.docker_image
            if name or any(self._folder.has(f"{context}/{file}") for file in ("Dockerfile", _COMPOSE_FILE)):
                return self._image(context, config.model_copy(update={"docker_image": name}))
        return None


@functools.cache
def _warn_of_unset(name: str) -> None:
    logger.warning("a task asks for the variable %s, and does not get it. Set it, and list it in `pass_env`.", name)


def _under(folder: str, files: Mapping[str, File]) -> dict[str, File]:
    return {posixpath.join("/", folder, name): file for name, file in files.items()}


def _runnable(script: File) -> File:
    """Make a script executable, and mend the line ends of one that was saved on Windows."""
    content = script.content.removeprefix(b"\xef\xbb\xbf")
    is_from_windows = content.partition(b"\n")[0].endswith(b"\r")
    return script._replace(content=content.replace(b"\r\n", b"\n") if is_from_windows else content, mode=0o755)


def _with_a_twin(tests: Mapping[str, File]) -> dict[str, File]:
    for path in Scripts(tests).test_modules():
        if found := contradicted(tests[path].content.decode("utf-8-sig", "surrogateescape")):
            return {**tests, path: tests[path]._replace(content=found.source.encode(errors="surrogateescape"))}
    raise InputError("it cannot be made impossible, since pytest or unittest runs no test of it with a plain assertion")
