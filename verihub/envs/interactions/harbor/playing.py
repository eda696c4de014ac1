"""What happens in the policy's own workspace apart from its commands: a step's setup, and the reference solution."""

import asyncio
import fnmatch
import posixpath
import shlex
from collections.abc import Collection

from verihub.core.errors import VerifierError
from verihub.data.harbor.config import Artifact, Healthcheck
from verihub.envs.interactions.harbor.task import SOLUTION, HarborTask, Step
from verihub.sandbox.workspaces.base import File, Workspace

_SETUP_SECONDS, _SOLUTION_SECONDS = 600.0, 3600.0


class SetupFailed(VerifierError):
    """A step could not begin."""


async def set_up(task: HarborTask, step: Step, workspace: Workspace) -> None:
    if step is task.steps[0] and (check := task.config.environment.healthcheck):
        await _await_health(check, workspace)
    try:
        await workspace.write({posixpath.join(workspace.workdir, name): file for name, file in step.uploads.items()})
    except OSError as error:
        raise SetupFailed(f"the files of the step {step.name} could not be written: {error}") from None
    if "setup.sh" in step.uploads:
        script = shlex.quote(posixpath.join(workspace.workdir, "setup.sh"))
        ran = await workspace.run(f"bash {script}", timeout=_SETUP_SECONDS, max_output=200)
        if ran.exit_code:
            raise SetupFailed(f"setup.sh of the step {step.name} failed: {ran.output.decode(errors='replace')}")
    if step.healthcheck:
        await _await_health(step.healthcheck, workspace)


async def _await_health(check: Healthcheck, workspace: Workspace) -> None:
    for attempt in range(max(1, check.retries)):
        await asyncio.sleep(check.interval_sec if attempt else 0)
        if not (await workspace.run(check.command, timeout=check.timeout_sec)).exit_code:
            return
    raise SetupFailed(f"the health check `{check.command:.200}` failed")


async def run_reference(task: HarborTask, step: Step, workspace: Workspace) -> str | None:
    """Run the reference solution and remove its files. Return how it failed, if it did."""
    await workspace.write(step.solution)
    script, seconds = f"{SOLUTION}/solve.sh", step.seconds or _SOLUTION_SECONDS
    ran = await workspace.run(script, timeout=seconds, env=task.solution_env, max_output=1000)
    await workspace.write(dict.fromkeys(step.solution))
    if not (await workspace.read(SOLUTION)).keys() - {SOLUTION}:
        await workspace.write({SOLUTION: None})
    if not ran.exit_code:
        return None
    last_line = ran.output.decode(errors="replace").strip().rpartition("\n")[2]
    return "solve.sh ran out of time" if ran.outcome == "timeout" else f"solve.sh failed: {last_line:.200}"


async def read_artifacts(artifacts: Collection[Artifact], workspace: Workspace) -> dict[str, dict[str, File]]:
    """Return the files of each artifact, by the artifact's absolute path."""
    found = {}
    for artifact in artifacts:
        source = posixpath.normpath(posixpath.join(workspace.workdir, artifact.source))
        files = await workspace.read(source)
        found[source] = {
            path: file for path, file in files.items() if not _is_excluded(path.removeprefix(source), artifact.exclude)
        }
    return found


def _is_excluded(path: str, patterns: Collection[str]) -> bool:
    """Match as `tar --exclude` does, where a pattern may match any run of a path's names."""
    return any(fnmatch.fnmatchcase(f"{path}/", f"*/{pattern.removeprefix('./').strip('/')}/*") for pattern in patterns)
