import pytest

import reflectrec as rr
from reflectrec.recommender import explaining

HISTORY = {"i0": 5, "i2": 4, "i1": 1, "i3": 5, "i4": 2}


def get_score(model, history, item):
    return model.recommend(history=history, allow=[item], include_seen=True)["score"].item()


@pytest.mark.parametrize("name", ["cranet", "bayes-mf", "bias"])
def test_effect_equals_score_drop_without_item(get_trained_model, name):
    model = get_trained_model(name)
    table = model.explain(item="i10", history=HISTORY)
    full_score = get_score(model, HISTORY, "i10")
    assert dict(table.select("item", "rating").rows()) == HISTORY
    assert table["effect"].is_sorted(descending=True)
    assert table["score"][0] == pytest.approx(full_score, abs=1e-4)
    for item, effect in table.select("item", "effect").rows():
        subset = {other: rating for other, rating in HISTORY.items() if other != item}
        assert effect == pytest.approx(full_score - get_score(model, subset, "i10"), abs=1e-4)


def test_small_k_keeps_largest_positive_and_largest_absolute_effect(get_trained_model):
    model = get_trained_model("bayes-mf")
    effects = model.explain(item="i10", history=HISTORY)["effect"].to_list()
    expected = [effects[0], sorted(effects[1:], key=abs)[-1]]
    assert model.explain(item="i10", k=2, history=HISTORY)["effect"].to_list() == expected


def test_rating_head_explains_folded_in_score(get_trained_model, two_cluster_ratings):
    model = get_trained_model("cranet")
    ranking_table, rating_table = (
        model.explain("u0", "i10", head=head) for head in (None, "rating")
    )
    assert set(ranking_table["source"]) == {"model"} and set(rating_table["source"]) == {"history"}
    expected = model.predict([("u0", "i10")], history=two_cluster_ratings.filter(user="u0"))
    assert rating_table["score"][0] == pytest.approx(expected["prediction"].item(), abs=1e-4)


def test_candidate_selection_keeps_effects_exact(get_trained_model, monkeypatch):
    model = get_trained_model("bias")
    expected = model.explain("u0", "i10", k=2)
    monkeypatch.setattr(explaining, "_MAX_SCORED_ENTRIES", 0)
    monkeypatch.setattr(explaining, "_MIN_CANDIDATE_COUNT", 8)
    monkeypatch.setattr(explaining, "_HISTORY_BLOCK_SIZE", 3)
    assert model.explain("u0", "i10", k=2).equals(expected)


def test_explanation_is_empty_without_effects(get_trained_model):
    assert get_trained_model("popular").explain("u0", "i10").is_empty()
    assert get_trained_model("cranet").explain(item="i10", history=[]).is_empty()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"user": "nobody", "item": "i0"}, "no user 'nobody'"),
        ({"user": "u0", "item": "none"}, "no item 'none'"),
        ({"item": "i0"}, "requires `user`"),
        ({"user": "u0", "item": "i0", "head": "ranking"}, "no ranking head"),
    ],
)
def test_invalid_explain_query_is_rejected(get_trained_model, query, message):
    with pytest.raises(rr.ReflectrecError, match=message):
        get_trained_model("bias").explain(**query)
