"""`ModelContract` collects the right tests, and fails for a faulty head."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import reflectrec as rr
from reflectrec.plugin import FitResult, Model, Ranker, declare_array
from reflectrec.testing import ModelContract


@dataclass(frozen=True)
class DefectiveRanker(Ranker, kind="test.faulty"):
    defect: str
    scores: np.ndarray = declare_array("user")  # noqa: RUF009

    def score_items(self, queries):
        scores = self.scores[queries.user_indices]
        match self.defect:
            case "dtype":
                return scores.astype(np.float64)
            case "shape":
                return scores[:, 1:]
            case "view":
                return self.scores[: len(queries)]
            case "batch":
                return scores - scores.mean(axis=0)
            case "empty history":
                scores[queries.matrix.row_lengths == 0] = np.nan
        return scores

    def score_candidates(self, queries, item_indices):
        padding = 0 if self.defect == "candidates" else -1
        return super().score_candidates(queries, np.maximum(item_indices, padding))

    def get_embeddings(self, queries):
        item_vectors = np.eye(queries.n_items, dtype=np.float32)
        return (self.score_items(queries), -item_vectors) if self.defect == "embeddings" else None

    def apply_update(self, training_data):
        if self.defect == "update":
            self.scores[:] += 1
        padding = (0, training_data.events.n_users - len(self.scores)), (0, 0)
        return replace(self, scores=np.pad(self.scores, padding))


class Defective(Model):
    name = "faulty"
    heads = ("ranking",)

    defect: str

    def fit_ranking(self, training_data, context):
        shape = training_data.events.n_users, training_data.events.n_items
        ranker = DefectiveRanker(self.defect, context.create_rng().random(shape, dtype=np.float32))
        return FitResult(ranker, ranker)


def create_contract(model, base=ModelContract, **attributes):
    return type("Contract", (base,), {"model": model} | attributes)()


@pytest.mark.parametrize(
    ("defect", "test_name"),
    [
        ("dtype", "test_ranker_returns_new_finite_float32_array"),
        ("shape", "test_ranker_returns_new_finite_float32_array"),
        ("view", "test_ranker_returns_new_finite_float32_array"),
        ("batch", "test_ranker_scores_do_not_depend_on_batch"),
        ("empty history", "test_ranker_scores_anonymous_and_empty_histories"),
        ("candidates", "test_ranker_candidate_scores_match_item_scores"),
        ("embeddings", "test_ranker_embeddings_match_item_scores"),
        ("update", "get_updated_recommender"),
    ],
)
def test_contract_detects_defect(defect, test_name):
    getattr(create_contract(Defective(defect="none")), test_name)()
    with pytest.raises(AssertionError):
        getattr(create_contract(Defective(defect=defect)), test_name)()


def test_contract_detects_model_that_does_not_beat_baseline():
    with pytest.raises(AssertionError):
        create_contract(rr.Popular()).test_ranker_beats_popular()


def test_contract_omits_tests_of_missing_heads_and_disabled_flags():
    contract = create_contract(rr.Popular(), beats_baseline=False)
    assert contract.test_ranker_scores_do_not_depend_on_batch is not None
    assert contract.test_predictor_scores_do_not_depend_on_batch is None
    assert contract.test_ranker_beats_popular is None

    derived = create_contract(rr.Bias(), base=type(contract))
    assert derived.test_predictor_scores_do_not_depend_on_batch is not None
    assert derived.test_ranker_scores_do_not_depend_on_batch is None


def test_contract_rejects_model_class():
    with pytest.raises(TypeError, match="expected a Model instance"):
        create_contract(rr.Popular)
