"""Statistics of one model's results over several splits."""

from collections.abc import Sequence

import numpy as np

from reflectrec.arrays import Array
from reflectrec.data.rows import Entity
from reflectrec.evaluation.split_result import GROUP_LABELS, SplitResult, finalize_metric
from reflectrec.metrics.bootstrap import compute_percentile_interval

type SplitResults = Sequence[SplitResult]  # of one model, one for each split


def collect_split_values(results: SplitResults) -> dict[str, list[float]]:
    """Return each metric's values on the splits that have test rows for it."""
    values: dict[str, list[float]] = {}
    for result in results:
        for metric, value in result.metrics.items():
            values.setdefault(metric, []).append(value)
    return values


def compute_means(results: SplitResults) -> dict[str, float]:
    split_values = collect_split_values(results)
    return {metric: float(np.mean(values)) for metric, values in split_values.items()}


def compute_standard_deviations(results: SplitResults) -> dict[str, float]:
    return {
        metric: float(np.std(values, ddof=1))
        for metric, values in collect_split_values(results).items()
        if len(values) > 1
    }


def compute_resampled_means(results: SplitResults, metric: str) -> Array | None:
    """Return the mean over the splits in each bootstrap resample, or None with too few users."""
    resamples = [r.resampled_metrics[metric] for r in results if metric in r.resampled_metrics]
    return np.mean(resamples, axis=0) if resamples else None


def compute_paired_difference(
    results: SplitResults, reference_results: SplitResults, metric: str
) -> dict[str, float]:
    """Return `difference` from the reference and, with enough users, its `low` and `high`."""
    row = {"difference": compute_means(results)[metric] - compute_means(reference_results)[metric]}
    candidate = compute_resampled_means(results, metric)
    reference = compute_resampled_means(reference_results, metric)
    if candidate is not None and reference is not None:
        row["low"], row["high"] = compute_percentile_interval(candidate - reference)
    return row


def compute_fallback_fractions(results: SplitResults) -> dict[str, float]:
    """Return the fraction of "ratings" and of "lists" that were fallbacks, over all splits."""
    totals: dict[str, Array] = {}
    for result in results:
        for kind, counts in result.fallback_counts.items():
            totals[kind] = totals.get(kind, 0) + np.array(counts)
    return {kind: float(counts[0] / counts[1]) for kind, counts in totals.items()}


def compute_group_metrics(
    results: SplitResults, entity: Entity, metric: str
) -> dict[str, tuple[float, int]]:
    """Return `metric` and the number of its values in each non-empty group, over all splits."""
    entity_totals = (result.group_totals.get(entity, {}) for result in results)
    split_totals = [totals[metric] for totals in entity_totals if metric in totals]
    sums, counts = (
        np.sum(split_totals, axis=0) if split_totals else np.zeros((2, len(GROUP_LABELS)))
    )
    return {
        label: (float(finalize_metric(metric, total / count)), int(count))
        for label, total, count in zip(GROUP_LABELS, sums, counts, strict=True)
        if count
    }
