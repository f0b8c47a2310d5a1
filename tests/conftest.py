"""A small data set with a known structure, models trained on it, and the command line."""

import functools
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import reflectrec as rr


@pytest.fixture(scope="session")
def real_data():
    """The directory of the public data sets."""
    if not (directory := os.environ.get("REFLECTREC_DATA")):
        pytest.skip("REFLECTREC_DATA does not name a directory of public data sets")
    return Path(directory)


@pytest.fixture(scope="session")
def two_cluster_ratings():
    """Users u0..u119 and items i0..i39 in two clusters, by even and odd number.

    A user rates 60% of the items in the same cluster 4 or 5, and 30% of the others 1 or 2.
    """
    rng = np.random.default_rng(0)
    users, items = np.divmod(np.arange(120 * 40), 40)
    is_same_cluster = users % 2 == items % 2
    table = pl.DataFrame(
        {
            "user": [f"u{user}" for user in users],
            "item": [f"i{item}" for item in items],
            "rating": np.where(is_same_cluster, 4.0, 1.0) + rng.integers(2, size=len(users)),
        }
    )
    return table.filter(rng.random(len(users)) < np.where(is_same_cluster, 0.6, 0.3))


@pytest.fixture(scope="session")
def shop_events():
    """Visits of users u0..u299, and of 30 anonymous baskets, to items i0..i39 in two clusters.

    A visit has views, and some lead to a cart. A user's next visit buys what was carted.
    """
    rng, rows, carts = np.random.default_rng(0), [], {}
    for visit, user_index in enumerate(rng.integers(300, size=1500)):
        user = None if visit % 50 == 0 else f"u{user_index}"
        events = [(item, "purchase") for item in carts.pop(user, [])]
        events += [(item, "return") for item, _ in events if rng.random() < 0.1]
        for item in 2 * rng.choice(20, 3, replace=False) + user_index % 2:
            events.append((item, "view"))
            if user and rng.random() < 0.4:
                events.append((item, "add_to_cart"))
                carts.setdefault(user, []).append(item)
        rows += [(user, f"i{item}", event, f"b{visit}") for item, event in events]
    table = pl.DataFrame(rows, ["user", "item", "event", "basket"], orient="row")
    return table.with_columns(
        quantity=pl.when(pl.col("event") == "purchase").then(rng.integers(1, 4, len(rows))),
        timestamp=1_700_000_000 + 60 * pl.int_range(pl.len()),
    )


@pytest.fixture(scope="session")
def item_titles():
    titles = [f"{'Odd' if item % 2 else 'Even'} Film {item}" for item in range(40)]
    titles[:2] = "Misérables, Les", "<img src=x onerror=alert(1)> [red]Odd\x1b[2J"
    return pl.DataFrame({"item": [f"i{item}" for item in range(40)], "title": titles})


@pytest.fixture(scope="session")
def get_trained_model(two_cluster_ratings, item_titles):
    """A cached function from a model's name to that model, trained on `two_cluster_ratings`."""
    return functools.cache(
        lambda name: rr.train(two_cluster_ratings, name, items=item_titles, threads=1)
    )


@pytest.fixture(scope="session")
def model_path(get_trained_model, tmp_path_factory):
    """The file of a model that has both heads."""
    path = tmp_path_factory.mktemp("model") / "two_clusters.rrec"
    get_trained_model("cranet").save(path)
    return path


@pytest.fixture
def run_command(capsys, monkeypatch):
    """A function that runs the command line in this process and returns its status and output."""
    from reflectrec.cli import main

    def run_main(*arguments):
        monkeypatch.setattr(os, "environ", os.environ.copy())  # --threads writes to it
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_info.value.code or 0, out=out, err=err)

    return run_main
