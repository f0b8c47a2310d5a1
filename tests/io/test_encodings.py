"""Text encodings: detected, given, and inherited from a training file."""

import io

import pytest

from reflectrec.errors import DataError
from reflectrec.io.formats.dispatch import open_table
from reflectrec.io.layout import DetectionOptions

USERS = {
    "cp1251": ["Анна", "Борис", "Ольга"],
    "cp1250": ["Łukasz", "Dvořák", "Małgorzata"],
    "cp1252": ["Jürgen", "Müller", "Straße"],
    "shift_jis": ["田中", "さくら", "鈴木"],
    "gbk": ["王伟", "张三", "李娜"],
    "utf-8": ["Ã©", "Анна", "田中"],
    "utf-8-sig": ["José", "Анна", "田中"],
    "utf-16": ["José", "上海", "🙂"],
}


def build_csv(users, ascii_row_count=0):
    ascii_rows = "".join(f"{index},7\n" for index in range(ascii_row_count))
    return "user,item\n" + ascii_rows + "".join(f"{user},1\n" for user in users)


def read_users(content, **options):
    table = open_table(io.BytesIO(content), DetectionOptions(**options))
    return table.read_column(0).to_list(), table.encoding


@pytest.mark.parametrize("ascii_row_count", [0, 5_000, 60_000])
@pytest.mark.parametrize(("encoding", "users"), USERS.items(), ids=USERS)
def test_detects_encoding(read_content_rows, encoding, users, ascii_row_count):
    actual = read_content_rows(build_csv(users, ascii_row_count).encode(encoding))
    assert [user for user, _ in actual[ascii_row_count:]] == users


@pytest.mark.parametrize("user", ["José", "crème", "Søren", "niño", "São", "Ångström", "città"])
def test_detects_one_accented_id_after_many_ascii_rows(user):
    users, _ = read_users(build_csv([user], 60_000).encode("cp1252"))
    assert users[-1] == user


@pytest.mark.parametrize("users", [["José", "Søren", "Müller"], ["José", "Amélie", "crème"]])
def test_detects_windows_1252_from_few_words(users):
    assert read_users(build_csv(users).encode("cp1252"))[0] == users


@pytest.mark.parametrize(
    "text", ["user\x01item\nJosé\x011\n", "user,item\rJosé,1\r", "user,item\nJosé,André"]
)
def test_detects_encoding_with_any_separator_and_line_ending(text):
    assert read_users(text.encode("cp1252"))[0] == ["José"]


def test_ignores_charset_declaration_in_valid_utf8():
    assert read_users("# coding: cp1251 é\nuser,item\nJosé,1\n".encode()) == (["José"], None)


def test_id_may_start_with_file_signature():
    assert read_users(build_csv(["GIF89a é"]).encode()) == (["GIF89a é"], None)


def test_reports_detected_encoding(read_from_content):
    summary = read_from_content(build_csv(USERS["cp1251"]).encode("cp1251")).summary
    assert summary["format"].endswith("Windows-1251")
    assert "'Анна', 'Борис', 'Ольга'. If that is garbled, set `encoding`" in summary["notes"][0]
    assert read_users(b"user,item\na,1\n") == (["a"], None)


@pytest.mark.parametrize("encoding", ["koi8-r", "utf-16-le", "utf-32", "iso2022_jp", "utf-8-sig"])
def test_encoding_replaces_detection(encoding):
    assert read_users(build_csv(["Я"]).encode(encoding), encoding=encoding)[0] == ["Я"]


def test_encoding_does_not_apply_to_decoded_stream():
    table = open_table(io.StringIO(build_csv(["Я"])), DetectionOptions(encoding="cp1251"))
    assert table.read_column(0).to_list() == ["Я"]


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n", b"\r"])
def test_invalid_bytes_name_their_line(line_ending):
    content = (build_csv(["Zoë"]).encode() + b"Jos\xe9,2\n").replace(b"\n", line_ending)
    with pytest.raises(DataError, match=r"line 3: .* E9 is not valid UTF-8.*`encoding`"):
        read_users(content, encoding="utf8")


def test_rejects_legacy_line_in_large_utf8_file(read_from_content):
    with pytest.raises(DataError, match=r"line 10002: .* not valid UTF-8"):
        read_from_content(build_csv(["Zoë"] * 10_000).encode() + b"Jos\xe9,2\n")


@pytest.mark.parametrize("encoding", ["no-such-codec", "base64", "rot13", "undefined", "a\0"])
def test_rejects_invalid_codec_name(encoding):
    with pytest.raises(DataError, match=r"`encoding` .* is not a text encoding"):
        read_users(b"user,item\na,1\n", encoding=encoding)


@pytest.mark.parametrize(
    ("default", "user"),
    [
        ("cp1251", "Я"),
        ("cp1252", "£5"),
        ("koi8-r", "ё"),
        ("iso8859-1", "naïve"),
        ("gbk", "茶"),
        ("cp932", "ｱ"),
        ("iso2022_jp", "茶"),
        ("utf-16-le", "ann"),
        ("mac-croatian", "č"),
    ],
)
def test_default_encoding_decodes_tiny_file(default, user):
    text = build_csv([user])
    assert read_users(text.encode(default), default_encoding=default) == ([user], default)
    assert read_users(text.encode(), default_encoding=default) == ([user], None)
    assert read_users(text.encode("utf-16"), default_encoding=default) == ([user], "utf-16")


def test_utf8_default_keeps_all_candidates():
    content = build_csv(USERS["cp1251"]).encode("cp1251")
    assert read_users(content, default_encoding="UTF8") == (USERS["cp1251"], "cp1251")


def test_refuses_utf8_with_a_windows_1252_row():
    content = build_csv(["José", "Zoë"]).encode() + "René,1\n".encode("cp1252")
    with pytest.raises(DataError, match=r"line 4: the byte sequence E9 is not valid UTF-8"):
        read_users(content)
