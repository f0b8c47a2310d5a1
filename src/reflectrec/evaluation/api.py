"""`evaluate`, `tune` and `study`.

All three take `split` with its options, and `seed`, `threads`, `device`, `scheduler`, `progress`
and the read options as `train` does. The splits, each with its options:

    random  test_share, repeats         random rows; the default, and the papers' protocol
    kfold   folds                       every row is tested once
    time    test_share                  the rows after one timestamp
    last    last                        each user's latest rows
    users   test_share, repeats, given  held-out users, queried with a partial history
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from reflectrec.data.dataset import Dataset
from reflectrec.data.splits import UserSplitter, create_splitter
from reflectrec.errors import DataError, SettingsError
from reflectrec.evaluation.arguments import parse_cutoffs, parse_metric, parse_options, parse_task
from reflectrec.evaluation.comparison import build_model_entries, compare_models, label_models
from reflectrec.evaluation.evaluator import Evaluator
from reflectrec.evaluation.fitted import (
    FittedSources,
    check_scales,
    extract_training_dataset,
    load_fitted_models,
    resolve_liked_from,
    select_reference,
)
from reflectrec.evaluation.result import Evaluation
from reflectrec.evaluation.split_plan import SharedTraining, SplitPlan, build_split_plans
from reflectrec.evaluation.summary import build_summary
from reflectrec.execution.context import ProgressCallback
from reflectrec.io.read import read_dataset, read_titles
from reflectrec.models.base import Model
from reflectrec.recommender.api import create_run_context
from reflectrec.recommender.config_file import resolve_model, write_config
from reflectrec.recommender.fitting import choose_heads
from reflectrec.recommender.inputs import create_read_context
from reflectrec.recommender.state import ModelState
from reflectrec.serialization.atomic import check_writable
from reflectrec.serialization.permissions import find_restrictions

if TYPE_CHECKING:
    from reflectrec.evaluation.studies.runner import StudyResult
    from reflectrec.evaluation.tuning import TuningResult

PathLike = str | os.PathLike[str]
_DEFAULT_TRIAL_COUNT = 30


def evaluate(
    data: Any,
    models: Any = None,
    *,
    test: Any = None,
    fitted: FittedSources | None = None,
    split: str | None = None,
    k: int | Sequence[int] = 10,
    task: str | None = None,
    liked_from: float | str | None = None,
    items: Any = None,
    report: PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    progress: ProgressCallback | bool | None = None,
    **options: Any,
) -> Evaluation:
    """Compare models on identical splits with the baselines `bias` and `popular`.

    Args:
        data: Any input that `train` accepts.
        models: A model or its name, a list of them, or a mapping from labels. By default `auto`,
            or no model if `fitted` is set.
        test: Rows to test on, instead of a split of `data`.
        fitted: A trained model or its file, a list of them, or a mapping from labels. Each is
            scored unchanged, on the rows that none was trained on. Without `test`, the test rows
            are `data`.
        split: "random", "kfold", "time", "last" or "users". By default random rows, and under the
            key "time_cut" also a time split if the data has timestamps.
        k: The length of the lists, or several lengths.
        task: "rating" or "ranking", to train and measure only that.
        liked_from: The lowest rating that makes an item relevant, or "any", with which a view is
            relevant too.
        items: A table of items and titles, for the report.
        report: A path for one self-contained HTML page.
        **options: `test_share`, `repeats`, `folds`, `last`, `given`, and the read options.
    """
    split_options, read_options = parse_options(options)
    has_test_set = test is not None or fitted is not None
    if has_test_set and (split or split_options):
        raise SettingsError(
            "`test` and `fitted` define the test rows. Omit `split` and its options."
        )
    splitter = create_splitter(split, **split_options)
    head, cutoffs = parse_task(task), parse_cutoffs(k)
    models_by_label = {} if models is None and fitted is not None else label_models(models)
    if report is not None:
        check_writable(report)
    with create_run_context(seed, threads, device, None, None, scheduler, progress) as context:
        fitted_models = {} if fitted is None else load_fitted_models(fitted)
        fitted_states = {label: model.model_state for label, model in fitted_models.items()}
        counts_interest = liked_from == "any"
        if fitted_states and liked_from is None:
            liked_from = resolve_liked_from(fitted_states, must_match=head != "rating")
        shared_training = None
        if has_test_set:
            train_sets, shared_training = _collect_train_sets(
                None if test is None else read_dataset(data, read_options),
                fitted_states,
                uses_ratings=head != "ranking" or liked_from != "any",
            )
            dataset = _read_test_set(data if test is None else test, train_sets[0], options)
            plans = [SplitPlan.from_test_set(dataset, train_sets, context.seed)]
        else:
            dataset = read_dataset(data, read_options)
            plans = build_split_plans(dataset, splitter, context.seed, split is None)
        train = plans[0].train or dataset
        titles = None if items is None else read_titles(items, create_read_context(train))
        evaluators = [
            Evaluator(plan, head, cutoffs, liked_from, titles, shared_training, counts_interest)
            for plan in plans
        ]
        entries = build_model_entries(models_by_label, fitted_states, evaluators[0])
        results = [
            compare_models(entries, evaluator, replace(context, stage=f"{plan.name} split"))
            for plan, evaluator in zip(plans, evaluators, strict=True)
        ]
    summary, *time_summaries = map(build_summary, results, evaluators, strict=True)
    if not any(summary["models"].values()):
        raise DataError(
            "No metric can be computed: no test row has a rating or counts as positive. "
            "To count every test row as positive, use `liked_from='any'`."
        )
    summary["data"] = dataset.summary
    if time_summaries:
        summary["time_cut"] = time_summaries[0]
    samples = {label: split_results[0].samples for label, split_results in results[0].items()}
    restrictions = dataset.restrictions + train.restrictions + find_restrictions(items)
    restrictions += sum((model.provenance.restrictions for model in fitted_models.values()), ())
    evaluation = Evaluation(summary, samples, dataset.frame_format, restrictions)
    if report is not None:
        evaluation.write_report(report)
    return evaluation


def tune(
    data: Any,
    model: Model | str,
    output: PathLike | None = None,
    *,
    trials: int | None = None,
    time_limit: float | None = None,
    task: str | None = None,
    metric: str | None = None,
    liked_from: float | str | None = None,
    split: str | None = None,
    checkpoint: PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    progress: ProgressCallback | bool | None = None,
    **options: Any,
) -> TuningResult:
    """Search for a model's settings, without the rows that `evaluate` would test on.

    Args:
        data: Any input that `train` accepts.
        model: A name, or a model whose explicit settings stay fixed, as in `CRANet(hidden=200)`.
        output: A path for the best settings, as a TOML or JSON config.
        trials: The total trial count; the first trial is `model` unchanged. By default 30, or as
            many as `time_limit` allows.
        time_limit: Seconds, after which trials are stopped.
        task: "rating" or "ranking". By default the first that the model and the data allow.
        metric: The metric to optimize, such as "mae" or "recall@20". By default RMSE or NDCG@10.
        split: The split whose test rows are excluded, or "none" if `data` holds no test rows.
        checkpoint: A directory for finished trials, from which the same call resumes. By
            default `output` with `.trials` added.
    """
    from reflectrec.evaluation.tuning import search_settings

    model = resolve_model(model)
    split_options, read_options = parse_options(options)
    if trials is not None and not (isinstance(trials, Integral) and trials >= 1):
        raise SettingsError(f"`trials` must be a positive integer, not {trials!r}.")
    if trials is None and time_limit is None:
        trials = _DEFAULT_TRIAL_COUNT
    splitter = create_splitter(None if split == "none" else split, **split_options)
    if splitter.split_count > 1:
        raise SettingsError(
            f"tune excludes the test rows of one split, but `folds` or `repeats` gives "
            f"{splitter.split_count}. Use a single split, or `split='none'` on a training file."
        )
    if output is not None:
        check_writable(output)
        checkpoint = checkpoint or f"{os.fspath(output)}.trials"
    with create_run_context(
        seed, threads, device, time_limit, None, scheduler, progress
    ) as context:
        dataset = read_dataset(data, read_options)
        pair_count, keep_mask = len(dataset), np.ones(len(dataset.events), dtype=bool)
        if split != "none":
            for plan in build_split_plans(dataset, splitter, context.seed, split is None):
                keep_mask &= np.bincount(plan.splits[0].train, minlength=len(keep_mask)) > 0
        dataset = dataset.select_events(keep_mask)
        requested_head, available_heads = parse_task(task), choose_heads(dataset, model, None)
        head, metric, cutoffs = parse_metric(metric, requested_head, available_heads)
        choose_heads(dataset, model, head)
        plan = SplitPlan.from_splitter(dataset, splitter, context.seed)
        evaluator = Evaluator(plan, head, cutoffs, liked_from, counts_interest=liked_from == "any")
        context = replace(context, stage="tune")
        result = search_settings(model, evaluator, metric, trials, checkpoint, context)
    if output is not None:
        write_config(result.model, output)
    return replace(result, rows=result.rows | {"set_aside": pair_count - len(dataset)})


def study(
    name: str,
    data: Any,
    output: PathLike | None = None,
    *,
    test: Any = None,
    split: str | None = None,
    task: str | None = None,
    preset: str | None = None,
    settings: dict[str, Any] | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    progress: ProgressCallback | bool | None = None,
    **options: Any,
) -> StudyResult:
    """Run one of the papers' experiments on any data.

    Args:
        name: The study, such as "ablation" or "fusion".
        data: Any input that `train` accepts.
        output: A directory for the table and the figure. Finished fits are cached there, and
            shared by all studies.
        test: Rows to test on, instead of a split of `data`.
        task: "rating" or "ranking". By default ratings, if the data has them.
        preset: A recipe, such as "paper", for each model that has it.
        settings: Settings for each model that has them, other than those that the study varies.
    """
    from reflectrec.evaluation.studies import get_study
    from reflectrec.evaluation.studies.runner import run_study

    declaration = get_study(name)
    split_options, read_options = parse_options(options)
    if test is not None and (split or split_options):
        raise SettingsError("`test` defines the test rows. Omit `split` and its options.")
    splitter, head = create_splitter(split, **split_options), parse_task(task)
    has_quintiles = any(variant.quintile for variant in declaration.variants)
    if has_quintiles and isinstance(splitter, UserSplitter):
        raise SettingsError(
            f"The study {name} partitions the users itself. Choose another `split`."
        )
    models = declaration.build_models(preset, settings or {})
    with create_run_context(seed, threads, device, None, None, scheduler, progress) as context:
        dataset = read_dataset(data, read_options)
        if test is None:
            plan = SplitPlan.from_splitter(dataset, splitter, context.seed)
        else:
            test_set = _read_test_set(test, dataset, options)
            plan = SplitPlan.from_test_set(test_set, [dataset], context.seed)
        return run_study(declaration, models, plan, head, output, replace(context, stage=name))


def _collect_train_sets(
    train: Dataset | None, fitted_states: dict[str, ModelState], uses_ratings: bool
) -> tuple[list[Dataset], SharedTraining | None]:
    """Return `train` and the training rows of `fitted_states`, the reference model's first."""
    train_sets = [] if train is None else [train]
    datasets = {label: extract_training_dataset(state) for label, state in fitted_states.items()}
    if len(datasets) < 2:
        return [*train_sets, *datasets.values()], None
    if uses_ratings:
        scales = {label: state.scale for label, state in fitted_states.items()}
        check_scales(scales | ({} if train is None else {"the training data": train.scale}))
    reference_label = select_reference(fitted_states)
    reference_rows = datasets.pop(reference_label)
    train_sets += [reference_rows, *datasets.values()]
    return train_sets, SharedTraining(reference_label, reference_rows)


def _read_test_set(source: Any, train: Dataset, options: dict[str, Any]) -> Dataset:
    """Read `source` with the schema of `train`. Its ratings may slightly exceed `train.scale`."""
    read_options, context = parse_options(options, train.schema)[1], create_read_context(train)
    if train.scale is None:
        read_options = replace(read_options, implicit=True, rating_col=None, scale=None)
        return read_dataset(source, read_options, context)
    test = read_dataset(source, read_options, context)
    if test.scale and train.scale.is_exceeded_by(test.scale):
        raise DataError(
            f"The test ratings range from {test.scale.low:g} to {test.scale.high:g}, and the "
            f"training ratings from {train.scale.low:g} to {train.scale.high:g}. Convert them to "
            "one scale, or declare it with `scale`."
        )
    return test
