import polars as pl
import pytest

import reflectrec as rr


@pytest.mark.parametrize("name", ["auto", "dccr"])
@pytest.mark.parametrize(("entity", "query_id"), [("item", "i3"), ("user", "u4")])
def test_similar_returns_same_cluster(get_trained_model, name, entity, query_id):
    table = get_trained_model(name).similar(k=10, **{entity: query_id})
    assert table.columns[:4] == ["rank", entity, "score", "source"]
    assert {int(result_id[1:]) % 2 for result_id in table[entity]} == {int(query_id[1:]) % 2}
    assert query_id not in table[entity] and set(table["source"]) == {"model"}


def test_similar_uses_ranking_head_without_rating_head(get_trained_model):
    table = get_trained_model("ease").similar("i3")
    assert {int(result_id[1:]) % 2 for result_id in table["item"]} == {1}
    assert set(table["source"]) == {"model"}


@pytest.mark.parametrize("name", ["bias", "popular"])
def test_similar_falls_back_to_histories_for_baselines(name):
    rows = pl.DataFrame({"user": list("aabbbc"), "item": list("xyxyzz"), "rating": [5, 4, 1] * 2})
    model = rr.train(rows, name)
    assert model.similar("x").rows() == [(1, "y", 1, "history"), (2, "z", 0.5, "history")]
    assert model.similar(user="c")["score"].to_list() == pytest.approx([3**-0.5, 0])


def test_similar_applies_filters_and_rejects_invalid_queries(get_trained_model):
    model = get_trained_model("cranet")
    table = model.similar("i0", allow=["i1", "i2", "i4"], exclude=["i4"])
    assert table["item"].to_list() == ["i2", "i1"]
    with pytest.raises(rr.DataError, match="no item 'none'"):
        model.similar("none")
    with pytest.raises(rr.SettingsError, match="exactly one"):
        model.similar("i0", user="u0")


def test_search_ignores_case_accents_and_word_order(get_trained_model):
    model = get_trained_model("bias")
    assert model.search("les MISERABLES").rows() == [("i0", "Misérables, Les")]
    assert model.search("[red]")["item"].to_list() == ["i1"]
    assert model.search("", k=3)["item"].equals(model.recommend("nobody", k=3)["item"])
