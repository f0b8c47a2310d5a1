"""The commands that query a trained model and write a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import reflectrec as rr
from reflectrec.cli import options as shared
from reflectrec.cli.options import Keywords, add_option_groups, collect_reading_options
from reflectrec.cli.output import TableOutput, create_table_output
from reflectrec.cli.terminal import enable_info_log, print_diagnostic
from reflectrec.errors import SettingsError

History = Annotated[
    str | None,
    Option(metavar="FILE", help="What one or many users have rated, in the columns of DATA."),
]
ReplaceHistory = Annotated[
    bool,
    Option("--replace-history", help="Use --history instead of a known user's stored history."),
]
ListLength = Annotated[int, Option("-k", min=1, metavar="K", help="The length of a list.")]
Allow = Annotated[
    str | None,
    Option(metavar="FILE", help="List only these items; per user if it has a user column."),
]
Exclude = Annotated[
    str | None,
    Option(metavar="FILE", help="Never list these items; per user if it has a user column."),
]


@contextmanager
def _load_for_query(
    model_path: Path, threads: int | None, items: str | None, reading: Keywords
) -> Iterator[rr.Recommender]:
    from reflectrec.execution.threads import use_threads

    with use_threads(threads), enable_info_log():
        model = rr.load(model_path).as_text()
        yield model if items is None else model.with_titles(items, reading.get("encoding"))


@add_option_groups(output=create_table_output, reading=collect_reading_options)
def predict_ratings(
    model_path: shared.ModelFile,
    pairs: Annotated[str, Argument(metavar="PAIRS", help="A table of users and items.")],
    *,
    interval: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Add low and high: an interval with this coverage."),
    ] = None,
    history: History = None,
    replace_history: ReplaceHistory = False,
    output: TableOutput,
    threads: shared.Threads = None,
    reading: Keywords,
) -> None:
    """Predict the rating of each pair. Columns: user, item, prediction, source."""
    output = output.restrict_to_inputs(model_path, pairs, history)
    options: Keywords = {"history": history, "replace_history": replace_history} | reading
    with _load_for_query(model_path, threads, None, reading) as model:
        output.write_blocks([model.predict(pairs, interval=interval, **options)])


@add_option_groups(output=create_table_output, reading=collect_reading_options)
def recommend_items(
    model_path: shared.ModelFile,
    additional_users: shared.AdditionalUsers = None,
    *,
    users: shared.Users = None,
    all_users: Annotated[bool, Option("--all", help="Every user of the model.")] = False,
    history: History = None,
    replace_history: ReplaceHistory = False,
    k: ListLength = 10,
    allow: Allow = None,
    exclude: Exclude = None,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Also list items that the user has seen.")
    ] = False,
    items: shared.Items = None,
    output: TableOutput,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    reading: Keywords,
) -> None:
    """List the best items for users. Columns: user, rank, item, score, source."""
    user_ids = shared.collect_user_ids(users, additional_users)
    if all_users == bool(user_ids or history):
        raise SettingsError(
            "Specify the users to recommend for: --user ID..., --all or --history FILE."
        )
    output = output.restrict_to_inputs(model_path, history, allow, exclude, items)
    options: Keywords = {"allow": allow, "exclude": exclude, "include_seen": include_seen}
    options |= {"history": history, "replace_history": replace_history} | reading
    with _load_for_query(model_path, threads, items, reading) as model:
        blocks = model.recommend_blocks(user_ids or None, k, scheduler=scheduler, **options)
        output.write_blocks(blocks)


@add_option_groups(output=create_table_output)
def find_similar(
    model_path: shared.ModelFile,
    *,
    item: Annotated[str | None, Option(metavar="ID", help="Find items similar to this.")] = None,
    user: Annotated[str | None, Option(metavar="ID", help="Find users similar to this.")] = None,
    k: ListLength = 10,
    allow: Allow = None,
    exclude: Exclude = None,
    items: shared.Items = None,
    output: TableOutput,
    threads: shared.Threads = None,
) -> None:
    """List the most similar items or users. Columns: rank, ID, score, source."""
    output = output.restrict_to_inputs(model_path, allow, exclude, items)
    with _load_for_query(model_path, threads, items, {}) as model:
        output.write_blocks([model.similar(item, k, user=user, allow=allow, exclude=exclude)])


@add_option_groups(output=create_table_output, reading=collect_reading_options)
def explain_score(
    model_path: shared.ModelFile,
    *,
    item: Annotated[str, Option(metavar="ID", help="The item whose score is explained.")],
    user: Annotated[str | None, Option(metavar="ID", help="The user whose score it is.")] = None,
    history: History = None,
    replace_history: ReplaceHistory = False,
    k: ListLength = 10,
    head: shared.Head = None,
    items: shared.Items = None,
    output: TableOutput,
    threads: shared.Threads = None,
    reading: Keywords,
) -> None:
    """List the history entries that most affect a score. Columns: rank, item, rating, effect."""
    output = output.restrict_to_inputs(model_path, history, items)
    options: Keywords = {"history": history, "replace_history": replace_history} | reading
    with _load_for_query(model_path, threads, items, reading) as model:
        table = model.explain(user, item, k, head=head, **options)
    if table.is_empty():
        print_diagnostic("No entry of this history affects the item's score.")
    elif history is None and table["source"][0] == "history":
        print_diagnostic(
            "This user's vector was learned in training, so this explains the score of their "
            "history when it is folded in, which can differ slightly."
        )
    output.write_blocks([table])
