"""Evaluates several models and the baselines on the same splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reflectrec.data.dataset import Dataset
from reflectrec.errors import SettingsError
from reflectrec.evaluation.evaluator import Evaluator, create_split_context, run_tasks
from reflectrec.evaluation.fitted import make_unique_label, select_reference
from reflectrec.evaluation.split_result import SplitResult
from reflectrec.execution.context import RunContext
from reflectrec.models.base import Model
from reflectrec.models.baselines.bias import Bias
from reflectrec.models.baselines.popular import Popular
from reflectrec.models.baselines.scorer import PopularityRanker
from reflectrec.recommender.config_file import resolve_model
from reflectrec.recommender.fitting import choose_heads, choose_liked_from
from reflectrec.recommender.state import ModelState, RankingHead, scale_liked_from


@dataclass(frozen=True)
class ModelEntry:
    model: Model | ModelState
    is_baseline: bool = False


@dataclass(frozen=True)
class _EvaluationTask:
    label: str
    split_index: int

    def __str__(self) -> str:
        return f"{self.label}, split {self.split_index + 1}"


def label_models(models: Any) -> dict[str, Model]:
    """Return one model, a sequence or a mapping by label. A repeated name becomes `cranet-2`."""
    if isinstance(models, Mapping):
        return {str(label): resolve_model(model) for label, model in models.items()}
    is_sequence = isinstance(models, Sequence) and not isinstance(models, str)
    models_by_label: dict[str, Model] = {}
    for model in map(resolve_model, models if is_sequence else [models]):
        models_by_label[make_unique_label(model.name, models_by_label)] = model
    return models_by_label


def build_model_entries(
    models: dict[str, Model], fitted_states: dict[str, ModelState], evaluator: Evaluator
) -> dict[str, ModelEntry]:
    """Return `fitted_states`, `models` and the baselines. An invalid head fails before any fit."""
    train = evaluator.plan.train or evaluator.plan.dataset
    for model in models.values():
        choose_heads(train, model, evaluator.head)
    entries = {label: ModelEntry(model) for label, model in models.items()}
    baselines: dict[str, Model | ModelState] = {}
    needs_bias = models or not fitted_states or any(s.rating for s in fitted_states.values())
    if evaluator.head != "ranking" and train.scale and needs_bias:
        baselines[Bias.name] = Bias()
    if evaluator.head != "rating":
        baselines[Popular.name] = Popular()
    fitted_entries: dict[str, ModelEntry] = {}
    for label, state in fitted_states.items():
        if evaluator.head == "rating":
            _require_rating_head(label, state)
        state = _apply_evaluator_options(state, evaluator, train)
        if label == select_reference(fitted_states):
            extracted = _extract_baselines(state)
            baselines |= {name: extracted[name] for name in baselines if name in extracted}
        if label in entries or label in baselines:
            label = make_unique_label(f"{label} (fitted)", {*entries, *fitted_states})
        fitted_entries[label] = ModelEntry(state)
    entries = fitted_entries | entries
    for name, baseline in baselines.items():
        entries.setdefault(name, ModelEntry(baseline, is_baseline=True))
    return entries


def compare_models(
    entries: dict[str, ModelEntry], evaluator: Evaluator, context: RunContext
) -> dict[str, list[SplitResult]]:
    """Return each entry's result on each split."""
    indices = range(len(evaluator.plan))
    tasks = [_EvaluationTask(label, index) for index in indices for label in entries]
    results = dict(run_tasks(_run_task, (evaluator, entries), tasks, context))
    return {
        label: [results[_EvaluationTask(label, index)] for index in indices] for label in entries
    }


def _run_task(
    shared: tuple[Evaluator, dict[str, ModelEntry]], task: _EvaluationTask, context: RunContext
) -> SplitResult:
    evaluator, entries = shared
    entry, split = entries[task.label], evaluator.plan.build_split(task.split_index)
    context = create_split_context(context, task.split_index)
    return evaluator.fit_and_score(entry.model, split, context, not entry.is_baseline)[0]


def _require_rating_head(label: str, state: ModelState) -> None:
    try:
        state.require_rating_head()
    except SettingsError as error:
        raise SettingsError(f"`task='rating'` cannot score {label}. {error}") from None


def _apply_evaluator_options(state: ModelState, evaluator: Evaluator, train: Dataset) -> ModelState:
    """Return `state` with the `titles` and `liked_from` of `evaluator`, and unchanged heads."""
    state = state.with_titles(evaluator.titles)
    if evaluator.liked_from == (state.liked_from if state.liked_from is not None else "any"):
        return state
    return replace(state, liked_from=choose_liked_from(train, evaluator.liked_from))


def _extract_baselines(state: ModelState) -> dict[str, ModelState]:
    """Return the baselines of the training rows of `state`, without fitting them."""
    threshold = scale_liked_from(state.liked_from, state.scale)
    ranker = PopularityRanker.from_interactions(state.get_active_interactions(), threshold)
    state = replace(state, popular=ranker)
    popular = replace(
        state, rating=None, ranking=RankingHead(ranker), report=_build_report(Popular)
    )
    baselines = {Popular.name: popular}
    if head := state.rating:
        head = replace(head, predictor=head.fallback)
        baselines[Bias.name] = replace(state, rating=head, ranking=None, report=_build_report(Bias))
    return baselines


def _build_report(model: type[Model]) -> dict[str, Any]:
    return {"model": model.name, "settings": {}, "heads": {head: {} for head in model.heads}}
