"""Updates, histories, pairs and filters are read as the model's training data was."""

import io
import json
import logging
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest

import reflectrec as rr

VERSION_IDS = ["1.0", "1.1", "2.0", "2.10", "101.100", "7", "1e+05", "beta"]


@pytest.fixture(autouse=True)
def write_file(tmp_path, monkeypatch):
    """Return a function that writes text to a new file in the working directory."""
    monkeypatch.chdir(tmp_path)

    def write_text_file(text, encoding="utf-8"):
        path = tmp_path / f"table-{len(list(tmp_path.iterdir()))}.csv"
        path.write_text(text, encoding=encoding)
        return path

    return write_text_file


def generate_table(item_ids, ratings=(1, 2, 3, 4, 5)):
    """User `u<n>` has rated all of `item_ids` but the nth."""
    pairs = [(f"u{n}", i) for n in range(20) for k, i in enumerate(item_ids) if k != n]
    table = pl.DataFrame(pairs, schema=["user", "item"], orient="row")
    return table.with_columns(rating=np.random.default_rng(0).choice(ratings, len(table)))


def get_history(model, user_id):
    """Return a user's stored ratings by item ID, in the data's units."""
    model_state = model.model_state
    user_indices = model_state.users.find(pl.Series([user_id]))
    history = model_state.histories.select_rows(user_indices).matrix
    scale = model_state.scale
    ratings = scale.from_model(history.values).round(3) if scale else history.values
    values = [None if np.isnan(rating) else rating for rating in ratings.tolist()]
    return dict(zip(model_state.items.ids[history.indices], values, strict=True))


def save_and_load(model):
    model.save("model.rrec")
    return rr.load("model.rrec")


@pytest.fixture
def two_rating_columns():
    return generate_table(list("abcdef")).with_columns(food=6 - pl.col("rating"))


@pytest.fixture
def food_model(two_rating_columns, write_file):
    return save_and_load(
        rr.train(write_file(two_rating_columns.write_csv()), "bias", rating_col="food")
    )


def test_update_uses_training_rating_column(food_model, two_rating_columns, write_file):
    reordered = two_rating_columns.select("food", "item", "rating", "user")
    for rows in (
        two_rating_columns,
        write_file(reordered.write_csv()),
        write_file(two_rating_columns.write_csv(include_header=False)),
    ):
        changes = food_model.update(rows).info()["changes"]
        assert (changes["corrected_rows"], changes["ignored_rows"]) == (0, len(two_rating_columns))


def test_history_and_test_file_use_training_rating_column(food_model, write_file):
    pairs = [("new", "b")]
    actual = food_model.predict(pairs, history=write_file("item,rating,food\na,1,5\n"))
    assert actual.equals(food_model.predict(pairs, history={"a": 5}))
    test_path = write_file("user,item,rating,food\nu0,a,1,5\nu1,b,1,5\n")
    assert rr.evaluate(test_path, fitted=food_model)["data"]["rating_mean"] == 5


def test_column_unused_in_training_requires_rating_col(food_model, write_file):
    rows = write_file("user,item,rating\nann,a,2\n")
    with pytest.raises(rr.DataError, match=r"no column 'food'.*`rating_col='rating'`"):
        food_model.update(rows)
    assert get_history(food_model.update(rows, rating_col="rating"), "ann") == {"a": 2}


def test_stored_and_default_column_names_are_accepted(write_file):
    table = generate_table(list("abcdef")).select(note="rating", what="item", who="user")
    columns = {"user_col": "who", "item_col": "what", "rating_col": "note"}
    model = save_and_load(rr.train(write_file(table.write_csv()), "bias", **columns))
    for text in "What,Who,Note\na,ann,2\n", "user,item,rating\nann,a,2\n", "2,a,ann\n", "ann,a,2\n":
        assert get_history(model.update(write_file(text)), "ann") == {"a": 2}, text
    assert get_history(model.update([("ann", "a", 2)]), "ann") == {"a": 2}
    for pairs in write_file("what,who\na,u1\n"), pd.DataFrame({"what": ["a"], "who": ["u1"]}):
        assert list(model.predict(pairs)["source"]) == ["model"]


def test_column_indices_are_stored(write_file):
    table = generate_table(list("abcdef")).select("item", "user", "rating")
    model = rr.train(
        write_file(table.write_csv(include_header=False)), "bias", user_col=2, item_col=1
    )
    assert get_history(save_and_load(model).update(write_file("new,ann,2\n")), "ann") == {"new": 2}
    for text in "a,u1\n", "u1,a\n":
        assert model.predict(write_file(text)).select("user", "item").row(0) == ("u1", "a")
    with pytest.raises(rr.DataError, match="`user_col` and `item_col`"):
        model.predict(write_file("x1,y1\n"))


def test_missing_rating_ignore_user_and_skip_bad_rows_are_stored(write_file):
    table = generate_table(list("abcdef"))
    options = {"missing_rating": 99, "ignore_user": "guest", "skip_bad_rows": True}
    model = save_and_load(rr.train(table, "bias", **options))
    rows = write_file("user,item,rating\nann,a,99\nann,b,4\nann,c,oops\nguest,a,5\nbot,a,5\n")
    updated = model.update(rows, ignore_user="bot")
    assert get_history(updated, "ann") == {"a": None, "b": 4}
    assert updated.info()["changes"]["new_users"] == 1
    with pytest.raises(rr.DataError, match="oops"):
        model.update(rows, skip_bad_rows=False)
    pairs = [("new", "c")]
    expected = model.predict(pairs, history={"b": 4})
    assert model.predict(pairs, history={"a": 99, "b": 4}).equals(expected)


def test_date_order_and_encoding_are_stored(write_file):
    rows = "user,item,rating,date\nИван,чай,5,31/01/2024\nПётр,кофе,1,02/01/2024\n"
    model = save_and_load(rr.train(write_file(rows, "koi8-r"), "bias", encoding="koi8-r"))
    for encoding in "koi8-r", "utf-8":
        updated = model.update(
            write_file("user,item,rating,date\nИван,чай,2,01/02/2024\n", encoding)
        )
        assert get_history(updated, "Иван") == {"чай": 2}  # 1 February follows 31 January
        assert model.recommend("Пётр", exclude=write_file("чай\n", encoding)).is_empty()


def test_model_of_wide_table_accepts_wide_and_long_rows(write_file):
    path = write_file("name,tea,wine,beer\nann,5,1,\nbob,,2,4\n")
    model = save_and_load(rr.train(path, "bias", wide=True))
    wide, long = "name,wine,beer\ncy,3,4\n", "name,item,rating\ncy,wine,3\ncy,beer,4\n"
    sources = write_file(wide), io.BytesIO(wide.encode()), write_file("cy,wine,3\ncy,beer,4\n")
    for rows in *sources, io.StringIO(long.replace("name", "user")):
        assert get_history(model.update(rows), "cy") == {"wine": 3, "beer": 4}


@pytest.fixture
def version_model(write_file):
    return rr.train(write_file(generate_table(VERSION_IDS).write_csv()), "bias")


@pytest.mark.parametrize("item_id", VERSION_IDS)
@pytest.mark.parametrize("other_id", [None, "7", "2.0", "beta"])
def test_id_parsing_is_independent_of_other_ids(version_model, write_file, item_id, other_id):
    ids = list(dict.fromkeys(filter(None, [item_id, other_id])))
    rows = write_file("user,item,rating\n" + "".join(f"ann,{row_id},5\n" for row_id in ids))
    assert set(get_history(version_model.update(rows), "ann")) == set(ids)
    assert version_model.predict(rows)["item"].to_list() == ids
    remaining = version_model.recommend("new", k=99, exclude=write_file("\n".join(ids)))["item"]
    assert set(remaining) == set(VERSION_IDS) - set(ids)
    titled_model = version_model.with_titles(
        write_file("item,title\n" + "".join(f"{i},T {i}\n" for i in ids))
    )
    assert set(titled_model.search("T ", 99).drop_nulls()["item"]) == set(ids)


def test_formatted_number_resolves_to_known_id(write_file):
    model = rr.train(generate_table(["42", "1050", "100000", "7"]), "bias")
    rows = write_file(
        'user,item,rating\nann,42.0,1\nann,"1,050",2\nann,1e+05,3\nann,8.0,4\nann,x,5\n'
    )
    expected = {"42": 1, "1050": 2, "100000": 3, "8": 4, "x": 5}
    assert get_history(model.update(rows), "ann") == expected
    assert model.similar("42.0").equals(model.similar(42))


@pytest.mark.parametrize(
    "item_id", ["book", "Total", "1,050", "Apollo 13", "Up, Down", "# 1", "9.78032E+12", "'=x"]
)
def test_known_id_is_not_parsed_as_header_or_split(write_file, item_id):
    model = rr.train(generate_table([item_id, "a1", "b2", "c3"]), "ease")
    for ids in [item_id], [item_id, "a1"], ["a1", item_id]:
        path, expected = write_file("\n".join(ids) + "\n"), {item_id, "a1", "b2", "c3"} - set(ids)
        assert set(model.recommend("new", exclude=path)["item"]) == expected
        assert set(model.recommend(history=path)["item"]) == expected


def test_known_id_is_not_parsed_as_total_row(write_file):
    model = rr.train(generate_table(["Total", "a1", "b2", "c3"]), "bias")
    table = model.recommend(history=write_file("a1,5\nTotal,4\n"))
    assert table["item"].sort().to_list() == ["b2", "c3"]


def test_uuid_matches_with_or_without_hyphens():
    first, second = uuid.UUID(int=2**127 + 10), uuid.UUID(int=11)
    model = rr.train(generate_table([first.hex, str(second)]), "bias")
    rows = pl.DataFrame({"user": "ann", "item": [first.bytes, second.bytes], "rating": [1, 2]})
    assert get_history(model.update(rows), "ann") == {first.hex: 1, str(second): 2}
    assert model.predict([("u5", second.hex)])["source"].item() == "model"


def test_dropped_rows_and_selected_columns_are_reported(
    food_model, write_file, run_command, caplog
):
    rows = write_file("user,item,food\nann,a,5\nann,b,9\nann,c,x\nann,d\n,e,1\n")
    arguments = "update", "model.rrec", rows, "-o", "new.rrec", "--skip-bad-rows"
    output = run_command(*arguments).out
    assert "rating: food (as in training)" in output and "4 bad rows" in output
    assert json.loads(run_command(*arguments, "--json").out)["data"]["dropped"] == {"bad rows": 4}
    errors = run_command("recommend", "model.rrec", "--history", rows, "--skip-bad-rows").err
    assert "rating: 'food'" in errors and "4 bad rows" in errors and "line 3" in errors
    pairs = write_file("user,item\nu1,a\n")
    assert "item: 'item'" in run_command("predict", "model.rrec", pairs).err
    caplog.clear()
    with caplog.at_level(logging.WARNING):
        food_model.update(rows, skip_bad_rows=True)
    assert "4 bad rows" in caplog.text


@pytest.mark.parametrize(
    ("ratings", "scale", "liked_from"),
    [
        ((3, 4, 5), [1, 5], 4),
        ((2, 3, 4), [1, 5], 4),
        ((3, 5), [1, 5], 5),
        ((3.5, 4, 4.5, 5), [1, 5], 3.5),
        ((5, 6, 7, 8, 9, 10), [1, 10], 6),
        ((2, 4, 6, 8, 10), [2, 10], 8),
        ((0.5, 2, 4), [0.5, 4], 4),
    ],
)
def test_scale_extends_to_conventional_minimum(ratings, scale, liked_from):
    model = rr.train(generate_table(list("abcdef"), ratings), "bias")
    assert (model.info()["scale"], model.info()["liked_from"]) == (scale, liked_from)
    assert get_history(model.update([("ann", "a", 2)]), "ann") == {"a": 2}
    with pytest.raises(rr.DataError, match="wider `scale`"):
        model.update([("ann", "a", 11)])


@pytest.fixture(scope="module")
def implicit_model():
    """User `u<n>` has the items `i<n>` to `i<n + 2>`."""
    rows = [(f"u{n}", f"i{(n + k) % 12}", 1) for n in range(48) for k in range(3)]
    return rr.train(pl.DataFrame(rows, schema=["user", "item", "rating"], orient="row"), "ease")


def group_items_by_user(table):
    return {user: set(items) for user, items in table.group_by("user").agg("item").rows()}


def test_update_reads_two_values_as_user_and_item(implicit_model, write_file):
    for rows in [("u0", "i9"), ("u1", "i7")], write_file("u0,i9\nu1,i7\n"):
        updated = implicit_model.update(rows)
        assert updated.info()["rows"] == implicit_model.info()["rows"] + 2
        assert set(get_history(updated, "u0")) == {"i0", "i1", "i2", "i9"}
    with pytest.raises(rr.DataError, match="column of users"):
        implicit_model.update([("i0", 1), ("i1", 1)])


@pytest.mark.parametrize("source_format", ["file", "no header", "frame", "pairs", "mapping"])
def test_per_user_filter_applies_to_each_user(implicit_model, write_file, source_format):
    expected = {"u0": {"i3", "i4"}, "u1": {"i9", "i10"}, "new": {"i5"}}
    pairs = [(user, item) for user, items in expected.items() for item in sorted(items)]
    table = pl.DataFrame(pairs, schema=["user", "item"], orient="row")
    source = {
        "file": write_file(table.select("item", "user").write_csv()),
        "no header": write_file(table.write_csv(include_header=False)),
        "frame": table,
        "pairs": pairs,
        "mapping": expected,
    }[source_format]
    user_ids = ["u1", "new", "u2", "u0"]
    assert group_items_by_user(implicit_model.recommend(user_ids, k=4, allow=source)) == expected
    assert group_items_by_user(implicit_model.recommend(allow=source)).keys() == {"u0", "u1"}
    unfiltered = group_items_by_user(implicit_model.recommend(k=99))
    assert group_items_by_user(implicit_model.recommend(k=99, exclude=source)) == {
        user: items - expected.get(user, set()) for user, items in unfiltered.items()
    }
    with pytest.raises(rr.SettingsError, match="column of users"):
        implicit_model.similar("i0", allow=source)


def test_history_extends_stored_history(implicit_model, write_file, run_command):
    save_and_load(implicit_model)
    arguments = "recommend", "model.rrec", "--user", "u0", "u6", "new", "-k", 99, "--json"
    history = "--history", write_file("item\ni4\n")

    def get_seen_items(*options):
        items_by_user = group_items_by_user(
            pl.DataFrame(json.loads(run_command(*arguments, *history, *options).out))
        )
        return {user: {f"i{n}" for n in range(12)} - items for user, items in items_by_user.items()}

    assert get_seen_items() == {
        "u0": {"i0", "i1", "i2", "i4"},
        "u6": {"i6", "i7", "i8", "i4"},
        "new": {"i4"},
    }
    assert get_seen_items("--replace-history") == dict.fromkeys(["u0", "u6", "new"], {"i4"})  # noqa: RUF024


def test_added_history_equals_full_history(get_trained_model, two_cluster_ratings):
    model, stored_history = get_trained_model("cranet"), two_cluster_ratings.filter(user="u0")
    changed_item = stored_history["item"][0]
    new_item = two_cluster_ratings.join(stored_history, "item", "anti")["item"][0]
    added = {changed_item: 1.0, new_item: 5.0}
    full_history = dict(stored_history.select("item", "rating").rows()) | added
    added_table = pl.DataFrame({"user": "u0", "item": list(added), "rating": list(added.values())})
    for history in added, added_table:
        for method, arguments, column in (
            (model.recommend, ["u0"], "score"),
            (model.predict, [[("u0", "i5")]], "prediction"),
            (model.explain, ["u0", "i5"], "effect"),
        ):
            actual = method(*arguments, history=history)
            expected = method(*arguments, history=full_history, replace_history=True)
            np.testing.assert_allclose(actual[column], expected[column], atol=1e-4)
