"""Baskets, and rows without a user."""

import numpy as np
import pandas as pd
import pytest

from reflectrec.data.vocabulary import SESSION_PREFIX
from reflectrec.errors import DataError
from reflectrec.io.read import read_dataset


def list_users(dataset):
    return dataset.users.ids.gather(dataset.events.users).to_list()


@pytest.mark.parametrize("name", ["basket", "order_id", "InvoiceNo", "session_id", "user_session"])
def test_detects_basket_column(read_from_content, name):
    dataset = read_from_content(f"user,item,{name}\nu,a,10\nu,b,\nv,a,9\n")
    assert dataset.baskets.ids.to_list() == ["9", "10"]
    assert (dataset.events.baskets.tolist(), dataset.events.baskets.dtype) == ([1, -1, 0], np.int32)


@pytest.mark.parametrize("missing", ["", "NULL", "NaN", "\\N", "NA", "(not set)"])
def test_row_without_user_is_session_or_dropped(read_from_content, missing):
    text = f"user,item,basket\n17.0,a,1\n{missing},b,2\n{missing},c,{missing}\n5.0,a,3\n"
    dataset = read_from_content(text)
    assert list_users(dataset) == ["17", SESSION_PREFIX + "2", "5"]
    assert dataset.users.ids.to_list() == ["5", "17", SESSION_PREFIX + "2"]
    assert dataset.items.ids.to_list() == ["a", "b"]
    assert dataset.reading["dropped"] == {"rows without a user": 1}


def test_frame_with_missing_users():
    frame = pd.DataFrame({"user": [1, None], "item": [1, 2], "order_id": [7, 8]})
    assert list_users(read_dataset(frame)) == ["1", SESSION_PREFIX + "8"]


def test_placeholders_that_may_be_ids(read_from_content):
    assert list_users(read_from_content("user,item,qty\nNA,a,1\nJB,a,1\n")) == ["NA", "JB"]
    assert list_users(read_from_content("user,item,rating\nNULL,a,1\n")) == ["NULL"]


def test_row_without_user_is_dropped_only_in_event_log(read_from_content):
    dataset = read_from_content("user,item,event\nu,a,view\n,b,view\n\nTotal,,\n")
    assert dataset.reading["dropped"] == {"rows without a user": 1, "blank rows": 1, "totals": 1}
    with pytest.raises(DataError, match="line 3: ',b,4' has no user"):
        read_from_content("user,item,rating\nu,a,4\n,b,4\n")


@pytest.mark.parametrize("name", ["session_id", "user_session", "order_id"])
def test_basket_is_user_if_there_is_no_other(read_from_content, name):
    dataset = read_from_content(f"{name},item,price\ns,a,2.50\n")
    assert (list_users(dataset), dataset.events.baskets) == (["s"], None)


def test_table_without_user_column(read_from_content):
    text = "order_id,item,who\n1,a,ann\n"
    with pytest.raises(DataError, match=r"no user column.*`user_col`"):
        read_from_content(text)
    assert list_users(read_from_content(text, basket_col="order_id")) == [SESSION_PREFIX + "1"]
