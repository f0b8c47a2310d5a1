"""What a pair's events amount to: its strength, and whether a default list omits it."""

import numpy as np
import pytest

from reflectrec.data.event_types import EventType, EventTypeTable, Meaning
from reflectrec.data.events import EventLog
from reflectrec.data.histories import Histories
from reflectrec.data.strengths import MAX_STRENGTH, StrengthTransform

TYPE_TABLE = EventTypeTable.from_types(
    [
        EventType("buy", Meaning.CONSUMED, 1),
        EventType("cart", Meaning.INTEREST, 0.5),
        EventType("view", Meaning.INTEREST, 0.2),
        EventType("shown", Meaning.SHOWN, 0),
        EventType("dislike", Meaning.NEGATIVE, -1),
        EventType("remove", Meaning.NEGATIVE, -0.5),
        EventType("return", Meaning.UNDOING, -1),
    ]
)
LINEAR = StrengthTransform(count_power=1)


def build_pair_log(text, is_timed=True):
    """Return the events of one pair, from a text such as "view buy*3 return*1"."""
    names, _, quantities = zip(*(word.partition("*") for word in text.split()), strict=True)
    zeros = np.zeros(len(names), np.int32)
    weights = np.array([each or "nan" for each in quantities], np.float32)
    return EventLog(
        zeros,
        zeros,
        np.full(len(names), np.nan),
        np.arange(len(names)) if is_timed else None,
        1,
        1,
        event_types=np.array(list(map(TYPE_TABLE.names.index, names)), np.int8),
        weights=weights if any(quantities) else None,
        type_table=TYPE_TABLE,
        transform=LINEAR,
    )


def generate_log(seed, event_count=400):
    rng = np.random.default_rng(seed)
    return EventLog(
        *rng.integers(8, size=(2, event_count), dtype=np.int32),
        np.full(event_count, np.nan),
        rng.permutation(event_count),
        8,
        8,
        event_types=rng.choice(np.int8([0, 0, 0, 1, 2, 3, 4, 5, 6]), event_count),
        weights=rng.choice(np.float32([1, 2, 0.3, 0, -1, np.nan]), event_count),
        type_table=TYPE_TABLE,
        transform=LINEAR,
    )


@pytest.mark.parametrize(
    ("text", "strength", "is_seen"),
    [
        ("buy", 1, True),
        ("buy buy buy", 3, True),
        ("view view cart", 0.9, False),
        ("view cart buy", 1.7, True),
        ("shown shown", 0, False),
        ("buy*0", 0, False),
        ("view*0", 0.2, False),
        ("view buy return", 0, True),
        ("view buy return view", 0, True),
        ("buy buy return", 1, True),
        ("return", 0, True),
        ("return buy", 1, True),
        ("buy return return buy", 1, True),
        ("buy*4 return*1", 0.75, True),
        ("buy*4 return*-4", 0, True),
        ("buy*4 return", 0, True),
        ("buy*4 buy*-4", 0, True),
        ("buy*0.1 buy*0.2 buy*-0.3", 0, True),
        ("buy dislike", 0, True),
        ("dislike view cart", 0, True),
        ("dislike buy", 1, True),
        ("view cart remove view", 0, True),
        ("cart*1 cart*-1", 0, True),
        ("cart remove cart", 1, False),
        ("cart buy remove", 1.5, True),
    ],
)
def test_pair_has_expected_strength_and_seen_flag(text, strength, is_seen):
    pairs = build_pair_log(text).aggregate_pairs()
    assert pairs.strengths.tolist() == [pytest.approx(strength)]
    assert pairs.is_seen.tolist() == [is_seen]


def test_return_cancels_purchase_in_any_order_without_timestamps():
    assert build_pair_log("return buy", is_timed=False).aggregate_pairs().strengths.tolist() == [0]


def test_further_consumption_never_decreases_strength():
    transform = StrengthTransform(quantity_power=0.5, units={"buy": 100.0})
    before, after = (
        build_pair_log(text).with_transform(transform).aggregate_pairs().strengths[0]
        for text in ("buy*45", "buy*45 buy*5")
    )
    assert before < after


@pytest.mark.parametrize("seed", range(5))
def test_pair_results_do_not_depend_on_row_order_or_other_pairs(seed):
    log = generate_log(seed)
    shuffled = log.select_rows(np.random.default_rng(seed).permutation(len(log))).aggregate_pairs()
    for row in range(len(shuffled)):
        is_pair = (log.users == shuffled.users[row]) & (log.items == shuffled.items[row])
        alone = log.select_rows(is_pair).aggregate_pairs()
        assert alone.strengths[0] == pytest.approx(shuffled.strengths[row], abs=1e-5)
        assert alone.is_seen[0] == shuffled.is_seen[row]


def test_histories_agree_with_aggregated_pairs():
    log = generate_log(0)
    histories, pairs = Histories.from_events(log), log.aggregate_pairs()
    expected = np.zeros((2, 8, 8))
    expected[:, pairs.users, pairs.items] = pairs.strengths, pairs.is_seen
    strengths = histories.matrix.with_values(histories.matrix_strengths)
    seen = histories.seen.with_values(np.ones(len(histories.seen.indices)))
    np.testing.assert_array_equal(
        [each.to_scipy().toarray() for each in (strengths, seen)], expected
    )
    assert (strengths.values > 0).all()


def test_strengths_ignore_units_and_cap_outliers():
    def compute_strengths(quantities):
        indices = np.arange(len(quantities), dtype=np.int32)
        ratings, size = np.full(len(indices), np.nan), len(indices)
        log = EventLog(indices, indices, ratings, None, size, size, weights=np.float32(quantities))
        transform = StrengthTransform(quantity_power=0.5).normalize(log.pair_totals)
        return transform.compute_strengths(log.pair_totals)

    seconds = np.append(np.arange(1, 100), 1e12)
    strengths = compute_strengths(seconds)
    np.testing.assert_allclose(compute_strengths(1000 * seconds), strengths, rtol=1e-5)
    assert strengths[-1] == MAX_STRENGTH
    assert strengths.mean() == pytest.approx(1, abs=0.05)
