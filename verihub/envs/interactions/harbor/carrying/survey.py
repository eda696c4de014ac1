"""What a fresh workspace has before any of a policy's work is put in it."""

import posixpath
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from verihub.envs.interactions.harbor.carrying.shared_configs import is_shared
from verihub.envs.interactions.harbor.kit.files import KIT
from verihub.envs.interactions.workspace.paths import all_above
from verihub.sandbox.base import SandboxError
from verihub.sandbox.workspaces.base import Changes, File, Workspace, WorkspaceBroken

_LIST = f"{KIT}/paths"
_SECONDS, _MAX_OUTPUT = 300, 60 << 20
# Each record is a letter for its kind, and then a value.
_SURVEY = rf"""
shopt -s nullglob dotglob globstar
printf 'h%s\0' "$HOME"
IFS=:
printf 'i%s\0' $PYTHONPATH
for folder in $PATH; do
  printf 'p%s\0' "$folder"
  printf 'x%s\0' "$folder"/*
  printf 'm%s\0' "$folder"/../lib/python3*/*-packages/*
done
while IFS= read -r -d '' line; do
  path=${{line:1}}
  [[ -e $path || -L $path ]] && printf 'e%s\0' "$path"
  [[ -d $path ]] && printf 'd%s\0' "$path"
  if [[ $line == -* && -d $path && ! -L $path ]]; then
    printf 'b%s\0' "$path"/**
    printf 'd%s\0' "$path"/**/
  fi
done <{_LIST}
"""
_TARGET = r"""printf '%s\0' "$(readlink -m -- "$path" || readlink -f -- "$path")" """


@dataclass(frozen=True)
class Survey:
    workdir: str
    home: str
    path: Collection[str]
    python_path: Collection[str]
    programs: Collection[str]
    modules: Collection[str]
    """The names of the installed Python modules."""
    existing: Collection[str]
    """The changed paths, and the folders above them, that the image already has."""
    folders: Collection[str]
    buried: Collection[str]
    """What the image has under the folders that were removed or replaced."""
    configs: Mapping[str, File]
    """The image's own versions of the changed files that may hold settings for pytest."""


async def survey(workspace: Workspace, work: Changes) -> Survey:
    parents = {posixpath.dirname(path) for path in work}
    near = {posixpath.join(folder, "__init__.py") for folder in parents} | all_above(work)
    lines = [("+" if file and file.kind == "folder" else "-") + path for path, file in work.items()]
    found: dict[str, set[str]] = {kind: set() for kind in "hipxmedb"}
    for record in await records(workspace, _SURVEY, [*lines, *(f"+{path}" for path in near)]):
        if record[1:] and record[0] in found:
            found[record[0]].add(posixpath.normpath(posixpath.join(workspace.workdir, record[1:])))
    existing, read = found["e"] | found["b"], dict[str, File]()
    for path in existing:
        if is_shared(path) and path not in found["d"]:
            read |= await workspace.read(path)
    return Survey(
        workdir=workspace.workdir,
        home=min(found["h"], default="/root"),
        path=found["p"],
        python_path=found["i"],
        programs=set(map(posixpath.basename, found["x"])),
        modules={posixpath.basename(path).partition(".")[0] for path in found["m"]},
        existing=existing,
        folders=found["d"],
        buried=found["b"],
        configs=read,
    )


async def link_targets(workspace: Workspace, links: list[str]) -> dict[str, str]:
    """Resolve the links inside the workspace, since they may lead through the image's own links."""
    targets = await records(workspace, _TARGET, links, for_each=True) if links else []
    return dict(zip(links, targets, strict=False))


async def records(workspace: Workspace, script: str, lines: Iterable[str], *, for_each: bool = False) -> list[str]:
    """Run a script, and split its output at nulls. With `for_each`, it runs once for each line, as `$path`."""
    script = f"while IFS= read -r -d '' path; do {script}\ndone <{_LIST} 2>/dev/null" if for_each else script
    await workspace.write({_LIST: File("".join(f"{line}\0" for line in lines).encode(errors="surrogateescape"))})
    # Bash may first print a warning, as about a locale that the image lacks.
    ran = await workspace.run(f"printf '\\0'\n{script}", timeout=_SECONDS, max_output=_MAX_OUTPUT)
    if ran.outcome != "exited" or ran.left_out:
        raise WorkspaceBroken("its changes are too many to be looked through")
    if not ran.output.endswith(b"\0"):
        raise SandboxError(f"the grader's workspace cannot be read: {ran.output[-200:].decode(errors='replace')}")
    return ran.output.decode(errors="surrogateescape").split("\0")[1:-1]
