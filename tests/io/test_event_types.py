"""Event type columns, event names and `event_weight`."""

import numpy as np
import pytest

from reflectrec.data.event_types import MAX_EVENT_TYPES, UNTYPED, Meaning
from reflectrec.errors import DataError, SettingsError
from reflectrec.io.event_names import find_default_type, normalize_event_name
from reflectrec.io.options import ReadOptions

CONSUMED, INTEREST, SHOWN, NEGATIVE, UNDOING = Meaning
RATING_EVENTS = "USER_ID,ITEM_ID,EVENT_TYPE,EVENT_VALUE\n" + "".join(
    f"u{n},a,rating,{3 + n}\nu{n},a,click,1\nu{n},b,purchase,59.99\n" for n in range(3)
)


def build_log(names, header="user,item,event"):
    return "\n".join([header, *(f"u{n},i{n},{name}" for n, name in enumerate(names))]) + "\n"


def list_row_types(dataset):
    event_types = dataset.events.type_table.list_types()
    return [event_types[code] for code in dataset.events.event_types]


@pytest.mark.parametrize(
    ("names", "meaning", "weight"),
    [
        ("Purchased,buy,orders,transaction,Order Completed,checkout_completed", CONSUMED, 1),
        ("Watch,videoPlayed,listening,reads,downloaded,INSTALL,liked,rated,reviews", CONSUMED, 1),
        (
            "addToCart,addtocart,ADD-TO-CART,carts,Product Added,product_added_to_cart",
            INTEREST,
            0.5,
        ),
        ("fav,favourited,Product Added to Wishlist,begin_checkout,shared", INTEREST, 0.5),
        ("pv,views,view_item,select_item,clicks,Product Viewed,page_viewed,detail", INTEREST, 0.2),
        ("impressions,view_item_list,Product List Viewed,adjust,Products Searched", SHOWN, 0),
        ("remove_from_cart,removefromcart,Product Removed,unfollowed,skipped", NEGATIVE, -0.5),
        ("disliked,hide,Not Interested,thumbsDown", NEGATIVE, -1),
        ("returned,refund,unliked,cancelled,canceled,Order Refunded,Order Cancelled", UNDOING, -1),
    ],
)
def test_default_types(names, meaning, weight):
    for name in names.split(","):
        assert find_default_type(normalize_event_name(name))[1:] == (meaning, weight), name


@pytest.mark.parametrize("name", ["book", "product", "start", "1", "not_liked", "list"])
def test_unknown_names(name):
    assert find_default_type(name) is None


def test_codes_index_sorted_normalized_names(read_from_content):
    events = read_from_content(build_log(["View", "addToCart", " view ", "Add to cart"])).events
    assert events.type_table.names == ("add_to_cart", "view")
    assert (events.event_types.tolist(), events.event_types.dtype) == ([1, 0, 1, 0], np.int8)
    assert events.weights is events.baskets is None


@pytest.mark.parametrize(
    "header", ["user,item,Event Type", "user,item,behavior_type", "user,item,type", ""]
)
def test_detects_event_column(read_from_content, header):
    assert read_from_content(build_log(["pv", "buy"], header)).events.type_table.names == (
        "buy",
        "pv",
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (build_log(["book", "download", "toy"], "user,item,type"), {}),
        (build_log(["download"] * 400 + ["toy"], "user,item,type"), {}),
        (build_log(["1", "2"]), {"event_col": "none"}),
        (build_log(["like", "dislike"], ""), {}),
        (build_log(["4,1", "5,0"], "user,item,rating,action"), {}),
        (build_log(["4", "5"], "user,event,rating"), {}),
    ],
)
def test_other_columns_are_not_event_types(read_from_content, text, options):
    events = read_from_content(text, **options).events
    assert (events.event_types, events.type_table) == (None, UNTYPED)


@pytest.mark.parametrize("skip_bad_rows", [False, True])
def test_unknown_name_is_always_an_error(read_from_content, skip_bad_rows):
    message = r"\.csv, line 3: the event type 'Zap' is unknown, as are '4', 'poke'.*`event_weight`"
    with pytest.raises(DataError, match=message):
        read_from_content(build_log(["view", "Zap", "poke", "4"]), skip_bad_rows=skip_bad_rows)


@pytest.mark.parametrize(
    ("name", "event_weight", "expected"),
    [
        ("viewed", "View=3", (INTEREST, 3)),
        ("purchase", {"purchase": 0.1}, (CONSUMED, 0.1)),
        ("view", ["view=0"], (SHOWN, 0)),
        ("view", ["view=-2"], (NEGATIVE, -2)),
        ("refund", ["refund=-2"], (UNDOING, -2)),
        ("zap", ["zap=1"], (CONSUMED, 1)),
        ("zap", ["zap=0.9"], (INTEREST, 0.9)),
        ("zap", ["zap=3", "purchase=5"], (INTEREST, 3)),
        ("zap", ["zap=3", "purchase=5", "play=2"], (CONSUMED, 3)),
        ("impression", ["impression=0.1"], (INTEREST, 0.1)),
        ("4", {4: "Add to cart"}, (INTEREST, 0.5)),
        ("4.0", ["4=undoing"], (UNDOING, -1)),
        ("4", ["4=purchase", "purchase=5"], (CONSUMED, 5)),
    ],
)
def test_event_weight_defines_type(read_from_content, name, event_weight, expected):
    dataset = read_from_content(build_log([name]), event_weight=event_weight)
    assert list_row_types(dataset)[0][1:] == expected


@pytest.mark.parametrize("value", ["view", "view=zap", "=1", "view=nan", {"view": None}, 3])
def test_rejects_invalid_event_weight(value):
    with pytest.raises(SettingsError, match="`event_weight`"):
        ReadOptions(event_weight=value)


def test_unmatched_event_weight_is_noted(read_from_content):
    dataset = read_from_content(build_log(["view"]), event_weight=["views=1", "zap=1"])
    assert dataset.summary["notes"] == ["`event_weight` names 'zap', which matches no event."]


def test_type_count_is_limited(read_from_content):
    names = range(MAX_EVENT_TYPES + 1)
    with pytest.raises(DataError, match="128 event types, and the limit is 127"):
        read_from_content(build_log(names), event_weight=dict.fromkeys(names, 1))


def test_empty_event_is_rating_or_bad_row(read_from_content):
    text = "user,item,event,rating\nu,a,,4\nu,b,view,\nu,c,,\n"
    with pytest.raises(DataError, match="line 4: the event type '' is missing"):
        read_from_content(text)
    dataset = read_from_content(text, skip_bad_rows=True)
    assert [each.name for each in list_row_types(dataset)] == ["rating", "view"]


@pytest.mark.parametrize("options", [{}, {"rating_col": "EVENT_VALUE"}])
def test_only_rating_events_carry_ratings(read_from_content, options):
    dataset = read_from_content(RATING_EVENTS, **options)
    assert dataset.events.select_rated().ratings.tolist() == [3, 4, 5]
    assert dataset.summary["scale"] == [3, 5]


def test_without_rating_events_any_event_carries_a_rating(read_from_content):
    assert read_from_content("user,item,event,rating\nu,a,watch,4\n").events.ratings[0] == 4
    assert read_from_content("user,item,event,event_value\nu,a,watch,4\n").scale is None


def test_events_without_items_are_skipped(read_from_content):
    text = "user,event,item\nu,session_start,\nu,page_view,(not set)\nu,zap,\nu,click,\nu,buy,7\n"
    dataset = read_from_content(text)
    assert (dataset.items.ids.to_list(), dataset.events.type_table.names) == (["7"], ("buy",))
    assert dataset.reading["dropped"] == {"events without an item": 4}
    for row in "u,purchase,", "u,view_item,(not set)":
        with pytest.raises(DataError, match=r"line 8: 'u,.*' has no item"):
            read_from_content(f"{text}\n{row}\n")
    with pytest.raises(DataError, match=r"line 7: .* has 2 columns"):
        read_from_content(text + "u,page_v\n")
