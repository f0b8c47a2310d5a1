"""Ties a checkpoint directory to one training run. The models write their checkpoints in it."""

import json
from pathlib import Path
from typing import Any

from reflectrec.data.events import EventLog
from reflectrec.errors import ModelFileError, OutputError
from reflectrec.serialization.atomic import replace_file_atomically
from reflectrec.serialization.checksum import compute_checksum
from reflectrec.training.checkpoints import create_private_directory


def validate_checkpoint_directory(directory: Path, events: EventLog, **options: Any) -> None:
    """Record `events` and `options` in `directory`, or raise an error if it has different ones.

    Resuming from another run's checkpoints would mix the two runs.
    """
    data = {"data": compute_checksum(events.get_columns()), "types": events.type_table.list_types()}
    manifest = json.loads(json.dumps(data | options))
    path = directory / "run.json"
    hint = "Set `checkpoint` to an empty directory, or delete this one to restart."
    try:
        create_private_directory(directory)
        stored_manifest = dict(json.loads(path.read_bytes())) if path.exists() else None
    except OSError as error:
        raise OutputError(f"Cannot write checkpoints to {directory}: {error.strerror}.") from None
    except ValueError, TypeError:
        raise ModelFileError(f"{path} is damaged or is not a checkpoint manifest. {hint}") from None
    if stored_manifest is None:
        with replace_file_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(manifest, indent=2), encoding="utf-8")
    elif changed_keys := [key for key in manifest if stored_manifest.get(key) != manifest[key]]:
        raise ModelFileError(
            f"{directory} belongs to a run that differs in: {', '.join(changed_keys)}. {hint}"
        )
