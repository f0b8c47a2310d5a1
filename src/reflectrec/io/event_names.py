"""The default meaning and weight of common event names, and how spellings of a name match."""

import re
import unicodedata
from functools import cache, lru_cache

from reflectrec.data.event_types import EventType, Meaning

RATING_EVENT_NAME = "rating"
_RATING_NAMES = "rating rate review submit_review write_review submit_rating star_rating score"
# Events of a page, a cart or an order, whose rows may have no item.
_PAGE_NAMES = "page_view screen_view view_cart file_download video_progress"
_CHECKOUT_NAMES = (
    "checkout begin_checkout checkout_started initiate_checkout checkout_progress "
    "checkout_step_viewed checkout_step_completed add_payment_info add_shipping_info "
    "payment_info_entered payment_info_submitted checkout_contact_info_submitted "
    "checkout_address_info_submitted checkout_shipping_info_submitted cart_shared"
)
_NAMES_BY_TYPE = {
    (Meaning.CONSUMED, 1.0): (
        f"{_RATING_NAMES} purchase buy bought transaction order sale sold paid pay payment alipay "
        "conversion order_completed order_placed order_created order_paid checkout_completed "
        "purchase_completed ecommerce_purchase in_app_purchase reorder repurchase shipped "
        "delivered fulfilled reservation rent rental borrow subscribe enroll apply redeem checkin "
        "watch play replay listen stream scrobble read download install complete finish consume "
        "video_start video_complete playback playback_started playback_completed play_start "
        "play_complete like love upvote thumbs_up"
    ),
    (Meaning.INTEREST, 0.5): (
        f"{_CHECKOUT_NAMES} cart add add_to_cart basket add_to_basket add_to_bag wishlist "
        "add_to_wishlist wishlist_product_added_to_cart watchlist add_to_watchlist watch_later "
        "playlist add_to_playlist add_to_list add_to_library add_to_queue favorite favourite fav "
        "add_to_favorites add_to_favourites collect bookmark save save_for_later pin follow share "
        "repost retweet forward comment reply interested want_to_read generate_lead"
    ),
    (Meaning.INTEREST, 0.2): (
        f"{_PAGE_NAMES} view view_item view_content pv ipv click clk tap click_through clickout "
        "select select_item select_content detail detail_view detail_page_view quick_view open "
        "visit browse preview trailer sample search_click"
    ),
    (Meaning.SHOWN, 0.0): (
        "impression shown display exposure expose served view_item_list product_list_filtered "
        "collection_viewed category_viewed view_promotion select_promotion promotion_clicked "
        "search search_submitted view_search_results session_start session_end first_visit "
        "first_open user_engagement scroll login logout sign_up form_start form_submit pause "
        "resume seek stop playback_paused playback_resumed order_updated coupon_applied "
        "coupon_entered coupon_removed coupon_denied adjust adjustment"
    ),
    (Meaning.NEGATIVE, -0.5): (
        "remove remove_from_cart remove_from_basket remove_from_bag remove_from_wishlist "
        "remove_from_watchlist remove_from_playlist remove_from_list remove_from_favorites "
        "remove_from_favourites delete delete_from_cart unfavorite unfavourite unfav unsave "
        "unfollow skip dismiss"
    ),
    (Meaning.NEGATIVE, -1.0): "dislike hide hidden not_interested downvote thumbs_down hate block",
    (Meaning.UNDOING, -1.0): (
        "return refund cancel cancellation cancelation chargeback void order_returned "
        "order_refunded order_cancelled purchase_refunded purchase_cancelled "
        "unlike unsubscribe uninstall"
    ),
}
# Words that do not change an event's meaning: `Product Added to Wishlist` is `wishlist_add`.
_FILLER_WORDS = (
    "product item content video movie film episode song track album article post book app event "
    "user to from the"
)
_MAX_NAME_LENGTH = 200


def normalize_event_name(text: str) -> str:
    """Return `text` in snake case: `addToCart` and `Add to cart` give `add_to_cart`."""
    text = unicodedata.normalize("NFKC", text[:_MAX_NAME_LENGTH]).strip()
    if number := re.fullmatch(r"(-?\d+)(?:\.0+)?", text):  # a numeric code keeps its sign
        return number[1]
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
    return "_".join(words).casefold() or text


def is_same_event(first_name: str, second_name: str) -> bool:
    """Return whether two normalized names differ only in inflection and word boundaries."""
    return not set(_compute_keys(first_name)).isdisjoint(_compute_keys(second_name))


def find_default_type(name: str) -> EventType | None:
    """Return the known event type that the normalized `name` is a spelling of, if any."""
    types_by_key = _build_type_table()
    keys = *_compute_keys(name), _compute_unordered_key(name)
    return next((types_by_key[key] for key in keys if key in types_by_key), None)


def is_rating_event(name: str) -> bool:
    return _is_listed(name, _RATING_NAMES)


def is_item_optional(name: str) -> bool:
    """Return whether `name` is an event of a page, a cart or an order."""
    return _is_listed(name, f"{_PAGE_NAMES} {_CHECKOUT_NAMES} video_start video_complete")


def _is_listed(name: str, listed_names: str) -> bool:
    default_type = find_default_type(name)
    return default_type is not None and default_type.name in listed_names.split()


def _stem_word(word: str) -> str:
    stem = re.sub(r"(?<=\w\w)(?:ies|ied)$", "y", word)
    stem = re.sub(r"(?<=\w\w[^s])s$", "", stem)
    stem = re.sub(r"(?<=\w{3})(?:ing|ed|e)$", "", stem)
    return re.sub(r"(?<=\w\w)([a-z])\1$", r"\1", stem)


@lru_cache(maxsize=1024)
def _compute_keys(name: str) -> tuple[str, str]:
    words = name.split("_")
    return "".join(map(_stem_word, words)), _stem_word("".join(words))


def _compute_unordered_key(name: str) -> str:
    return " ".join(sorted(set(map(_stem_word, name.split("_"))) - _get_filler_stems()))


@cache
def _get_filler_stems() -> frozenset[str]:
    return frozenset(map(_stem_word, _FILLER_WORDS.split()))


@cache
def _build_type_table() -> dict[str, EventType]:
    event_types = [
        EventType(name, meaning, weight)
        for (meaning, weight), names in _NAMES_BY_TYPE.items()
        for name in names.split()
    ]
    types_by_key = {key: each for each in event_types for key in _compute_keys(each.name)}
    for event_type in event_types:
        # Without its filler word, `video_start` would give a meaning to `start`.
        if " " in (key := _compute_unordered_key(event_type.name)):
            types_by_key.setdefault(key, event_type)
    return types_by_key
