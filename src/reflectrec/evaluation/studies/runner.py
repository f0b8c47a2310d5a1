"""Runs a study: fits each variant on each split, caches the results, and writes the outputs."""

import json
import os
from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from reflectrec.data.dataset import Dataset
from reflectrec.errors import TrainingError
from reflectrec.evaluation.cache import ResultCache, compute_fit_key, compute_split_digest
from reflectrec.evaluation.evaluator import Evaluator, create_split_context, run_tasks
from reflectrec.evaluation.split_plan import SplitPlan
from reflectrec.evaluation.split_result import SplitResult
from reflectrec.evaluation.studies.declaration import Study, Variant
from reflectrec.evaluation.studies.figure import render_study_figure
from reflectrec.evaluation.studies.table import (
    build_rows,
    build_table,
    drop_null_columns,
    get_head_report,
)
from reflectrec.execution.context import RunContext
from reflectrec.io.write import write_table
from reflectrec.models.base import Model
from reflectrec.models.head import Head
from reflectrec.recommender.fitting import choose_heads, fit_model
from reflectrec.serialization.atomic import replace_file_atomically
from reflectrec.serialization.permissions import Restrictions

_WARMUP_ROW_COUNT = 500


@dataclass(frozen=True)
class StudyResult:
    """What `study` returns."""

    study: Study
    table: pl.DataFrame  # the measurements, with a row for each variant
    published: pl.DataFrame | None  # quoted from the paper, on the paper's data
    protocol: dict[str, Any]
    variants: list[
        dict[str, Any]
    ]  # each row's requested (`given`) and resolved (`chosen`) settings
    reused: int  # the number of fits loaded from the cache
    files: list[Path]

    def partition_by_metric(self) -> list[pl.DataFrame]:
        """Return a table for each metric, without its all-null columns."""
        tables = [self.table]
        if "metric" in self.table and self.table["metric"].drop_nulls().n_unique() > 1:
            tables = self.table.partition_by("metric")
        return [drop_null_columns(table.drop("metric", strict=False)) for table in tables]

    def as_dict(self) -> dict[str, Any]:
        return {
            "study": self.study.name,
            "source": self.study.source,
            "protocol": self.protocol,
            "measured": self.table.to_dicts(),
            "published": [] if self.published is None else self.published.to_dicts(),
            "variants": self.variants,
        }


@dataclass(frozen=True)
class _FitTask:
    variant: Variant  # with `head` set
    model: Model
    split_index: int
    cache_key: str

    def __str__(self) -> str:
        variant = self.variant
        suffix = "" if variant.x is None else f" at {variant.x:g}"
        return f"{variant.panel} {variant.label}{suffix}, split {self.split_index + 1}".strip()


def run_study(
    study: Study,
    models: list[Model],
    plan: SplitPlan,
    head: Head | None,
    output_directory: str | os.PathLike[str] | None,
    context: RunContext,
) -> StudyResult:
    train = plan.train or plan.dataset
    entries = _select_variants(study, models, train, head)
    directory = None if output_directory is None else Path(output_directory).expanduser()
    cache = ResultCache(directory and directory / "fits")
    digests = [compute_split_digest(plan.build_split(index)) for index in range(len(plan))]
    task_grid = [
        [
            _create_task(study, variant, model, split_index, digest, context.seed)
            for split_index, digest in enumerate(digests)
        ]
        for variant, model in entries
    ]
    tasks = {task.cache_key: task for row in task_grid for task in row}
    results = {key: SplitResult(**record) for key in tasks if (record := cache.get(key))}
    reused_count = len(results)
    pending_tasks = [task for key, task in tasks.items() if key not in results]
    for task, result in run_tasks(_run_task, (study, plan), pending_tasks, context):
        results[task.cache_key] = result
        if result.failure is None:  # a failure can be transient, such as insufficient memory
            cache.put(task.cache_key, asdict(result))
    if all(result.failure for result in results.values()):
        raise TrainingError(f"No variant could be trained. {next(iter(results.values())).failure}")

    variant_results = [
        (row[0].variant, [results[task.cache_key] for task in row]) for row in task_grid
    ]
    rows = build_rows(study, variant_results)
    protocol = {"split": plan.name, "description": plan.description, "splits": len(plan)}
    protocol |= {"seed": plan.seed, "liked_from": "any", "left_out_rows": plan.excluded_row_count}
    reports = [get_head_report(variant, first) for variant, (first, *_) in variant_results]
    variants = [
        {"model": model.name, "given": model.model_dump(mode="json", exclude_unset=True)}
        | {"chosen": report.get("settings", {})}
        for (_, model), report in zip(entries, reports, strict=True)
    ]
    table, published = build_table(rows), _read_published_table(study.name)
    study_result = StudyResult(study, table, published, protocol, variants, reused_count, [])
    if directory is None:
        return study_result
    curves = [report.get("curve", []) for report in reports]
    probes = [split_results[0].probe_values for _, split_results in variant_results]
    figure = render_study_figure(study, rows, curves, probes, plan.description)
    restrictions = plan.dataset.restrictions + train.restrictions
    return replace(study_result, files=_write_files(study_result, figure, directory, restrictions))


def _select_variants(
    study: Study, models: list[Model], train: Dataset, head: Head | None
) -> list[tuple[Variant, Model]]:
    """Return the variants that `head` and `train` allow, each with its head set, and its model."""
    default_head: Head = head or ("rating" if train.scale else "ranking")
    allowed_heads = (head,) if head else ("rating", "ranking") if train.scale else ("ranking",)
    entries = list(zip(study.variants, models, strict=True))
    entries = [entry for entry in entries if entry[0].head in (None, *allowed_heads)] or entries
    entries = [(replace(v, head=v.head or default_head), model) for v, model in entries]
    for variant, model in entries:
        choose_heads(train, model, variant.head)
    return entries


def _create_task(
    study: Study, variant: Variant, model: Model, split_index: int, split_digest: str, seed: int
) -> _FitTask:
    # The key omits `study.name` and `variant.label`, so that studies share identical fits.
    options = variant.head, variant.quintile, study.is_timed, study.probe and study.probe.__name__
    cutoffs = study.cutoffs if variant.head == "ranking" else None
    key = compute_fit_key(model, split_digest, options, cutoffs, seed, split_index)
    return _FitTask(variant, model, split_index, key)


def _run_task(shared: tuple[Study, SplitPlan], task: _FitTask, context: RunContext) -> SplitResult:
    (study, plan), variant = shared, task.variant
    split = plan.build_split(task.split_index)
    if variant.quintile is not None:
        split = split.select_quintile(*variant.quintile)
        if len(split.train) < 2 or not len(split.test):
            return SplitResult(failure="This quintile has too few rows.")
    # Every interaction is positive, as in the papers.
    evaluator = Evaluator(plan, variant.head, study.cutoffs, "any")
    try:
        if study.is_timed:
            warmup_rows = np.arange(min(len(split.train), _WARMUP_ROW_COUNT))
            fit_model(
                split.train.select_pairs(warmup_rows), task.model, context, variant.head, "any"
            )
        context = create_split_context(context, task.split_index)
        result, model_state = evaluator.fit_and_score(task.model, split, context)
    except TrainingError as error:
        return SplitResult(failure=str(error))
    return replace(result, samples=[], probe_values=study.probe(model_state) if study.probe else {})


def _read_published_table(name: str) -> pl.DataFrame | None:
    source = files(__package__) / "published" / f"{name}.csv"
    return pl.read_csv(source.read_bytes(), infer_schema=False) if source.is_file() else None


def _write_files(
    result: StudyResult, figure: bytes, directory: Path, restrictions: Restrictions
) -> list[Path]:
    contents: dict[str, pl.DataFrame | bytes | None] = {
        ".csv": result.table,
        "-published.csv": result.published,
        ".png": figure,
        ".json": json.dumps(result.as_dict(), indent=2).encode(),
    }
    paths = []
    for suffix, content in contents.items():
        if content is None:
            continue
        paths.append(path := directory / f"{result.study.name}{suffix}")
        if isinstance(content, pl.DataFrame):
            write_table(content, path, restrictions=restrictions)
        else:
            with replace_file_atomically(path, restrictions) as temporary_path:
                temporary_path.write_bytes(content)
    return paths
