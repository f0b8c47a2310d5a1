"""Validates the server's address and API key, and starts its workers."""

import json
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from reflectrec.errors import SettingsError
from reflectrec.execution.extras import require_extra
from reflectrec.recommender.loading import load

with require_extra("serve", "serve"):
    import uvicorn

    from reflectrec.serving.app import create_app
    from reflectrec.serving.metrics import MULTIPROCESS_DIRECTORY_VARIABLE
    from reflectrec.serving.middleware import is_loopback

# Uvicorn calls each worker's app factory without arguments.
_WORKER_SETTINGS_VARIABLE = "REFLECTREC_WORKER"
_SHUTDOWN_TIMEOUT_SECONDS = 30
_LOG_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "reflectrec.serving": {"level": "INFO"},
        "reflectrec.recommender": {"level": "ERROR"},  # its warnings concern the client's input
    },
}


def serve(
    path: str | os.PathLike[str],
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    api_key: str | None = None,
    workers: int = 1,
    threads: int | None = None,
) -> None:
    """Serve the model file at `path` until interrupted, and reload it whenever it is replaced."""
    check_access_options(host, api_key)
    settings: dict[str, Any] = {"path": os.fspath(path), "api_key": api_key, "threads": threads}
    options: dict[str, Any] = {
        "host": host,
        "port": _resolve_port(host, port),
        "log_config": _LOG_CONFIG,
        "access_log": False,
        "proxy_headers": False,
        "ws": "none",
        "timeout_graceful_shutdown": _SHUTDOWN_TIMEOUT_SECONDS,
    }
    with _prepare_app(settings, workers) as application, suppress(KeyboardInterrupt):
        address = f"[{host}]" if ":" in host else host
        print(f"Serving on http://{address}:{options['port']}", file=sys.stderr, flush=True)
        uvicorn.run(application, factory=workers > 1, workers=workers, **options)


def check_access_options(host: str, api_key: str | None) -> None:
    """Raise `SettingsError` for a non-loopback `host` without `api_key`, or for an invalid key."""
    if api_key is None and not is_loopback(host):
        raise SettingsError(
            f"With `host={host!r}`, other machines could connect, and responses reveal users' "
            "histories. Set `api_key` to a long random key, or omit `host`."
        )
    if api_key is not None and not (api_key and all("!" <= char <= "~" for char in api_key)):
        raise SettingsError("`api_key` must be printable ASCII without spaces, and not empty.")


def create_worker_app() -> Any:
    return create_app(**json.loads(os.environ[_WORKER_SETTINGS_VARIABLE]))


@contextmanager
def _prepare_app(settings: dict[str, Any], workers: int) -> Iterator[Any]:
    """Yield the application, or for several `workers` the import string of its factory."""
    if workers == 1:
        yield create_app(**settings)
        return
    load(settings["path"])  # reports an invalid file once, instead of once per worker
    with tempfile.TemporaryDirectory(prefix="reflectrec-metrics-") as directory:
        os.environ[MULTIPROCESS_DIRECTORY_VARIABLE] = directory
        os.environ[_WORKER_SETTINGS_VARIABLE] = json.dumps(settings)
        try:
            yield f"{__name__}:{create_worker_app.__name__}"
        finally:
            del os.environ[MULTIPROCESS_DIRECTORY_VARIABLE], os.environ[_WORKER_SETTINGS_VARIABLE]


def _resolve_port(host: str, port: int) -> int:
    """Return `port` if it can be bound. For 0, return a free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {host} port {port}: {error.strerror}. "
            "Choose another `port` or `host`."
        ) from None
