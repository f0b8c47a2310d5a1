"""The ranking metrics against trec_eval and scikit-learn."""

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from reflectrec.data.interactions import Interactions
from reflectrec.metrics.catalog import compute_coverage, compute_popularity_bias
from reflectrec.metrics.ranking import RANKING_METRICS, compute_ndcg, find_hits
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.top_k import select_top_k

TREC_NAMES = {
    "ndcg": "ndcg_cut.{k}",
    "recall": "recall.{k}",
    "precision": "P.{k}",
    "map": "map_cut.{k}",
    "hit_rate": "success.{k}",
    "mrr": "recip_rank",
}


def convert_to_csr(mask):
    users, items = np.nonzero(mask)
    return Interactions(users, items, np.ones(len(users)), None, *mask.shape).by_user


def format_document_id(item):
    """trec_eval breaks ties by descending ID, and `select_top_k` by ascending item index."""
    return f"{999 - item:03d}"


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    n_items=st.integers(1, 25),
    k=st.integers(1, 40),
    distinct_score_count=st.sampled_from([1, 3, 10_000]),
)
def test_every_metric_matches_trec_eval(seed, n_items, k, distinct_score_count):
    rng = np.random.default_rng(seed)
    shape = 12, n_items
    scores = rng.integers(distinct_score_count, size=shape).astype(np.float32)
    is_seen = rng.random(shape) < 0.2
    is_relevant = (rng.random(shape) < rng.random((12, 1))) & ~is_seen
    is_relevant[0] = False
    relevant = convert_to_csr(is_relevant)
    top_items, _ = select_top_k(lambda rows: scores[rows], k, convert_to_csr(is_seen))
    hits = find_hits(top_items, relevant)

    qrels = {
        str(user): {
            format_document_id(item): int(is_relevant[user, item]) for item in range(n_items)
        }
        for user in range(12)
    }
    trec_run = {
        str(user): {
            format_document_id(item): float(scores[user, item]) for item in np.flatnonzero(~row)
        }
        for user, row in enumerate(is_seen)
        if not row.all()
    }
    for name, compute_metric in RANKING_METRICS.items():
        evaluator = pytrec_eval.RelevanceEvaluator(qrels, {TREC_NAMES[name].format(k=k)})
        expected = np.zeros(12)
        for user, values in evaluator.evaluate(trec_run).items():
            (expected[int(user)],) = values.values()
        if name == "mrr":
            expected[expected < 1 / k - 1e-9] = 0  # trec_eval's recip_rank has no cutoff
        actual = compute_metric(hits, relevant.row_lengths, k)
        np.testing.assert_allclose(actual, expected, err_msg=name)


@pytest.mark.parametrize("k", [1, 5, 30, 100])
def test_ndcg_matches_scikit_learn(k):
    rng = np.random.default_rng(k)
    scores = rng.random((50, 30), dtype=np.float32)
    is_relevant = rng.random((50, 30)) < 0.05
    relevant = convert_to_csr(is_relevant)
    top_items, _ = select_top_k(lambda rows: scores[rows], k, CSRMatrix.zeros(50, 30))
    assert not relevant.row_lengths.all()
    actual = compute_ndcg(find_hits(top_items, relevant), relevant.row_lengths, k)
    assert actual.mean() == pytest.approx(ndcg_score(is_relevant, scores, k=k))


def test_coverage_counts_each_recommended_item_once():
    assert compute_coverage(np.array([[0, 3], [3, -1]]), n_items=8) == 2 / 8


def test_recommending_histories_has_no_popularity_bias():
    histories = np.array([[0, 1, 2], [0, 1, -1], [0, -1, -1]])
    counts = np.array([3, 2, 1])
    assert compute_popularity_bias(histories, counts) == pytest.approx(1)
    assert compute_popularity_bias(histories[:, :1], counts) == pytest.approx(3 / (14 / 6))
