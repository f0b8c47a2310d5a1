"""Optuna's journal file, with a digest on each line."""

import logging
from itertools import takewhile
from pathlib import Path

from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from reflectrec.errors import OutputError
from reflectrec.evaluation.cache import add_digest, parse_verified_json
from reflectrec.serialization.atomic import replace_file_atomically

_log = logging.getLogger(__name__)


class VerifiedJournalBackend(JournalFileBackend):
    """Creates `path` for its owner only, and truncates it at the first corrupt or partial line."""

    def __init__(self, path: Path) -> None:
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        valid_lines = list(takewhile(lambda x: x.endswith(b"\n") and parse_verified_json(x), lines))
        if valid_lines != lines:
            _log.warning("Truncated %s at corrupt line %d.", path, len(valid_lines) + 1)
        if valid_lines != lines or not lines:
            with replace_file_atomically(path) as temporary_path:
                temporary_path.write_bytes(b"".join(valid_lines))
        super().__init__(str(path), JournalFileOpenLock(str(path)))

    def append_logs(self, logs: list[dict[str, object]]) -> None:
        try:
            super().append_logs(list(map(add_digest, logs)))
        except OSError as error:
            raise OutputError(f"Cannot write {self._file_path}: {error.strerror}.") from error
