"""Event logs that are read for a model: updates, test rows, histories and pairs."""

import numpy as np
import pytest
from scipy import sparse

from reflectrec.data.vocabulary import SESSION_PREFIX
from reflectrec.io.read import read_dataset, read_history, read_item_filter, read_pairs
from reflectrec.recommender.inputs import create_read_context, parse_read_options

LOG = "user,item,Art,Stück,Beleg\nu,a,zap,2,b1\nv,b,view,1,b2\n"
OPTIONS = {
    "event_col": "Art",
    "weight_col": "Stück",
    "basket_col": "Beleg",
    "event_weight": "zap=2",
}


@pytest.fixture
def read_later(write_file):
    """A function that reads `source` as a model of the dataset `training` would."""

    def read_source(training, source, reader=read_dataset, **keywords):
        options = parse_read_options(keywords | {"implicit": not training.scale}, training.schema)
        source = write_file(source) if isinstance(source, str) else source
        return reader(source, options, create_read_context(training))

    return read_source


@pytest.mark.parametrize("text", ["Beleg,Stück,Art,item,user\nb3,5,zap,a,u\n", "u,a,zap,5,b3\n"])
def test_roles_and_event_weight_are_stored(read_from_content, read_later, text):
    dataset = read_later(read_from_content(LOG, **OPTIONS), text)
    assert (dataset.events.type_table.weights, dataset.events.weights.tolist()) == ((2,), [5])
    assert dataset.baskets.ids.to_list() == ["b3"]


def test_requested_event_weight_merges_with_stored(read_from_content, read_later):
    training, text = read_from_content(LOG, **OPTIONS), LOG + "u,b,poke,1,b1\n"
    dataset = read_later(training, text, event_weight=["poke=0.1"])
    assert dataset.events.type_table.weights == (0.1, 0.2, 2)
    assert read_later(training, LOG, event_weight="zaps=3").events.type_table.weights == (0.2, 3)
    assert not read_later(training, "user,item\nu,a\n").reading["notes"]


def test_later_table_may_have_or_lack_columns(read_from_content, read_later):
    training = read_from_content(LOG, **OPTIONS)
    assert read_later(training, "user,item\nu,a\n").events.event_types is None
    assert read_later(training, "Beleg,item\nb9,a\n").users.ids[0] == SESSION_PREFIX + "b9"
    events = read_later(read_from_content("u,a\nv,b\n"), "user,item,event,qty\nu,a,buy,3\n").events
    assert (events.type_table.names, events.weights.tolist()) == (("buy",), [3])


def test_disabled_columns_stay_disabled(read_from_content, read_later):
    training = read_from_content("user,item\nu,a\n", event_col="none", weight_col="none")
    events = read_later(training, "user,item,event,qty\nu,a,zap,3\n").events
    assert events.event_types is events.weights is None


def test_values_of_other_events_are_not_ratings(read_from_content, read_later):
    header = "user,item,event,event_value\n"
    training = read_from_content(header + "u,a,rating,1\nu,b,rating,5\n")
    assert np.isnan(read_later(training, header + "u,c,click,1\n").events.ratings).all()


def test_matrix_is_read_as_in_training(read_later):
    training = read_dataset(sparse.csr_array([[1, 1], [1, 2]]))
    assert read_later(training, sparse.csr_array([[4, 5]])).events.weights.tolist() == [4, 5]


@pytest.mark.parametrize(
    "history", [[{"item": "a", "event": "zap"}], [("a", "zap")], {"a": "zap"}, "a,zap\n"]
)
def test_history_has_event_types(read_from_content, read_later, history):
    dataset = read_later(read_from_content(LOG, **OPTIONS), history, read_history)
    assert (dataset.items.ids.to_list(), dataset.events.type_table.names) == (["a"], ("zap",))


def test_history_values_are_weights_if_training_had_them(read_from_content, read_later):
    dataset = read_later(read_from_content(LOG, **OPTIONS), {"a": 120}, read_history)
    assert dataset.events.weights.tolist() == [120]


def test_pairs_and_filters_ignore_event_columns(read_from_content, read_later, write_file):
    training, text = read_from_content(LOG, **OPTIONS), LOG + "u,b,poke,many,\n"
    assert len(read_later(training, text, read_pairs)) == 3
    assert len(read_item_filter(write_file(text), create_read_context(training))) == 3


@pytest.mark.parametrize("last_title", ["Made Up 2", "Made Up 0"])
def test_item_is_column_with_known_values(read_from_content, read_later, write_file, last_title):
    training = read_from_content("user,item,rating\nu,tt0,1\nu,tt1,10\nv,tt2,5\nv,2000,5\n")
    text = (
        "Const,Your Rating,Date Rated,Title,Title Type,IMDb Rating,Year\n"
        "tt0,9,2024-01-10,Made Up 0,movie,6.0,2000\ntt1,8,2024-01-11,Made Up 1,movie,6.1,2000\n"
        f"tt2,7,2024-01-12,{last_title},movie,6.2,2000\n"
    )
    actual = read_later(training, text, read_history).to_frame().select("item", "rating").rows()
    assert actual == [("tt0", 9), ("tt1", 8), ("tt2", 7)]
    items = read_item_filter(write_file(text), create_read_context(training))["item"]
    assert items.to_list() == ["tt0", "tt1", "tt2"]
