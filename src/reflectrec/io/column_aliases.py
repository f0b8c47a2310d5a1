"""Common names of the columns of each role."""

import re
import unicodedata
from functools import cache

_USER_NOUNS = (
    "customer cust client member reviewer rater visitor viewer reader listener shopper buyer "
    "player student learner subscriber person account profile respondent participant critic usr "
    "kunde kunden nutzer benutzer utilisateur usuario cliente utente gebruiker"
)
_ITEM_NOUNS = (
    "movie film product prod book article song track artist album game app video anime show "
    "series business restaurant hotel venue place poi location recipe course joke beer wine "
    "content listing document doc paper post news podcast episode offer service stock "
    "artikel produkt buch produit livre producto produto pelicula libro prodotto"
)
_KEY_SUFFIXES = "id ids idx index key no nr num number nummer code uuid guid"
_RATING_ALIASES = (
    "rating ratings stars star starrating ratingstars myrating yourrating userrating "
    "customerrating reviewrating reviewstars ratingvalue overallrating",
    "overall score rate rated reviewscore userscore myscore reviewoverall",
    "vote grade liked",
)
_TIME_ALIASES = (
    "timestamp ts tstamp unixtimestamp unixtime unixreviewtime epoch datetime ratedat ratedon "
    "daterated eventtime eventtimestamp",
    "date ratingdate ratingtime ratingtimestamp reviewdate reviewtime reviewedat eventdate "
    "datum zeitstempel fecha",
    "time updatedat updated",
    "createdat created when dateadded watchedat watcheddate orderdate purchasedate "
    "invoicedate transactiondate tdat",
)
# A browser or device, which analytics tools record whether or not the user is logged in.
_VISITOR_ALIASES = (
    "userpseudoid pseudoid anonymousid anonid fullvisitorid cookieid distinctid domainuserid"
)
_SESSION_ALIASES = "sessionid session usersession usersessionid sessionkey gasessionid visitid"
# Words around an alias that keep its role, as in `clicked_item` and `Lineitem sku`.
_QUALIFIER_PATTERN = (
    r"(?:click|view|watch|play|listen|order|visit|record|request|stream|rent)(?:ed)?|purchased?"
    r"|rated?|bought|read|event|action|interaction|transaction|invoice|checkin|log|target|lineitem"
    r"|line|items|properties|params|occurred"
)
QUALIFIED_RANK = 10  # added to the rank of an alias with a qualifier
# The aliases of an event log's roles, by rank. The values must confirm one of `VAGUE_RANK`.
VAGUE_RANK = 3
_EVENT_ALIAS_PATTERNS = {
    "event": (
        r"event(type|name|action)?",
        r"(action|behaviou?r|interaction)(type|name)|(user)?(action|behaviou?r)",
        r"activitytype|feedbacktype",
        r"(order|transaction|record|engagement)?(type|status)|kind|state|activity|interaction|verb"
        r"|operation|feedback|signal|btag|events|actions",
    ),
    "weight": (
        r"(lineitem|line|items?|order|product|net)?(quantity|qty)(ordered|sold|purchased)?"
        r"|menge|cantidad|quantite|quantidade|unitssold",
        r"(num|n|total)?(plays|listens|scrobbles)|times(played|watched|viewed|bought|purchased)"
        r"|(play|listen|purchase|event|interaction)s?(count|cnt)",
        r"(watch|play|listen|listening|view|viewing|read|reading|dwell)(time|duration)"
        r"(ms|s|secs?|seconds|mins?|minutes|hours|forever)?|time(spent|played|watched)"
        r"|(ms|secs?|seconds|mins?|minutes|hours)(played|watched|listened|viewed)",
        r"weight|counts?|cnt|freq|frequency|units|anzahl|hours|minutes|seconds|totaldur"
        r"|duration(ms|s|secs?|seconds|mins?|minutes)?|(view|click|visit|order|watch)s?(count|cnt)"
        r"|(num|n|total)?(views|clicks|visits|purchases|orders|streams)",
    ),
    "basket": (
        r"(basket|cart|order|invoice|transaction|txn|receipt|bill|checkout)"
        r"(id|no|nr|num|number|key|code|uuid|ref)|basket|invoice|receipt|transaction",
        _SESSION_ALIASES.replace(" ", "|"),
    ),
}
# The last word of the name of a numeric column that cannot hold ratings.
_NON_RATING_PATTERN = (
    r"(?i:price|revenue|subtotal|discount)|(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))(?i:cost|amount|total|tax"
    r"|taxes|shipping|fee|sales|profit|spend|preis|prix|precio|usd|eur|gbp|year|age|zip|zipcode"
    r"|postcode|phone|lat|latitude|lon|lng|longitude|(?:category|store|shop|brand|seller)[\W_]?id)"
)
_INDEX_PATTERN = r"|unnamed\d*|index|idx|indexlevel\d|level\d|row(id|no|nr|num|number|index)?"
_PLACEHOLDER_PATTERN = r"(c|col|column|f|field|v|var|x)?\d+|[a-e]"
_NON_ENTITY_ID_PATTERN = (
    r"(review|rating|order|transaction|invoice|event|interaction|record|row|category|genre)?id"
)


def normalize_name(name: str) -> str:
    """Remove the case, accents, punctuation, RecBole type and bracketed suffix of `name`."""
    name = unicodedata.normalize("NFKD", name[:200]).casefold().strip()
    name = re.sub(r":(token|float)(_seq)?$|(?<=\w)\s*[(\[].*[)\]]$", "", name)
    return re.sub(r"[\W_]", "", name)


def get_role_ranks(name: str) -> dict[str, int]:
    """Return the roles that a column `name` can have, with ranks. Rank 0 is the best match."""
    ranks_by_alias, key = _build_alias_table(), normalize_name(name)
    if key in ranks_by_alias or re.fullmatch("(order|line|orderline)items?(id|no|number)", key):
        return ranks_by_alias.get(key, {})
    if re.fullmatch(f"(?:{_QUALIFIER_PATTERN})(?:at|on)", key):
        return {"time": QUALIFIED_RANK}
    for pattern in f"^(?:{_QUALIFIER_PATTERN})", "^line", "(?:click|view|purchas|watch|play)ed$":
        ranks = ranks_by_alias.get(re.sub(pattern, "", key), {})
        if roles := ranks.keys() & {"user", "item", "time"}:
            return {role: ranks[role] + QUALIFIED_RANK for role in roles}
    return {}


def get_event_role_rank(name: str, role: str) -> int | None:
    """Return the rank of the column `name` for "event", "weight" or "basket", if it has one."""
    key, patterns = normalize_name(name), _EVENT_ALIAS_PATTERNS[role]
    return next((rank for rank, each in enumerate(patterns) if re.fullmatch(each, key)), None)


def is_visitor_id(name: str) -> bool:
    """Return whether `name` is that of an ID that visitors have without logging in."""
    return normalize_name(name) in (*_VISITOR_ALIASES.split(), "visitorid", "clientid", "deviceid")


def is_non_rating(name: str) -> bool:
    """Return whether `name` is that of numbers that are never ratings, such as prices."""
    return re.search(rf"(?:{_NON_RATING_PATTERN})\s*(?:[(\[].*)?$", name[:200]) is not None


def count_roles(names: list[str]) -> int:
    """Return the number of distinct roles among `names`."""
    return len({next(iter(roles)) for name in names[:200] if (roles := get_role_ranks(name))})


def is_index(name: str) -> bool:
    """Return whether `name` is that of a row-number column from pandas, R or a database."""
    return re.fullmatch(_INDEX_PATTERN, normalize_name(name)) is not None


def is_placeholder(name: str) -> bool:
    """Return whether `name` is generated for an unnamed column, such as `0` or `_c1`."""
    return re.fullmatch(_PLACEHOLDER_PATTERN, normalize_name(name)) is not None


def is_key(name: str) -> bool:
    """Return whether `name` is that of an entity's ID, such as `plant_id`."""
    id_suffix = re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", re.sub(r":token$", "", name.strip()))
    return id_suffix is not None and not re.fullmatch(_NON_ENTITY_ID_PATTERN, normalize_name(name))


@cache
def _build_alias_table() -> dict[str, dict[str, int]]:
    def add_key_affixes(stems: str) -> str:
        suffixes = _KEY_SUFFIXES.split()
        return " ".join(
            f"id{stem} " + " ".join(stem + suffix for suffix in suffixes) for stem in stems.split()
        )

    def add_suffixes(stems: str, suffixes: str) -> str:
        return " ".join(stem + suffix for stem in stems.split() for suffix in suffixes.split())

    item_nouns, user_nouns = f"item {_ITEM_NOUNS}", f"user {_USER_NOUNS}"
    labels = add_suffixes(item_nouns, "title name")
    aliases_by_role = {
        "user": (
            add_key_affixes("user"),
            "user users uid",
            add_key_affixes(_USER_NOUNS),
            f"{_USER_NOUNS} {add_suffixes(_USER_NOUNS, 's')}",
            add_suffixes(user_nouns, "name email") + " login",
            "email",
            _VISITOR_ALIASES,
            _SESSION_ALIASES,
        ),
        "item": (
            add_key_affixes("item"),
            "item items iid",
            add_key_affixes(_ITEM_NOUNS),
            "isbn asin sku productsku itemsku",
            "isbn13 isbn10 parentasin ean upc gtin imdbid tmdbid tconst",
            f"{_ITEM_NOUNS} {add_suffixes(_ITEM_NOUNS, 's')}",
            f"{labels} title",
        ),
        "rating": (_RATING_ALIASES[0], add_suffixes(item_nouns, "rating"), *_RATING_ALIASES[1:]),
        "time": (
            _TIME_ALIASES[0] + " " + add_suffixes("timestamp time", "ms s utc"),
            *_TIME_ALIASES[1:],
        ),
        "title": (f"title {labels} primarytitle titel titre titulo", "name", "label description"),
    }
    ranks_by_alias: dict[str, dict[str, int]] = {}
    for role, alias_groups in aliases_by_role.items():
        for rank, names in enumerate(alias_groups):
            for name in names.split():
                ranks_by_alias.setdefault(name, {}).setdefault(role, rank)
    return ranks_by_alias
