"""How a program in some language is compiled and run."""

from pydantic import Field

from verihub.core.settings import Settings


class Language(Settings):
    """A programming language: how to save, compile and run a program that is written in it."""

    name: str
    """The language's name, which is also the label of its code fences in a reply."""
    aliases: tuple[str, ...] = ()
    """Other labels that its code fences may have, such as `[c++, cxx]`."""
    file: str = Field(pattern=r"^\w[\w.]*$")
    """The name of the file in which the program is saved, such as `main.c`."""
    compile: tuple[str, ...] = ()
    """The command that compiles the file, as a list of words. Leave it out if there is nothing to compile."""
    run: tuple[str, ...] = Field(min_length=1)
    """The command that runs the program, as a list of words, such as `[./main]`."""
    extra_memory_mb: int = Field(0, ge=0)
    """MiB to add to the memory limit, for a runtime that reserves address space which it does not use."""
    stack_mb: int = Field(8, ge=1)
    """The size of the program's stack, in MiB."""

    @property
    def tools(self) -> list[str]:
        return [command[0] for command in (self.compile, self.run) if command and not command[0].startswith("./")]


PYTHON = Language(name="python", aliases=("py", "py3", "python3"), file="main.py", run=("./main.py",))
BUILT_IN = (
    PYTHON,
    Language(
        name="cpp",
        aliases=("c++", "cc", "cxx"),
        file="main.cpp",
        compile=("g++", "-O2", "-std=c++17", "-pipe", "-o", "main", "main.cpp"),
        run=("./main",),
        stack_mb=256,
    ),
    Language(name="javascript", aliases=("js", "node"), file="main.js", run=("node", "main.js"), extra_memory_mb=1024),
)


def find_language(name: str) -> Language | None:
    return next((each for each in BUILT_IN if name.strip().lower() in (each.name, *each.aliases)), None)


# These two run in the sandbox. The folder passes from one to the other as a single blob that the host never opens.
COMPILE = """
import marshal, os, subprocess, sys
# A Python that is installed under /tmp is mounted inside this folder, and is no part of the program.
others = {{".stdin", "main.py", *filter(os.path.isdir, os.listdir())}}
if subprocess.run({command!r}, stdout=2).returncode:
    sys.exit(1)
own = set(os.listdir()) - others
nested = [os.path.join(folder, name) for top in own for folder, _, names in os.walk(top) for name in names]
built = {{"./" + path: open(path, "rb").read() for path in (*filter(os.path.isfile, own), *nested)}}
sys.stdout.buffer.write(marshal.dumps(built))
"""
RUN = """
import marshal, os
for path, content in marshal.loads(open(".built", "rb").read()).items() if os.path.exists(".built") else ():
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755), "wb") as file:
        file.write(content)
os.execvp({command!r}[0], {command!r})
"""
