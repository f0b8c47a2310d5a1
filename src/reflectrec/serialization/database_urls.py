"""Parses database URLs, and removes passwords from text that a message quotes."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from reflectrec.errors import DataError

_SECRET_KEY_PATTERN = r"\w*(?:pass(?:w(?:or)?d)?|pwd|secret)"
_LIBPQ_KEY_PATTERN = (
    r"(?:host|hostaddr|port|dbname|user|passfile|options|service|replication|channel_binding"
    r"|(?:ssl|gss|krb|keepalives|require|oauth|load_balance|target_session|client_enc)\w*"
    rf"|\w*(?:application_name|_timeout|_version)|{_SECRET_KEY_PATTERN})"
)
# The password ends at the last `@` before the parameters, so it need not be percent-encoded.
_POSTGRES_URL_PATTERN = (
    rf"(?is)postgres(?:ql)?://(?P<address>.*?)(?:\?(?=(?:\w+=[^&]*&)*{_LIBPQ_KEY_PATTERN}=)"
    r"(?P<parameters>.*))?"
)
_HOST_PATTERN = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::\d{1,5})?"
_LOCATION_PATTERN = rf"{_HOST_PATTERN}(?:,{_HOST_PATTERN})*(?:/[^?=]*)?"


@dataclass(frozen=True)
class PostgresUrl:
    display_name: str  # without the password and the parameters
    libpq_url: str = field(repr=False)


def get_sqlite_path(source: Any) -> Path | None:
    """Return the file of `sqlite:///relative.db` or `sqlite:////absolute.db`, or else None."""
    match = isinstance(source, str) and re.match(r"(?i)sqlite:///([^?]+)", source)
    return Path(unquote(match[1])).expanduser() if match else None


def is_postgres_url(source: Any) -> bool:
    return isinstance(source, str) and re.fullmatch(_POSTGRES_URL_PATTERN, source) is not None


def parse_postgres_url(url: str, default_parameters: dict[str, int]) -> PostgresUrl:
    """Parse `url`. Its passwords are percent-encoded, so that libpq never quotes a part of one."""
    match = re.fullmatch(_POSTGRES_URL_PATTERN, url)
    assert match is not None
    userinfo, _, location = match["address"].rpartition("@")
    user, _, password = userinfo.partition(":")
    # After a mistyped parameter, the last `@` may be in a password, whose end would be the host.
    is_ambiguous = re.search(rf"(?is)/.*[?&;]\w+=|[?&; ]{_SECRET_KEY_PATTERN}=", password)
    if is_ambiguous or re.search("[/?=]", user) or not re.fullmatch(_LOCATION_PATTERN, location):
        raise DataError(
            "The PostgreSQL URL is malformed. Expected postgresql://USER:PASSWORD@HOST:PORT/NAME, "
            "optionally with libpq parameters such as ?sslmode=require. Percent-encode any special "
            "characters."
        )
    parameters = re.sub(
        rf"(?is)(?<![^&])({_SECRET_KEY_PATTERN}=)(.*?)(?=&{_LIBPQ_KEY_PATTERN}=|\Z)",
        lambda secret: secret[1] + _encode_component(secret[2]),
        match["parameters"] or "",
    )
    defaults = [f"{key}={value}" for key, value in default_parameters.items()]
    query_string = "&".join(filter(None, [*defaults, parameters]))  # the last value applies
    return PostgresUrl(
        f"postgresql://{user}{'@' * bool(user)}{location}",
        f"postgresql://{_encode_component(user)}:{_encode_component(password)}@{location}"
        f"?{query_string}",
    )


def redact_password(text: str) -> str:
    """Return a URL or connection string, valid or not, with `***` for any possible password."""
    assignment = re.search(rf"(?i)(?<!\w){_SECRET_KEY_PATTERN}\s*=", text)
    end = assignment.end() if assignment else len(text)
    # After the first colon: up to the last `@` or, without one, whatever is not a port number.
    userinfo = re.match(
        r"(?s)(?:[\w+:.-]+:/+)?+[^:]*:(?!\\)(.*)(?=@)|[\w+:.-]+://[^:/\[]*:(?!\d+(?:[/?,]|$))(.+)",
        text,
    )
    if userinfo and userinfo.lastindex and (start := userinfo.start(userinfo.lastindex)) < end:
        if userinfo.end() >= end:
            return f"{text[:start]}***"
        return f"{text[:start]}***{text[userinfo.end() : end]}{'***' * bool(assignment)}"
    return text[:end] + "***" * bool(assignment)


def _encode_component(text: str) -> str:
    return quote(unquote(text, errors="surrogateescape"), safe="", errors="surrogateescape")
