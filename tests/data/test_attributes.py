from datetime import date

import numpy as np
import polars as pl
import pytest

import reflectrec as rr
from reflectrec.data.attributes import NO_ATTRIBUTES, AttributeTable
from reflectrec.serialization.codec import decode_description, decode_tree, encode_tree

TABLE = AttributeTable.from_frame(
    pl.DataFrame(
        {
            "brand": pl.Series(["A", "B", None, "C"], dtype=pl.Categorical),
            "genres": [["comedy", "drama"], ["drama"], [], None],
            "price": [2, 8, 14, float("nan")],
            "released": [date(2020, 1, 1), date(2022, 6, 1), None, date(2024, 1, 1)],
            "in_stock": [True, False, True, None],
            "title": ["Red red Shoe", "Blue shoe", None, "Hat"],
        },
        strict=False,
    )
)


def list_values(table):
    return {column.name: column.values.to_list() for column in table.columns}


def test_attribute_types_follow_the_dtypes():
    actual = [column.attribute_type for column in TABLE.columns]
    assert actual == ["category", "tags", "number", "date", "boolean", "text"]
    with pytest.raises(rr.DataError, match="'blob' has the type Binary"):
        AttributeTable.from_frame(pl.DataFrame({"blob": [b"x"]}))


@pytest.mark.parametrize(
    ("conditions", "expected_rows"),
    [
        ({"brand": "A"}, [0]),
        ({"brand": ["A", "B"], "price": {"gt": 2, "lte": 8}}, [1]),
        ({"brand": {"ne": "A"}}, [1, 3]),
        ({"brand": []}, []),
        ({"genres": "drama"}, [0, 1]),
        ({"genres": {"ne": ["comedy", "horror"]}}, [1, 2]),
        ({"price": {"gte": "8"}}, [1, 2]),
        ({"released": {"lt": "2023-01-01"}}, [0, 1]),
        ({"released": date(2024, 1, 1)}, [3]),
        ({"in_stock": True}, [0, 2]),
        ({"title": "Hat"}, [3]),
    ],
)
def test_mask_selects_rows_that_satisfy_all_conditions(conditions, expected_rows):
    assert np.flatnonzero(TABLE.build_mask(conditions)).tolist() == expected_rows


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"color": "red"}, "no attribute 'color'. The attributes are: brand, genres"),
        ({"brand": {"lt": "B"}}, "no operator 'lt'"),
        ({"price": "cheap"}, "cannot be compared with 'cheap'"),
        ({"price": None}, "cannot be compared with None"),
        ({"price": {"lt": [1, 2]}}, "cannot be compared"),
        ({"released": {"gt": "soon"}}, "cannot be compared with 'soon'"),
    ],
)
def test_invalid_condition_names_its_cause(conditions, message):
    with pytest.raises(rr.SettingsError, match=message):
        TABLE.build_mask(conditions)


def test_features_are_indicators_and_standardized_numbers():
    matrix, names = TABLE.encode_features()
    columns = dict(zip(names, matrix.to_scipy().toarray().T.tolist(), strict=True))
    assert columns["price"] == pytest.approx([-(1.5**0.5), 0, 1.5**0.5, 0])
    assert columns["brand=B"] == [0, 1, 0, 0]
    assert columns["genres=drama"] == columns["title=shoe"] == [1, 1, 0, 0]
    assert columns["title=red"] == [1, 0, 0, 0]
    assert columns["in_stock=false"] == [0, 1, 0, 0]
    assert columns["released"][0] < 0 < columns["released"][3]
    assert len(names) == 13


def test_update_overrides_only_non_null_values():
    changes = AttributeTable.from_frame(
        pl.DataFrame({"price": [1, None, 3, 4, 5], "color": ["red", None, None, "tan", None]})
    )
    actual = list_values(TABLE.update_rows(np.array([0, 1, 4, -1, 4]), changes, 5))
    assert actual["price"] == [1, 8, 14, None, 5]
    assert actual["color"] == ["red", None, None, None, None]
    assert actual["genres"] == [["comedy", "drama"], ["drama"], [], None, None]
    with pytest.raises(rr.DataError, match="'price' has the type text, expected number"):
        TABLE.update_rows(
            np.array([0]), AttributeTable.from_frame(pl.DataFrame({"price": ["low"]})), 4
        )


@pytest.mark.parametrize("repeat_count", [1, 300])
def test_row_index_minus_one_gives_nulls(repeat_count):
    actual = list_values(TABLE.select_rows(np.tile([1, -1], repeat_count)))
    assert actual == {
        name: [values[1], None] * repeat_count for name, values in list_values(TABLE).items()
    }


def test_every_attribute_type_survives_serialization():
    arrays = encode_tree(TABLE)
    actual = decode_tree(decode_description(arrays), arrays)
    assert list_values(actual) == list_values(TABLE)
    assert [c.values.dtype for c in actual.columns] == [c.values.dtype for c in TABLE.columns]


def test_empty_table_has_no_mask_and_no_features():
    assert NO_ATTRIBUTES.build_mask({}) is None
    assert NO_ATTRIBUTES.encode_features()[1] == []
