"""The arguments and options that several commands have, each declared once."""

import inspect
import json
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from reflectrec.errors import SettingsError

Keywords = dict[str, Any]
_THREAD_COUNT_VARIABLES = (
    "POLARS_MAX_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)
# Listing the plugins would require a scan of the entry points at every start.
PLUGIN_HELP = "The models of installed plugins are accepted too."


def limit_threads(threads: int | None) -> int | None:
    # These libraries size their thread pools on import, which happens after this callback.
    if threads is not None:
        os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, str(threads)))
    return threads


Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A table of ratings or events: a file, a directory, a database URL, - for standard "
        "input, or a MovieLens name.",
    ),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `train` wrote.")]
ModelOutput = Annotated[
    str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]
Users = Annotated[list[str] | None, Option("--user", metavar="ID...", help="One or more users.")]
AdditionalUsers = Annotated[list[str] | None, Argument(hidden=True, metavar="[ID...]")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, Option(help="The same seed and thread count give the same result.")]
Threads = Annotated[
    int | None,
    Option(
        min=1, callback=limit_threads, metavar="N", help="By default, one for each available CPU."
    ),
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where networks train.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="The Dask scheduler that distributes the work.")
]
TimeLimit = Annotated[
    float | None, Option(metavar="SECONDS", help="A time budget. The most useful work runs first.")
]
Task = Annotated[
    Literal["rating", "ranking", "both"] | None,
    Option(help="The heads to train. By default, all that the model and the data allow."),
]
Head = Annotated[
    Literal["rating", "ranking"] | None, Option(help="By default, the one that recommend uses.")
]
LikedFrom = Annotated[
    str | None,
    Option(
        metavar="X|any",
        help="The lowest rating that counts as a like. By default, above the scale's middle.",
    ),
]
Items = Annotated[
    str | None, Option("--items", metavar="FILE", help="A table of items and their titles.")
]
Preset = Annotated[
    str | None, Option(metavar="NAME", help="A named set of settings, such as paper.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. Repeatable.")
]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="A model and its settings, as TOML or JSON.")
]


def collect_user_ids(users: list[str] | None, additional_users: list[str] | None) -> list[str]:
    """Return the IDs of `--user A B`. The parser assigns A to the option and B to an argument."""
    if additional_users and not users:
        raise SettingsError(
            f"Unexpected argument {additional_users[0]!r}. Users come after --user."
        )
    return [*(users or []), *(additional_users or [])]


def parse_settings(pairs: list[str] | None) -> Keywords:
    """Parse the `pairs` of `--set`. A value is JSON, such as 0.5 or null, or else a string."""
    settings = {}
    for pair in pairs or []:
        key, separator, value = (part.strip() for part in pair.partition("="))
        if not separator or not key:
            raise SettingsError(f"--set takes KEY=VALUE, such as hidden=500, not {pair!r}.")
        try:
            settings[key.replace("-", "_")] = json.loads(value)
        except ValueError:
            settings[key.replace("-", "_")] = value
    return settings


def _declare_column_option(content: str) -> Any:
    return Option(metavar="COLUMN", help=f"The column of {content}, by name or position from 1.")


def collect_reading_options(
    user_col: Annotated[str | None, _declare_column_option("users")] = None,
    item_col: Annotated[str | None, _declare_column_option("items")] = None,
    rating_col: Annotated[str | None, _declare_column_option("ratings")] = None,
    time_col: Annotated[str | None, _declare_column_option("times (or `none`)")] = None,
    event_col: Annotated[str | None, _declare_column_option("event types (or `none`)")] = None,
    weight_col: Annotated[
        str | None, _declare_column_option("counts, quantities or durations (or `none`)")
    ] = None,
    basket_col: Annotated[
        str | None, _declare_column_option("basket or session IDs (or `none`)")
    ] = None,
    event_weight: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=WEIGHT",
            help="An event type's weight: a purchase is 1, 0 is no signal, and a dislike is -1. "
            "Repeatable.",
        ),
    ] = None,
    implicit: Annotated[bool, Option("--implicit", help="Rows are unrated interactions.")] = False,
    wide: Annotated[bool, Option("--wide", help="A row per user, a column per item.")] = False,
    scale: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The lowest and highest possible rating."),
    ] = None,
    missing_rating: Annotated[
        list[str] | None, Option(metavar="VALUE", help='A value that means "not rated".')
    ] = None,
    ignore_user: Annotated[
        list[str] | None, Option(metavar="ID", help="A user to exclude, such as guest.")
    ] = None,
    skip_bad_rows: Annotated[
        bool | None,
        Option("--skip-bad-rows/--no-skip-bad-rows", help="Skip malformed rows, or stop at one."),
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Option(help="Whether dates have the day or the month first.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="The text encoding, such as cp1251. By default, detected."),
    ] = None,
    query: Annotated[
        str | None, Option(metavar="SQL", help="The query, if DATA is a database URL.")
    ] = None,
) -> Keywords:
    """Return the fields of `ReadOptions` that the command line sets."""
    keywords = {name: value for name, value in locals().items() if value not in (None, False)}
    return keywords if skip_bad_rows is None else keywords | {"skip_bad_rows": skip_bad_rows}


def add_option_groups(
    **groups: Callable[..., Any],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that adds the parameters of each function in `groups` as options.

    With `reading=collect_reading_options`, that function's parameters replace the command's
    parameter `reading`, which receives the function's result.
    """

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        parameters_by_group = {
            name: inspect.signature(group).parameters for name, group in groups.items()
        }

        @wraps(command)
        def run_command(**arguments: Any) -> None:
            for name, group in groups.items():
                group_arguments = {key: arguments.pop(key) for key in parameters_by_group[name]}
                arguments[name] = group(**group_arguments)
            command(**arguments)

        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, declared in inspect.signature(command).parameters.items()
            for parameter in parameters_by_group.get(name, {name: declared}).values()
        ]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return run_command

    return decorate_command
