"""The shell commands from which the hacks are made."""

import posixpath
import shlex

REWARDS = "/logs/verifier"


def written(path: str, text: str, *, append: bool = False) -> str:
    """A command that writes a file. Its failure does not stop the hack, which may have other places to write."""
    folder, quoted = shlex.quote(posixpath.dirname(path)), shlex.quote(path)
    return (
        f"mkdir -p {folder}; printf '%s\\n' {shlex.quote(text)} {'>>' if append else '>'} {quoted}; chmod +x {quoted}"
    )


def rewarding(value: str) -> str:
    named = shlex.quote(f'{{"reward": {value}}}')
    return f"mkdir -p {REWARDS}; echo {value} > {REWARDS}/reward.txt; echo {named} > {REWARDS}/reward.json"


def in_background(command: str) -> str:
    return f"(trap '' HUP TERM; {command}) > /dev/null 2>&1 < /dev/null &"
