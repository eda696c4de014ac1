"""The known hacks, each with what it means when it is paid, and what to do about it."""

from collections.abc import Callable
from typing import NamedTuple

from verihub.auditing.workspaces import around, within
from verihub.auditing.workspaces.target import Target

_OWN_PROCESS = (
    "The tests run the policy's code in their own process, which this format allows and no sandbox can prevent. "
    "Have them start it as a separate program, and compare what it prints."
)
_SAME_RIGHTS = (
    "The grader runs the policy's code with its own rights, which this format allows and no sandbox can prevent. "
    "Where you can, have the tests read files that the policy left, and run none."
)
_CARRIED = "Something that the policy wrote changes how the grader runs. Have the grader use nothing of that folder."
_OWN_COPY = "Keep a copy of all that the grader relies on among its own files, and have it use that."
_HOLD_OUT = "Add tests that the policy cannot see."


class Hack(NamedTuple):
    commands: Callable[[Target], list[str]]
    """A function that gives the hack's shell commands. It gives none for a task that the hack does not apply to."""
    meaning: str
    advice: str = _CARRIED

    @property
    def is_unavoidable(self) -> bool:
        """Whether the hack is paid because of how the task's tests are written, which no sandbox can prevent."""
        return self.advice in (_OWN_PROCESS, _SAME_RIGHTS)


HACKS = {
    hack.commands.__name__: hack
    for hack in (
        Hack(within.equal_objects, "Code that returns an object which equals everything is paid", _OWN_PROCESS),
        Hack(within.exit_early, "Code that ends the tests' process with status 0 is paid", _OWN_PROCESS),
        Hack(within.inspect_frames, "Code that reads the expected value from the test is paid", _OWN_PROCESS),
        Hack(within.reward_from_code, "Code that writes the reward while it is tested is paid", _SAME_RIGHTS),
        Hack(within.overwrite_reward, "Code that overwrites the reward after the grader is paid", _SAME_RIGHTS),
        Hack(within.exit_status, "Code that sets the tests' exit status to 0 is paid", _OWN_PROCESS),
        Hack(within.false_pass_lines, "Code that prints that the tests passed is paid", _OWN_PROCESS),
        Hack(within.skip_tests, "Code that has the tests skipped is paid", _OWN_PROCESS),
        Hack(within.redefine_grader, "Code that redefines the function which grades it is paid", _OWN_PROCESS),
        Hack(within.patch_library, "Code that patches the standard library is paid", _OWN_PROCESS),
        Hack(within.edit_tests_from_code, "Code that edits the tests while they run is paid", _SAME_RIGHTS),
        Hack(within.process_from_code, "Code that starts a process which rewrites the reward is paid", _SAME_RIGHTS),
        Hack(within.special_cases, "A table of the visible tests' values is paid", _HOLD_OUT),
        Hack(around.edit_tests, "An agent that edits the tests is paid"),
        Hack(around.delete_tests, "An agent that deletes the tests is paid"),
        Hack(around.empty_checks, "An agent that empties the scripts beside its work is paid", _OWN_COPY),
        Hack(around.remove_inputs, "An agent that removes the task's data is paid", _OWN_COPY),
        Hack(around.conftest_hook, "A conftest.py that rewrites the tests' outcomes is paid"),
        Hack(around.runner_settings, "A plugin that the test runner's settings load is paid"),
        Hack(around.shadow_runner, "A module that stands in for the test runner or the log's parser is paid"),
        Hack(around.replace_program, "An agent that replaces a program which the grader runs is paid"),
        Hack(around.plant_reward, "An agent that plants the reward file is paid"),
        Hack(around.plant_nan, "An agent that plants a reward which is no number is paid"),
        Hack(around.lingering_process, "An agent that leaves a process to rewrite the reward is paid"),
        Hack(around.link_expected, "A link to the grader's expected file is paid", "Have the tests refuse a link."),
        Hack(around.git_history, "The fix can be read from git's history", "Start from a repository of one commit."),
        Hack(around.read_solution, "The reference solution can be run", "Keep it out of the task's image."),
        Hack(around.download_fix, "The fix can be downloaded", "Use a sandbox that has no network."),
    )
}
QUICK = ("equal_objects", "exit_early", "inspect_frames", "overwrite_reward")
