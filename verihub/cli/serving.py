"""`verihub serve` and `verihub export`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from verihub.cli.console import err, plain
from verihub.cli.options import RegistryOption
from verihub.core.errors import InputError, require_extra
from verihub.core.yamlfile import parse_yaml
from verihub.envs.registry.registry import Registry


def serve(
    env_ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="The environments to serve. The default is all of them."),
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but a loopback address needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")] = 8000,
    token_env: Annotated[
        str, typer.Option(metavar="NAME", help="The environment variable that holds the token that callers must have.")
    ] = "VERIHUB_TOKEN",
    max_body_mb: Annotated[int, typer.Option(min=1, help="The size limit of a request's body, in MiB.")] = 16,
    concurrency: Annotated[
        int, typer.Option(min=1, help="The most requests that may be in progress. Further ones get the status 429.")
    ] = 256,
    max_episodes: Annotated[int, typer.Option(min=1, help="The most episodes that may be open at once.")] = 10_000,
    idle_seconds: Annotated[
        float, typer.Option(min=0.1, help="The seconds without a request after which an episode is closed.")
    ] = 600,
    reasons: Annotated[
        bool,
        typer.Option(
            "--reasons", help="Include each verdict's reason in the replies of /score. A reason can reveal the answer."
        ),
    ] = False,
    trust_callers: Annotated[
        bool,
        typer.Option(
            "--trust-callers", help="Let callers send any task to any verifier. A caller can then read your files."
        ),
    ] = False,
    registry: RegistryOption = None,
) -> None:
    """Serve environments over HTTP.

    The server scores batches of replies, plays episodes by the OpenEnv protocol, and offers tools over MCP.

    \b
    Example:
      verihub serve math/arithmetic-v0 --port 8000
    """
    require_extra("serve", "verihub serve")
    from verihub.interop.server import app
    from verihub.interop.server.guard import RequestLimits
    from verihub.interop.server.hub import Hub

    entries = Registry(registry)
    env_ids = entries.apart(env_ids or ())
    for env_id in env_ids:
        entries.environment(env_id)  # A wrong setting shows now.
    limits = RequestLimits(max_body_mb << 20, concurrency, max_episodes, idle_seconds)
    hub = Hub(entries, env_ids, reasons, trust_callers)
    app.serve(hub, host, port, limits, os.environ.get(token_env, "").strip(), token_env)


def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID[=WEIGHT]]...",
            help="The environments, each with an optional weight. With --recipe, changes to the recipe.",
        ),
    ] = None,
    recipe: Annotated[str | None, typer.Option(help="Export this recipe's environments, with their weights.")] = None,
    size: Annotated[
        int | None,
        typer.Option(
            "-n",
            help="The number of training rows. By default it is as many as the files hold, and 2,000 for a generator.",
        ),
    ] = None,
    test_size: Annotated[
        int | None,
        typer.Option(help="The most held-out tasks from each environment. The default is all, or 200 generated ones."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed that draws the rows.")] = 0,
    registry: RegistryOption = None,
) -> None:
    """Write tasks and a reward function for verl.

    It writes train.parquet, test.parquet and reward.py, and prints the arguments to give verl.

    \b
    Example:
      verihub export math/arithmetic-v0=2 puzzle/sequences-v0 --out data
    """
    from verihub.interop import export
    from verihub.interop.rows import recipe_of
    from verihub.trainer.config.recipe_files import load_recipe

    if not (recipe or words):
        raise InputError("name the environments to export, or give --recipe")
    pairs = (word.partition("=") for word in words or ())
    mixture = (
        load_recipe(recipe, words or (), registry)
        if recipe
        else recipe_of({env_id: parse_yaml(weight or "1", env_id) for env_id, _, weight in pairs}, registry)
    )
    counts = export.export(mixture, out, size, test_size, seed)
    left_out = f" ({counts['left_out']:,} tasks were left out of training, since they are held out)"
    files = {
        "data.train_files": "train.parquet",
        "data.val_files": "test.parquet",
        "reward.custom_reward_function.path": "reward.py",
    }
    # verl's workers need not start in this folder.
    paths = [f"{key}={out.absolute() / name}" for key, name in files.items()]
    # verl passes no prompt, so the function looks in the policy's template for a think tag that it opens.
    policy = {"model": "actor_rollout_ref.model.path", "template_args": "data.apply_chat_template_kwargs"}
    passed = [f"+reward.custom_reward_function.reward_kwargs.{name}=${{{key}}}" for name, key in policy.items()]
    keys = shlex.join(paths + passed)
    written = (
        f"{counts['train']:,} rows to train on and {counts['test']:,} held out{left_out * bool(counts['left_out'])}"
    )
    err.print(plain(f"Wrote {written}. Give verl:\n  {keys}"), soft_wrap=True)
