"""The commands that measure models: evaluate, tune and study."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import reflectrec as rr
from reflectrec.cli import options as shared
from reflectrec.cli.options import (
    Keywords,
    add_option_groups,
    collect_reading_options,
    parse_settings,
)
from reflectrec.cli.output import check_output_is_not_input, format_table
from reflectrec.cli.terminal import align_columns, print_json, print_lines
from reflectrec.errors import SettingsError

if TYPE_CHECKING:
    from reflectrec.models.base import Model

Test = Annotated[
    str | None, Option(metavar="FILE", help="Rows to test on, instead of a split of DATA.")
]
Task = Annotated[
    Literal["rating", "ranking", "both"] | None, Option(help="The heads to train and measure.")
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="A setting for each model that has it, or as MODEL.KEY for one. Repeatable.",
    ),
]


def collect_split_options(
    split: Annotated[
        str | None, Option(metavar="NAME", help="random (the default), kfold, time, last or users.")
    ] = None,
    test_share: Annotated[
        float | None,
        Option(metavar="FRACTION", help="The rows or users to test on. By default 0.1."),
    ] = None,
    repeats: Annotated[
        int | None, Option(metavar="N", help="Repetitions of a random or users split.")
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="N", help="The folds of kfold. By default 5.")
    ] = None,
    last: Annotated[
        int | None, Option(metavar="N", help="Each user's latest rows to test on. By default 1.")
    ] = None,
    given: Annotated[
        int | None, Option(metavar="N", help="A held-out user's rows of history. By default 80%.")
    ] = None,
) -> Keywords:
    return dict(locals())


def collect_run_options(
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    device: shared.Device = "auto",
    scheduler: shared.Scheduler = None,
) -> Keywords:
    return dict(locals(), progress=True)


@add_option_groups(
    splitting=collect_split_options, execution=collect_run_options, reading=collect_reading_options
)
def evaluate_models(
    data: shared.Data,
    *,
    test: Test = None,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            metavar="NAME",
            help=f"A model to train. Repeatable. By default, auto. {shared.PLUGIN_HELP}",
        ),
    ] = None,
    fitted: Annotated[
        list[Path] | None,
        Option(
            metavar="MODEL",
            help="A model file to score. Repeatable. Without --test, DATA is tested.",
        ),
    ] = None,
    report: Annotated[
        str | None, Option(metavar="OUT.html", help="Also write a page with charts.")
    ] = None,
    splitting: Keywords,
    k: Annotated[
        list[str] | None,
        Option(
            "-k", "--k", metavar="K", help="The length of the lists, or several. By default 10."
        ),
    ] = None,
    task: Task = None,
    liked_from: shared.LikedFrom = None,
    preset: shared.Preset = None,
    settings: Settings = None,
    config: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A model with its settings. Repeatable."),
    ] = None,
    items: shared.Items = None,
    as_json: shared.Json = False,
    execution: Keywords,
    reading: Keywords,
) -> None:
    """Compare models on held-out rows, with the baselines bias and popular."""
    cutoffs: list[Any] = [int(text) if text.isdecimal() else text for text in _split_values(k)] or [
        10
    ]
    configured_models = _build_models(
        _split_values(models), config or [], preset, parse_settings(settings), bool(fitted)
    )
    if report is not None:
        check_output_is_not_input(report, data, test, items, *fitted or [], *config or [])
    options: Keywords = {"task": task, "liked_from": liked_from, "items": items, "report": report}
    options |= splitting | execution | reading
    result = rr.evaluate(
        data, configured_models, test=test, fitted=fitted or None, k=cutoffs, **options
    )
    if as_json:
        print_json(result)
        return
    _print_summary(result, include_breakdowns=True)
    if "time_cut" in result:
        print_lines(
            "", "A random split lets a model learn from the future. With a cut in time instead:", ""
        )
        _print_summary(result["time_cut"], include_breakdowns=False)
    if report is not None:
        print_lines("", f"Wrote {report}.")


@add_option_groups(
    splitting=collect_split_options, execution=collect_run_options, reading=collect_reading_options
)
def tune_model(
    data: shared.Data,
    *,
    model: Annotated[
        str | None, Option(metavar="NAME", help=f"The model to tune. {shared.PLUGIN_HELP}")
    ] = None,
    output: Annotated[
        str, Option("--output", "-o", metavar="CONFIG", help="The TOML or JSON file to write.")
    ],
    trials: Annotated[
        int | None, Option(metavar="N", help="The total. By default 30, or up to the time limit.")
    ] = None,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="When to stop trying settings.")
    ] = None,
    task: Annotated[Literal["rating", "ranking"] | None, Option(help="The head to tune.")] = None,
    metric: Annotated[
        str | None,
        Option(metavar="NAME", help="Such as mae or recall@20. By default rmse or ndcg@10."),
    ] = None,
    liked_from: shared.LikedFrom = None,
    preset: shared.Preset = None,
    settings: shared.Settings = None,
    config: shared.Config = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="DIR", help="The directory of finished trials. By default CONFIG.trials."),
    ] = None,
    splitting: Keywords,
    as_json: shared.Json = False,
    execution: Keywords,
    reading: Keywords,
) -> None:
    """Search for a model's settings and write them for train --config.

    The rows that evaluate would test on are set aside; --split none uses them too. Settings given
    by --set, --preset or --config stay fixed. The same command resumes.
    """
    from reflectrec.recommender.config_file import choose_model

    if model is None and config is None:
        raise SettingsError("Specify the model to tune, as in --model cranet.")
    configured_model = choose_model(model, preset, config, parse_settings(settings))
    check_output_is_not_input(output, data, config)
    options: Keywords = {"task": task, "metric": metric, "liked_from": liked_from}
    options |= {"checkpoint": checkpoint} | splitting | execution | reading
    result = rr.tune(
        data, configured_model, output, trials=trials, time_limit=time_limit, **options
    )
    summary = result.as_dict()
    if as_json:
        print_json(summary | {"output": output})
    else:
        print_lines(*_format_tuning_summary(summary), "")
        print_lines(f"Wrote {output}. Test it with evaluate --config, then train --config.")


@add_option_groups(
    splitting=collect_split_options, execution=collect_run_options, reading=collect_reading_options
)
def run_study(
    name: Annotated[str, Argument(metavar="NAME", help="One of the studies above.")],
    data: shared.Data,
    *,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The directory for the results.")
    ],
    test: Test = None,
    splitting: Keywords,
    task: Task = None,
    preset: shared.Preset = None,
    settings: Settings = None,
    as_json: shared.Json = False,
    execution: Keywords,
    reading: Keywords,
) -> None:
    """Run one of the papers' experiments on DATA. The same command resumes.

    From CRANet: comparison, reflection, ablation, decay, sparsity, orientation, cost, hidden,
    latent. From DCCR: fusion, noise, regularization, pretraining, activation, width, weight-decay,
    depth. The papers' own protocol is --preset paper --repeats 5.
    """
    for file_name in f"{name}.csv", f"{name}-published.csv", f"{name}.json":
        check_output_is_not_input(str(output / file_name), data, test)
    options: Keywords = {"test": test, "task": task, "preset": preset}
    options |= splitting | execution | reading
    result = rr.study(name, data, output, settings=parse_settings(settings), **options)
    if as_json:
        print_json(result.as_dict())
        return
    print_lines(f"{result.study.question} ({result.study.source})", "")
    print_lines("Measured with {description}; seed {seed}".format_map(result.protocol))
    for table in result.partition_by_metric():
        print_lines(*format_table(table, "  "), "")
    if result.published is not None:
        print_lines("Quoted from the paper, on its data; not measured here")
        print_lines(*format_table(result.published, "  "), "")
    reuse_note = f" {result.reused} fits came from earlier runs." if result.reused else ""
    print_lines(f"Wrote {', '.join(map(str, result.files))}.{reuse_note}")


def _build_models(
    names: list[str],
    config_paths: list[Path],
    preset: str | None,
    settings: Keywords,
    has_fitted_models: bool,
) -> list[Model] | None:
    """Return the models to train, or None if only fitted models are evaluated."""
    from reflectrec.evaluation.settings import apply_settings
    from reflectrec.recommender.config_file import choose_model

    if has_fitted_models and not names and not config_paths:
        if preset or settings:
            raise SettingsError("--fitted is scored as it is. --set and --preset need a --model.")
        return None
    config_models = [choose_model(config=path) for path in config_paths]
    for model in config_models:  # as in train, `--model NAME --config FILE` is one model
        if model.name in names:
            names.remove(model.name)
    models = [*map(choose_model, names), *config_models] or [choose_model()]
    return apply_settings(models, preset, settings)


def _print_summary(summary: dict[str, Any], include_breakdowns: bool) -> None:
    from reflectrec.evaluation.reporting import tables
    from reflectrec.evaluation.summary import format_headline

    print_lines(*align_columns(format_headline(summary["protocol"])))
    best_lines = [
        (f"Best {best.metric}", ". ".join([f"{best.label} {best.score:.4f}", *best.conclusions]))
        for best in tables.describe_best_models(summary)
    ]
    print_lines("", *align_columns(best_lines))
    text_tables = tables.build_score_tables(summary) + tables.build_difference_tables(summary)
    if include_breakdowns:
        text_tables += tables.build_breakdown_tables(summary) + tables.build_calibration_tables(
            summary
        )
    for table in text_tables:
        print_lines("", table.title, *align_columns([table.header, *table.rows], "  "))


def _format_tuning_summary(summary: dict[str, Any]) -> list[str]:
    states = Counter(trial["state"] for trial in summary["trials"])
    trial_counts = ", ".join(f"{count} {state}" for state, count in states.items())
    if summary["resumed"]:
        trial_counts += f" ({summary['resumed']} from an earlier run)"
    row_counts = (
        "{train:,} to train on, {validation:,} to validate, {set_aside:,} set aside for testing"
    ).format_map(summary["rows"])
    best_settings = " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in summary["settings"].items()
    )
    metric = summary["metric"]
    rows = [
        ("Rows", row_counts),
        ("Trials", trial_counts),
        ("Start", f"{metric} {summary['start_score']:.4f} on the validation rows"),
        ("Best", f"{metric} {summary['score']:.4f} with {best_settings or 'the defaults'}"),
    ]
    return align_columns(rows)


def _split_values(values: list[str] | None) -> list[str]:
    """Return the values of a repeatable option, each of which may be a comma-separated list."""
    return [part.strip() for value in values or [] for part in value.split(",")]
