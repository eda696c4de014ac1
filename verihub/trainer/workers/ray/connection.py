"""Join a Ray cluster, or start a private instance that reports nothing and ends with the run."""

import logging
import os
import secrets
import socket
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from verihub.core.errors import InputError, describe

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_COLOR_PREFIX": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_CONNECT_SECONDS = 10


def import_ray(*, private: bool) -> Any:
    os.environ.update(_QUIET)
    if private:
        # Ray then uses the loopback address, instead of finding its own by a route to a public DNS server.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # Or Ray would write one into the home folder that `start_private` hides from the workers.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    return ray


def join_cluster(ray: Any, address: str) -> None:
    try:
        if address != "auto":  # Ray itself would go on trying for many minutes.
            parts = urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS).close()
        ray.init(address=address, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError as error:
        raise InputError(
            f"the Ray cluster at '{address}' needs its token in RAY_AUTH_TOKEN ({describe(error):.200})"
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Ray cluster answers at '{address}' ({describe(error):.200}). Give the head's HOST:PORT or 'auto', "
            "or leave ray.address out for a private instance."
        ) from None


def start_private(ray: Any, cpus: int, gpus: int) -> tempfile.TemporaryDirectory[str]:
    """Returns a folder that must outlive the instance."""
    # Even with reporting off, Ray asks the clouds' metadata addresses unless its home holds this file.
    home, real_home = tempfile.TemporaryDirectory(prefix="verihub-ray-"), str(Path.home())
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ["HOME"] = home.name
    try:
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=False,
            logging_level=logging.ERROR,
            runtime_env={"env_vars": {"HOME": real_home}},
        )
    finally:
        os.environ["HOME"] = real_home
    return home
