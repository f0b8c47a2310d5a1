"""The commands that update, serve and export a trained model."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import reflectrec as rr
from reflectrec.cli import options as shared
from reflectrec.cli.options import (
    Keywords,
    add_option_groups,
    collect_reading_options,
    limit_threads,
)
from reflectrec.cli.output import check_output_is_not_input
from reflectrec.cli.summaries import format_changes, format_data_summary
from reflectrec.cli.terminal import print_json, print_lines
from reflectrec.errors import SettingsError

_FORGET_NOTE = (
    "Their IDs and histories are removed, and all solved or sampled parameters were refitted "
    "without them. A network's gradient-trained weights, if the model has any, retain their "
    "influence until you train again."
)


@add_option_groups(reading=collect_reading_options)
def update_model(
    model_path: shared.ModelFile,
    rows: Annotated[str, Argument(metavar="NEW_ROWS", help="A table in the columns of DATA.")],
    *,
    output: shared.ModelOutput,
    items: shared.Items = None,
    threads: shared.Threads = None,
    as_json: shared.Json = False,
    reading: Keywords,
) -> None:
    """Add rows to a model without retraining. They may have new users, items and corrections."""
    from reflectrec.execution.threads import use_threads
    from reflectrec.recommender.inputs import read_new_rows

    check_output_is_not_input(output, rows, items)
    with _load_with_lock(model_path, output) as model, use_threads(threads):
        dataset = read_new_rows(rows, model.model_state, reading)
        if not as_json:
            print_lines(*format_data_summary(dataset.summary), "")
        updated_model = model.update(dataset, items=items, **reading)
        _save_and_print_changes(model, updated_model, output, as_json, data=dataset.summary)


def forget_users(
    model_path: shared.ModelFile,
    additional_users: shared.AdditionalUsers = None,
    *,
    users: shared.Users = None,
    output: shared.ModelOutput,
    threads: shared.Threads = None,
    as_json: shared.Json = False,
) -> None:
    """Remove users from a model, and refit it without them. Networks keep their weights."""
    if not (user_ids := shared.collect_user_ids(users, additional_users)):
        raise SettingsError("Specify the users to forget: --user ID...")
    with _load_with_lock(model_path, output) as model:
        updated_model = model.forget(user_ids, threads=threads)
        _save_and_print_changes(model, updated_model, output, as_json, _FORGET_NOTE)


@contextmanager
def _load_with_lock(model_path: Path, output: str) -> Iterator[rr.Recommender]:
    """Load `model_path` while locking `output`, so that no other write precedes the save."""
    from reflectrec.recommender.model_file import check_model_output

    with rr.lock(output):
        check_model_output(output)
        yield rr.load(model_path)


def _save_and_print_changes(
    old_model: rr.Recommender,
    new_model: rr.Recommender,
    output: str,
    as_json: bool,
    *notes: str,
    **fields: Any,
) -> None:
    new_model.save(output)
    old_counts = old_model.info().get("changes", {})
    info = new_model.info()
    changes = {name: count - old_counts.get(name, 0) for name, count in info["changes"].items()}
    if as_json:
        print_json(info | fields | {"changed": changes, "output": output, "notes": notes})
    else:
        print_lines(f"Wrote {output}: {format_changes(changes)}.", *notes)


def serve_model(
    path: shared.ModelFile,
    port: Annotated[
        int, Option(min=0, max=65535, metavar="P", help="0 selects a free port.")
    ] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="A non-loopback address requires an API key.")
    ] = "127.0.0.1",
    api_key: Annotated[
        str | None,
        Option(envvar="REFLECTREC_API_KEY", metavar="KEY", help="The key that clients must send."),
    ] = None,
    workers: Annotated[
        int, Option(min=1, metavar="N", help="Processes, each with a copy of the model.")
    ] = 1,
    threads: Annotated[
        int, Option(min=1, callback=limit_threads, metavar="N", help="Threads per worker.")
    ] = 1,
) -> None:
    """Answer queries over HTTP. The model is reloaded whenever its file is replaced."""
    # Uvicorn drains its requests and then raises the signal again, which must exit with 0.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rr.serve(path, port=port, host=host, api_key=api_key, workers=workers, threads=threads)


def export_model(
    model_path: shared.ModelFile,
    *,
    format: Annotated[
        Literal["onnx", "vectors"],
        Option(help="A scoring graph, or Parquet for a vector database."),
    ],
    path: Annotated[str, Option("--output", "-o", metavar="OUT", help="The file to write.")],
    head: Annotated[
        Literal["rating", "ranking"] | None,
        Option(help="By default rating for ONNX, and ranking for vectors, if there is one."),
    ] = None,
    approximate: Annotated[
        int | None,
        Option(min=1, metavar="WIDTH", help="Vectors of this width, where no exact ones exist."),
    ] = None,
    threads: shared.Threads = None,
    as_json: shared.Json = False,
) -> None:
    """Write a model as ONNX, or as user and item vectors."""
    from reflectrec.execution.threads import use_threads

    check_output_is_not_input(path, model_path)
    with use_threads(threads):
        metadata = rr.load(model_path).export(path, format, head=head, approximate=approximate)
    if as_json:
        print_json(metadata)
    else:
        print_lines(f"Wrote {path}: {metadata['description']}")
