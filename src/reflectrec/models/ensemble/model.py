"""The model `auto`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from pydantic import ValidationInfo, field_validator

from reflectrec.data.statistics import DatasetStatistics
from reflectrec.execution.context import RunContext
from reflectrec.models.base import Model
from reflectrec.models.baselines.bias import Bias
from reflectrec.models.ensemble.config import AutoConfig
from reflectrec.models.ensemble.defaults import choose_ranking_members
from reflectrec.models.ensemble.members import fit_members
from reflectrec.models.ensemble.ranking import fit_ranking_ensemble
from reflectrec.models.ensemble.rating import fit_ensemble_weights
from reflectrec.models.ensemble.scorer import RatingEnsemble
from reflectrec.models.fit_result import FitResult, MemberReport
from reflectrec.models.registry import get_model_class
from reflectrec.models.removal import Removal
from reflectrec.models.scorer import Predictor, Ranker
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import compute_validation_rmse
from reflectrec.models.wrappers.temporal_bias import fit_temporal_bias


class Auto(AutoConfig, Model):
    """An ensemble of other models, each with its defaults."""

    name = "auto"
    heads = ("rating", "ranking")

    @field_validator("rating_members", "ranking_members")
    @classmethod
    def _check_members(
        cls, names: tuple[str, ...] | None, info: ValidationInfo
    ) -> tuple[str, ...] | None:
        head = str(info.field_name).removesuffix("_members")
        for name in names or ():
            if head not in get_model_class(name).heads:
                raise ValueError(f"{name} has no {head} head")
            if name == cls.name:
                raise ValueError(f"{name} cannot be a member of itself")
            if name == Bias.name:
                raise ValueError(f"{name} cannot be listed: auto always includes it")
        return names

    def fit_rating(self, training_data: TrainingData, context: RunContext) -> FitResult[Predictor]:
        models = _create_members(self.rating_members, training_data.train.statistics)
        results, reports = fit_members(models, "rating", training_data, context)
        results[Bias.name] = Bias().fit_rating(training_data, context)
        *members, baseline = scorers = [each.validation_scorer for each in results.values()]
        reports.append(MemberReport(Bias.name, compute_validation_rmse(baseline, training_data), 0))
        weights = fit_ensemble_weights(members, baseline, training_data)
        result: FitResult[Predictor] = FitResult(
            RatingEnsemble.from_weights(scorers, weights),
            RatingEnsemble.from_weights([each.final_scorer for each in results.values()], weights),
            members=_assign_weights(reports, dict(zip(results, weights.tolist(), strict=True))),
        )
        return fit_temporal_bias(result, training_data) if self.use_time else result

    def fit_ranking(self, training_data: TrainingData, context: RunContext) -> FitResult[Ranker]:
        statistics = training_data.full.statistics
        models = _create_members(
            self.ranking_members or choose_ranking_members(statistics), statistics
        )
        results, reports = fit_members(models, "ranking", training_data, context)
        members = [each.validation_scorer for each in results.values()]
        if (fitted := fit_ranking_ensemble(members, training_data, context.create_rng(1))) is None:
            best = max(
                (r for r in reports if r.name in results), key=lambda r: np.nan_to_num(r.score)
            )
            return replace(
                results[best.name], settings={}, members=_assign_weights(reports, {best.name: 1.0})
            )
        ensemble, member_weights = fitted
        weights = dict(zip(results, member_weights.tolist(), strict=True))
        final_ensemble = replace(
            ensemble.with_item_counts(training_data.full.item_counts),
            members=tuple(results[name].final_scorer for name in results if weights[name]),
        )
        return FitResult(ensemble, final_ensemble, members=_assign_weights(reports, weights))

    def refit_rating(
        self, predictor: Predictor, removal: Removal, context: RunContext
    ) -> Predictor:
        """Refit each member, and keep the ensemble's weights."""
        members = _generate_members(removal, removal.training_data.train.statistics)

        def refit_member(member: Predictor) -> Predictor:
            model, member_removal = next(members)
            return model.refit_rating(member, member_removal, context.create_child(model.name))

        return predictor.refit_components(refit_member, removal.training_data)

    def refit_ranking(self, ranker: Ranker, removal: Removal, context: RunContext) -> Ranker:
        """Refit each member, and keep the ensemble's weights."""
        members = _generate_members(removal, removal.training_data.full.statistics)

        def refit_member(member: Ranker) -> Ranker:
            model, member_removal = next(members)
            return model.refit_ranking(member, member_removal, context.create_child(model.name))

        return ranker.refit_components(refit_member, removal.training_data)


def _create_members(names: Iterable[str], statistics: DatasetStatistics) -> list[Model]:
    return [get_model_class(name).create_member(statistics) for name in dict.fromkeys(names)]


def _generate_members(
    removal: Removal, statistics: DatasetStatistics
) -> Iterator[tuple[Model, Removal]]:
    """Yield the model of each member that the ensemble kept, and `removal` with its report."""
    for report in removal.report["members"]:
        if report["weight"]:
            yield (
                get_model_class(report["name"]).create_member(statistics),
                replace(removal, report=report),
            )


def _assign_weights(
    reports: list[MemberReport], weights: Mapping[str, float]
) -> tuple[MemberReport, ...]:
    return tuple(replace(report, weight=weights.get(report.name, 0.0)) for report in reports)
