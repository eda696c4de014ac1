"""Choose the back end of workspaces."""

from verihub.sandbox.catalog import SandboxSettings
from verihub.sandbox.workspaces.base import Workspaces


def open_workspaces(settings: SandboxSettings) -> Workspaces:
    """Choose the back end that keeps workspaces. Nothing starts until the first workspace is opened.

    Args:
        settings: A `SandboxSettings`, whose `name` chooses the back end.

    Returns:
        The back end. `await` its `open(image, limits)` for a `Workspace`, and call its `close()` at the end.

    Example:
        >>> from verihub.sandbox.catalog import SandboxSettings
        >>> workspaces = open_workspaces(SandboxSettings(name="local"))
        >>> workspaces.close()
    """
    if settings.name == "docker":
        from verihub.sandbox.workspaces.docker.engine import DockerWorkspaces

        return DockerWorkspaces(settings.image)
    if settings.name == "e2b":
        from verihub.sandbox.workspaces.e2b import E2BWorkspaces

        return E2BWorkspaces(settings.image)
    from verihub.sandbox.workspaces.local import LocalWorkspaces

    if settings.name == "unisolated":
        return LocalWorkspaces("the sandbox is `unisolated`")
    return LocalWorkspaces("the sandbox's `isolation` is landlock" if settings.isolation == "landlock" else None)
