"""The commands that inspect data, train a model and describe it."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

import reflectrec as rr
from reflectrec.cli import options as shared
from reflectrec.cli.options import (
    Keywords,
    add_option_groups,
    collect_reading_options,
    parse_settings,
)
from reflectrec.cli.output import check_output_is_not_input, format_table
from reflectrec.cli.summaries import (
    format_data_summary,
    format_heads,
    format_model_info,
    format_training_summary,
)
from reflectrec.cli.terminal import print_json, print_lines

_DEMO_USER = "1"


@add_option_groups(reading=collect_reading_options)
def inspect_data(
    data: shared.Data,
    *,
    as_json: shared.Json = False,
    threads: shared.Threads = None,
    reading: Keywords,
) -> None:
    """Show how DATA is read. Lists its columns, counts, scale and dropped rows."""
    from reflectrec.io.options import ReadOptions
    from reflectrec.io.read import read_dataset

    summary = read_dataset(data, ReadOptions(**reading)).summary
    if as_json:
        print_json(summary)
    else:
        print_lines(*format_data_summary(summary))


@add_option_groups(reading=collect_reading_options)
def train_model(
    data: shared.Data,
    *,
    output: shared.ModelOutput,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="auto (the default), cranet, dccr, autorec, dae, bayes-mf, ease, slim, "
            f"graph-filter, als, bias or popular. {shared.PLUGIN_HELP}",
        ),
    ] = None,
    task: shared.Task = None,
    preset: shared.Preset = None,
    settings: shared.Settings = None,
    config: shared.Config = None,
    liked_from: shared.LikedFrom = None,
    items: shared.Items = None,
    time_limit: shared.TimeLimit = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="DIR", help="The checkpoint directory. The same command resumes from it."),
    ] = None,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    device: shared.Device = "auto",
    scheduler: shared.Scheduler = None,
    as_json: shared.Json = False,
    reading: Keywords,
) -> None:
    """Train on DATA and write a model file."""
    from reflectrec.execution.context import is_main_process
    from reflectrec.io.options import ReadOptions
    from reflectrec.io.read import read_dataset
    from reflectrec.recommender.config_file import choose_model
    from reflectrec.recommender.model_file import check_model_output

    start_time = time.perf_counter()
    configured_model = choose_model(model, preset, config, parse_settings(settings))
    check_output_is_not_input(output, data, items, config)
    check_model_output(output)
    dataset = read_dataset(data, ReadOptions(**reading))
    if is_main_process() and not as_json:
        print_lines(*format_data_summary(dataset.summary))
    recommender = rr.train(
        dataset,
        configured_model,
        task=task,
        liked_from=liked_from,
        items=items,
        seed=seed,
        threads=threads,
        device=device,
        time_limit=time_limit,
        checkpoint=checkpoint,
        scheduler=scheduler,
        progress=True,
    )
    if not is_main_process():
        return
    recommender.save(output)
    seconds = time.perf_counter() - start_time
    info = recommender.info()
    if as_json:
        print_json(info | {"data": dataset.summary, "output": output, "seconds": seconds})
    else:
        print_lines(*format_training_summary(info), "", f"Wrote {output} after {seconds:.1f} s.")


def describe_model(model_path: shared.ModelFile, as_json: shared.Json = False) -> None:
    """Describe a model. Shows its members, settings, counts, validation scores and format."""
    info = rr.load(model_path).info()
    if as_json:
        print_json(info)
    else:
        print_lines(*format_model_info(info), *format_heads(info, include_settings=True))


def run_demo(
    output: Annotated[
        str | None,
        Option(
            "--output", "-o", metavar="MODEL", help="Save the model, for use with other commands."
        ),
    ] = None,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    device: shared.Device = "auto",
    as_json: shared.Json = False,
) -> None:
    """Train and recommend on a sample. The sample is generated, so this works offline."""
    import numpy as np

    from reflectrec.io.demo_data import generate_demo_dataset
    from reflectrec.metrics.error import compute_rmse
    from reflectrec.recommender.model_file import check_model_output

    if output is not None:
        check_model_output(output)
    data = generate_demo_dataset()
    is_test = np.random.default_rng(0).random(len(data)) < 0.1
    train_data = data.select_pairs(~is_test)
    test_table = data.select_pairs(is_test).to_frame()
    if not as_json:
        print_lines(
            "The data is a generated sample: {rows:,} ratings by {users} synthetic users of "
            "{items} synthetic films.".format_map(data.summary),
            "Training on nine tenths of it. The first run also compiles kernels, and is slower.",
        )
    model = rr.train(train_data, seed=seed, threads=threads, device=device, progress=None)
    rmse_by_model = {
        recommender.info()["model"]: compute_rmse(
            recommender.predict(test_table.select("user", "item"))["prediction"].to_numpy(),
            test_table["rating"].to_numpy(),
        )
        for recommender in (model, rr.train(train_data, "bias"))
    }
    recommendations = model.recommend(_DEMO_USER, k=5)
    if output is not None:
        model.save(output)
    if as_json:
        print_json(
            {
                "generated": True,
                "rmse": rmse_by_model,
                "recommendations": recommendations.to_dicts(),
            }
        )
        return
    history = train_data.to_frame().filter(user=_DEMO_USER).sort("rating", "item", descending=True)
    titles = model.search(k=len(data.items))
    top_rated = history.head(5).join(titles, "item", maintain_order="left")
    print_lines(*format_heads(model.info()), "", "RMSE on the tenth that was held out")
    print_lines(*(f"  {name:8}{rmse:.4f}" for name, rmse in rmse_by_model.items()))
    print_lines("", f"User {_DEMO_USER} rated these highest")
    print_lines(*(f"  {row['rating']:g}  {row['title']}" for row in top_rated.to_dicts()))
    print_lines("", "and is recommended")
    print_lines(*format_table(recommendations.select("rank", "score", "title"), "  "))
    print_lines("", "Next, with your own data: reflectrec train ratings.csv -o shop.rrec")
