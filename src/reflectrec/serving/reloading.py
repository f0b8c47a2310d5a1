"""Holds the served model, and reloads it when its file changes."""

import ctypes
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from reflectrec.recommender.loading import load
from reflectrec.recommender.recommender import Recommender

_POLL_INTERVAL_SECONDS = 0.25
_log = logging.getLogger(__name__)

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def _release_freed_memory() -> None:
    """Return freed pages to the OS. glibc would retain those of a replaced model or large query."""
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(0)


class ModelReloader:
    """Replaces `model` only with one that passed the warm-up queries. A request reads it once.

    `on_reload` is called with "loaded" or "failed" after each change of the file at `path`.
    """

    def __init__(self, path: str | os.PathLike[str], on_reload: Callable[[str], object]) -> None:
        self._path = Path(path).expanduser()
        self._on_reload = on_reload
        self._last_signature = self._read_file_signature()
        self.model = self._load_model()
        self.is_stale = False

    def reload_if_changed(self) -> None:
        """Load the file if it has changed since the last attempt."""
        # Read before loading, so that a file that is still being copied is loaded again.
        signature = self._read_file_signature()
        if signature == self._last_signature:
            return
        self._last_signature = signature
        try:
            self.model = self._load_model()
        except Exception as error:  # after any failure, the previous model remains usable
            self.is_stale = True
            _log.warning("Keeping model %.12s. %s", self.model.checksum, error)
        else:
            self.is_stale = False
            _log.info("Now serving model %.12s.", self.model.checksum)
        self._on_reload("failed" if self.is_stale else "loaded")

    @contextmanager
    def watch_file(self) -> Iterator[None]:
        """Poll the file in a background thread."""
        stop_event = threading.Event()

        def poll_file() -> None:
            while not stop_event.wait(_POLL_INTERVAL_SECONDS):
                self.reload_if_changed()
                _release_freed_memory()

        thread = threading.Thread(target=poll_file, name="reflectrec-reload", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def _load_model(self) -> Recommender:
        model = load(self._path).as_text()
        user, item = model.model_state.users.ids[0], model.model_state.items.ids[0]
        # The warm-up queries also build the lookup tables, which would delay the first request.
        model.recommend(user)
        model.recommend(history=[item])
        if model.model_state.rating is not None:
            model.predict([(user, item)])
        return model

    def _read_file_signature(self) -> tuple[int, ...] | None:
        try:
            file_stat = self._path.stat()
        except OSError:
            return None
        return file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns
