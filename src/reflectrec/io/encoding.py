"""Decodes bytes in any text encoding to UTF-8."""

import codecs
import re
from itertools import islice

import numpy as np

from reflectrec.errors import DataError
from reflectrec.io.sources import Bytes

_UNICODE_ENCODINGS = "utf-8", "utf-8-sig", "utf-16"
_LEGACY_ENCODINGS = "cp1252", "cp1251", "cp1250", "cp932", "gb18030"
# chardet weighs its candidates equally, and then reads `crème` as Windows-1250's `crčme`.
_PRIORS = {"cp1252": 3.0}
_NON_ASCII_WORD_END = re.compile(rb"[\x80-\xff][0-9\x40-\xff]*")  # trail bytes may be ASCII
_WORD_START = re.compile(rb"[A-Za-z]*\Z")
_MAX_SAMPLE_WORDS = 10_000
_HEAD_BYTES = 2**18


def decode_text(
    data: Bytes, source: str, encoding: str | None = None, default_encoding: str | None = None
) -> tuple[Bytes, str | None]:
    """Return `data` as UTF-8 with line feeds, and its codec name (None for ASCII and UTF-8).

    `encoding` replaces detection. `default_encoding` replaces the legacy candidates of detection.
    """
    is_ascii = bool(np.frombuffer(data, np.uint8).max(initial=0) < 128)
    codec = (
        _normalize_codec(encoding) if encoding else _detect_codec(data, is_ascii, default_encoding)
    )
    needs_decoding = not (is_ascii and codec == "ascii")
    text = _transcode(data, codec, source) if codec and needs_decoding else data
    if codec is None or 5 * text[:1000].count(b"\0") > len(text[:1000]):
        raise DataError(
            f"{source} is neither a supported table format nor text in a detectable encoding. Set "
            "`encoding`, or save it as UTF-8 or UTF-16 with a byte-order mark."
        )
    if text[:3] == codecs.BOM_UTF8:
        text = text[3:]
    if text[-1:] == b"\x1a":  # the DOS end-of-file character
        text = text[:-1]
    if re.search(rb"\r[^\n]", text[:_HEAD_BYTES]):
        text = text[:].replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text, None if codec in ("ascii", "utf-8") else codec


def format_encoding(codec: str) -> str:
    """Return the conventional spelling of `codec`, which `encoding` also accepts."""
    return re.sub(r"^CP(?=125\d$)", "Windows-", codec.upper())


def describe_detection(text: Bytes, codec: str) -> str:
    """Return a note that quotes non-ASCII words of `text`, which shows if `codec` is wrong."""
    words = [word.decode()[:20] for word in _sample_non_ascii_words(text)[:5]]
    return (
        f"Detected the encoding {format_encoding(codec)}, as in {', '.join(map(repr, words))}. "
        "If that is garbled, set `encoding`."
    )


def _normalize_codec(encoding: str) -> str:
    try:
        "".encode(encoding)  # also rejects bytes-to-bytes codecs such as base64
    except LookupError, ValueError:
        raise DataError(
            f"`encoding` {encoding!r} is not a text encoding. Expected a Python codec name, "
            "such as utf-8, cp1251 or shift_jis."
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _detect_codec(data: Bytes, is_ascii: bool, default_encoding: str | None) -> str | None:
    """Return the codec name that chardet selects, or None if no candidate decodes `data`."""
    default = _normalize_codec(default_encoding or "utf-8")
    has_default = default not in ("ascii", "utf-8")
    if is_ascii and not has_default:
        return "ascii"

    import chardet
    from chardet.registry import lookup_encoding

    sample = data[:]  # UTF-16 and binary data have no words to sample
    if data[:2] not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and b"\0" not in data[:1000]:
        sample = b"".join(b" %b " % word for word in _sample_non_ascii_words(data)) or sample
    candidates = filter(None, [lookup_encoding(default)]) if has_default else _LEGACY_ENCODINGS
    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample) + 1,
        include_encodings=["ascii", *_UNICODE_ENCODINGS, *candidates],
        compat_names=False,
        no_match_encoding=None,
    )
    best_result = max(
        results, key=lambda result: result["confidence"] * _PRIORS.get(result["encoding"] or "", 1)
    )
    codec = best_result["encoding"] and _normalize_codec(best_result["encoding"])
    if codec == "cp1252" and re.search(rb"\xc3[\x80-\xbf]", sample):
        return "utf-8"  # `Ã©` is UTF-8, so the file is mixed, and decoding it names the other line
    # chardet lacks some codecs and reports others, such as GBK, under the name of a superset.
    if has_default and default != "utf-16" and codec not in ("ascii", *_UNICODE_ENCODINGS):
        return default
    return codec


def _sample_non_ascii_words(data: Bytes) -> list[bytes]:
    """Return the first distinct words that have a non-ASCII byte, wherever they are in `data`.

    chardet scores only 16 KiB, in which rows of digits would outweigh a few accented IDs.
    """
    matches = islice(_NON_ASCII_WORD_END.finditer(data), _MAX_SAMPLE_WORDS)
    words = (
        _WORD_START.findall(data, max(m.start() - 20, 0), m.start())[0] + m[0] for m in matches
    )
    return list(dict.fromkeys(words))


def _transcode(data: Bytes, codec: str, source: str) -> Bytes:
    try:
        text = str(data, codec)
        return data if codec == "utf-8" else text.encode()
    except UnicodeDecodeError as error:
        prefix = data[: error.start].decode(codec, "replace")
        line_number = max(prefix.count("\n"), prefix.count("\r")) + 1
        invalid_bytes = data[error.start : error.end].hex(" ").upper()
        raise DataError(
            f"{source}, line {line_number}: the byte sequence {invalid_bytes} is not valid "
            f"{format_encoding(codec)}. Set `encoding` to the file's encoding, or correct the "
            "line if the file mixes encodings."
        ) from None
    except UnicodeError as error:
        raise DataError(f"Cannot decode {source} with `encoding={codec!r}`: {error}.") from None
