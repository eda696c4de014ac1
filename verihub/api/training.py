"""`verihub.train`."""

import json
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from verihub.api.calling import PathName, as_path, blocking_call, new_folder, require_callable
from verihub.api.progress import Show, progress_line
from verihub.api.results import TrainResult
from verihub.core.errors import InputError
from verihub.core.runfolder import RunFolder
from verihub.core.types import Record
from verihub.core.usercode import edited_functions
from verihub.envs.registry.locations import REGISTERED
from verihub.models.kernels.allocator import release_freed_memory
from verihub.trainer import run
from verihub.trainer.callback import Callback
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.config.recipe_files import Override, load_recipe
from verihub.trainer.metrics.step import reward_text

OnRecord = Callable[[Record], object]


def train(
    recipe: PathName | Mapping[str, Any] | None = None,
    *overrides: str,
    out: PathName | None = None,
    resume: bool = False,
    rewind: bool = False,
    registry: PathName | None = None,
    on_step: OnRecord | None = None,
    on_eval: OnRecord | None = None,
    progress: bool = True,
    **keys: Any,
) -> TrainResult:
    """Train a model on a mixture of environments.

    A recipe holds every setting of a run. See docs/recipes.md.

    Args:
        recipe: A built-in recipe's name, a recipe file, or a dict with the same keys. To resume, it may be left out.
        *overrides: Changes to the recipe as the command line takes them, such as `"optimizer.lr=1e-5"`.
        out: The run's folder. The default is a new one under `runs/`.
        resume: Whether to continue the run in `out`, if there is one.
        rewind: With `resume`, whether to go back to an earlier checkpoint if the latest is damaged or missing.
        registry: A registry file to read instead of `./registry.yaml`.
        on_step: A function that is called with each step's metrics.
        on_eval: A function that is called with each evaluation's held-out scores.
        progress: Whether to show a line of progress on stderr.
        **keys: Changes to the recipe, such as `steps=4`. A dict is merged into its section, except that `envs`
            replaces the recipe's environments.

    Returns:
        The finished run, with its scores, its metrics and the path of the trained model.

    Raises:
        InputError: A file, key or argument is wrong.
        KeyboardInterrupt: The run was interrupted. Its last complete step is saved, as it is when a callback raises.

    Example:
        >>> run = verihub.train("quickstart", out="runs/first", steps=2, optimizer={"lr": 1e-5})
        >>> [metrics["step"] for metrics in run.metrics]
        [1, 2]
    """
    require_callable(on_step=on_step, on_eval=on_eval)
    folder = as_path("out", out)
    with blocking_call():
        whole = find_recipe(recipe, [*overrides, *keys.items()], folder, resume, rewind, as_path("registry", registry))
        with progress_line("step", progress) as show:
            callback = UserCallback(on_step, on_eval, show, whole.steps)
            return run_recipe(whole, folder or default_folder(recipe), resume, rewind, callback)


def find_recipe(
    recipe: PathName | Mapping[str, Any] | None,
    overrides: Sequence[Override],
    out: Path | None,
    resume: bool,
    rewind: bool,
    registry: Path | None,
) -> Recipe:
    """Load the named recipe, or else the recipe of the run that is to be resumed."""
    if resume and out is None:
        raise InputError("--resume needs the run's folder, as --out DIR")
    if rewind and not resume:
        raise InputError("--rewind goes with --resume")
    if is_saved := recipe is None:
        if not (resume and out):
            raise InputError("name a recipe, as in: verihub train quickstart")
        if not (recipe := RunFolder(out).recipe).exists():
            raise InputError(f"{out} holds no run to resume")
    if not isinstance(recipe, str | os.PathLike | Mapping):
        raise InputError(f"a recipe is a name, a path or a dict, not {recipe!r:.60}")
    with chdir(Path.cwd()):  # This imports the user's code, which may move elsewhere.
        whole = load_recipe(recipe if isinstance(recipe, Mapping) else os.fspath(recipe), overrides, registry)
    for env_id in whole.envs.keys() & REGISTERED.keys() if is_saved else ():
        # The saved recipe names the function as it was, and this process may still hold that one too.
        if edited := edited_functions(whole.envs[env_id].entry_changes(), REGISTERED[env_id]):
            raise InputError(
                f"cannot resume {out}: {env_id} has changed: its function '{edited[0]}'. Undo that, or start a new run "
                "in another folder."
            )
    return whole


def default_folder(recipe: PathName | Mapping[str, Any] | None) -> Path:
    return new_folder(Path("runs"), Path(recipe).stem if isinstance(recipe, str | os.PathLike) else "run")


def run_recipe(recipe: Recipe, out: Path, resume: bool, rewind: bool, callback: Callback) -> TrainResult:
    result = TrainResult(out.absolute())
    with ending_cleanly():
        run.train(recipe, out, resume=resume, rewind=rewind, callback=callback)
    return result


class _CallbackRaised(run.Interrupted):
    """Carries a callback's exception through the training loop, which saves a checkpoint when it sees one."""

    def __init__(self, raised: BaseException) -> None:
        self.raised = raised


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """However training ends, the model is freed. An interrupt or a callback's exception comes out as itself."""
    try:
        yield
    except BaseException as error:
        _forget_variables(error)
        if isinstance(error, _CallbackRaised):
            raise error.raised from error.raised.__cause__
        if isinstance(error, run.Interrupted):
            raise KeyboardInterrupt(f"Training {error}.") from None
        raise
    finally:
        release_freed_memory()


def _forget_variables(error: BaseException | None) -> None:
    """Clear a traceback's variables. A notebook keeps the last traceback, which would keep the model in memory."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


class UserCallback(Callback):
    def __init__(self, on_step: OnRecord | None, on_eval: OnRecord | None, show: Show, steps: int) -> None:
        self._on_step, self._on_eval, self._show, self._steps = on_step, on_eval, show, steps
        self._step = 0

    def phase(self, name: str) -> None:
        if name not in ("sampling", "learning"):
            self._show(self._step, self._steps, name)

    def stepped(self, metrics: Record) -> None:
        self._step = metrics["step"]
        rewards = ", ".join(f"{env} {reward_text(own)}" for env, own in metrics["envs"].items())
        self._show(self._step, self._steps, f"reward: {rewards}")
        self._tell(self._on_step, metrics)

    def evaluated(self, results: Record) -> None:
        self._step = results["step"]
        self._tell(self._on_eval, results)

    def _tell(self, listener: OnRecord | None, record: Record) -> None:
        try:
            if listener:
                listener(json.loads(json.dumps(record)))  # The record as the run folder has it, and the listener's own.
        except BaseException as error:
            raise _CallbackRaised(error) from None
