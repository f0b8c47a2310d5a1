"""Delimited text, as typed by hand or exported by tools."""

import pytest

from reflectrec.errors import DataError

ROWS = [("1", "10", 4.5), ("1", "30", 2.0), ("2", "10", 3.0)]
BODY = "1,10,4.5\n1,30,2\n2,10,3\n"
CSV_TEXT = "user,item,rating\n" + BODY

EQUIVALENT_CONTENTS = {
    "clean": CSV_TEXT,
    "no header": BODY,
    "no final line end": CSV_TEXT.strip(),
    "crlf": CSV_TEXT.replace("\n", "\r\n"),
    "cr": CSV_TEXT.replace("\n", "\r"),
    "cr cr lf": CSV_TEXT.replace("\n", "\r\r\n"),
    "end-of-file mark": CSV_TEXT + "\x1a",
    "bom": "\ufeff" + CSV_TEXT,
    "bom without a header": "\ufeff" + BODY,
    "bom before quotes": '\ufeff"user","item","rating"\n' + BODY,
    "utf-16": CSV_TEXT.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CSV_TEXT).encode("utf-16-be"),
    "colons": BODY.replace(",", "::"),
    "decimal commas": CSV_TEXT.replace(",", ";").replace(".", ","),
    "decimal commas throughout": "1;10;4,5\n1;30;2,0\n2;10;3,0\n",
    "decimal commas among spaces": "1 10 4,5\n1 30 2,0\n2 10 3,0\n",
    "decimal commas in quotes": 'user,item,rating\n1,10,"4,5"\n1,30,2\n2,10,3\n',
    "aligned": "user  item  rating\n   1    10     4.5\n   1    30       2\n   2    10       3\n",
    "tabs and spaces": "1\t10 4.5\n1 30\t2\n2\t\t10  3\n",
    "trailing spaces": BODY.replace(",", " ").replace("\n", " \n"),
    "padded": CSV_TEXT.replace(",", " , "),
    "no-break spaces": CSV_TEXT.replace(",", ",\u00a0"),
    "padded quotes": 'user, item, rating\n"1", "10" , "4.5"\n1, 30, 2\n2, 10, 3\n',
    "trailing separators": CSV_TEXT.replace("\n", ",\n"),
    "trailing separators without a header": BODY.replace("\n", ",,\n"),
    "trailing separators in the rows only": "user,item,rating\n" + BODY.replace("\n", ",\n"),
    "an empty first column": "".join(f",{line}\n" for line in CSV_TEXT.splitlines()),
    "blank rows": "\n\nuser,item,rating\n\n1,10,4.5\n  \n,,\n1,30,2\n2,10,3\n\n\n",
    "blank rows without a header": "\n1,10,4.5\n\n\n1,30,2\n\n2,10,3\n\n",
    "a long preamble": "# note\n\n" * 400 + CSV_TEXT,
    "a title": "User ratings, March 2024\n\n" + CSV_TEXT,
    "a title padded by a spreadsheet": "Ratings,,\n,,\n" + CSV_TEXT,
    "a title and no header": "Ratings of 2024\n" + BODY,
    "a title of three words above spaces": "My film ratings\n" + CSV_TEXT.replace(",", " "),
    "export details": "User,Ann\nDate,2024-01-31\nRows,3\n\n" + CSV_TEXT,
    "groups above the names": "Who,What,\n" + CSV_TEXT,
    "comments": "# made by hand\n# a,b,c\nuser,item,rating\n1,10,4.5\n# later\n1,30,2\n2,10,3\n",
    "a header in a comment": "# user,item,rating\n" + BODY,
    "excel's separator line": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "a total": CSV_TEXT + "Total,,9.5\n",
    "a total of every column": CSV_TEXT + "\nTotal,50,9.5\n\n",
    "joined files": "user,item,rating\n1,10,4.5\n\ufeffuser,item,rating\n1,30,2\n2,10,3\n",
    "markdown": "| user | item | rating |\n|---|---|--:|\n|1|10|4.5|\n|1|30|2|\n| 2 | 10 | 3 |\n",
    "float ids": "user,item,rating\n1.0,10.0,4.5\n1.0,30.0,2.0\n2.0,10.0,3.0\n",
    "numpy's savetxt": "".join(" ".join(f"{float(v):.18e}" for v in row) + "\n" for row in ROWS),
    "pandas' index": ",user,item,rating\n7,1,10,4.5\n3,1,30,2\n9,2,10,3\n",
    "pandas' index and labels": ",0,1,2\n0,1,10,4.5\n1,1,30,2\n2,2,10,3\n",
    "pandas' index and no header": "0,1,10,4.5\n1,1,30,2\n2,2,10,3\n",
    "pandas' labels": "0,1,2\n1,10,4.5\n1,30,2.0\n2,10,3.0\n",
    "initials": "u,i,r\n" + BODY,
    "spark's labels": "_c0,_c1,_c2\n" + BODY,
    "r's row names": '"user" "item" "rating"\n"1" 1 10 4.5\n"2" 1 30 2\n"3" 2 10 3\n',
    "recbole": "user_id:token\titem_id:token\trating:float\n" + BODY.replace(",", "\t"),
    "other names": "Stars (1-5),ISBN,Customer ID\n4.5,10,1\n2,30,1\n3,10,2\n",
    "an unknown kind of item": "user_id,plant_id,rating\n" + BODY,
    "an unknown kind of user": "taster,wine,score\n" + BODY,
    "ids beside names": "name,userId,title,movieId,rating\nA,1,X,10,4.5\nA,1,Y,30,2\nB,2,X,10,3\n",
    "optional comments": "user,item,rating,comment\n1,10,4.5,fine\n1,30,2\n2,10,3\n",
    "line breaks in comments": 'user,text,item,rating\n1,"a,\n""b""",10,4.5\n1,,30,2\n2,c,10,3\n',
    "inches in comments": 'user,text,item,rating\n1,12" disc,10,4.5\n1,,30,2\n2,7" disc,10,3\n',
    "backslashes": 'user,text,item,rating\n1,"a \\"b\\", c",10,4.5\n1,"C:\\",30,2\n2,c,10,3\n',
    "spelled ratings": "user,item,rating\n1,10,4.5/5\n1,30,★★☆☆☆\n2,10,３ stars\n",
    "netflix": "10:\n1,4.5\n30:\n1,2\n10:\n2,3\n",
}


@pytest.mark.parametrize("content", EQUIVALENT_CONTENTS.values(), ids=EQUIVALENT_CONTENTS)
def test_variant_gives_same_rows(read_content_rows, content):
    assert read_content_rows(content) == ROWS


INVALID_CONTENTS = {
    "empty": ("", "is empty"),
    "only blanks": (" \n\n", "is empty"),
    "only a header": ("user,item,rating\n", "no rows of data"),
    "a word for a rating": (CSV_TEXT + "\n3,10,good\n", r"csv, line 6: the rating 'good' is not a"),
    "a word in the first row": ("1,20,good\n" + BODY, r"line 1: the rating 'good'"),
    "infinity": (CSV_TEXT + "3,10,inf\n", "line 5: the rating 'inf'"),
    "a truncated row": (CSV_TEXT + "3,1", "line 5: '3,1' has 2 columns where the table has 3"),
    "a truncated first row": ("3,1\n" + BODY, "line 1: '3,1' has 2 columns"),
    "a long first row": ("ann The Matrix 5\nbob Up 3\ncy Up 2\n", "line 1: .* has 4 columns"),
    "a truncated first row of names": ("ann,Up\nann,Heat,3\ncy,Up,2\n", "line 1: .* has 2 columns"),
    "a header of another kind": ("item;user;rating\n" + BODY, "another separator"),
    "split decimal commas": ("1,10,4,5\n1,30,2,0\n", "'column 3' and 'column 4'"),
    "opinions": ("user,item,feedback\n1,1,good\n1,2,bad\n", "'feedback'.*`rating_col`"),
    "too many columns": ("a," * 3000, "the limit is 2,000.*`wide=True`"),
    "a stray line": (CSV_TEXT + "oops\n3,1,1\n", "line 5: 'oops' has 1 column"),
    "a long row": (CSV_TEXT + "3,10,4,5\n", "line 5: '3,10,4,5' has 4 columns"),
    "a long row among colons": ("1::2::3\n1::3::3\n1::4::3::5\n", "line 3: .* has 4 columns"),
    "bare decimal commas": ("user,item,rating\n1,10,4,5\n2,10,3,0\n", "line 2: .* 4 columns"),
    "no user": (CSV_TEXT + ",10,4\n", "line 5: ',10,4' has no user"),
    "no item": (CSV_TEXT + "3, ,4\n", "line 5: .* has no item"),
    "an open quote": (CSV_TEXT + '3,"10,4\n4,10,4\n', "line 5: .* quote that is never closed"),
    "two stray quotes": (CSV_TEXT + '3,"10,4\n4,10",4\n', "line 5: .* stray quote"),
    "a line after a line break": ('user,item,rating,text\n1,1,1,"a\nb"\n1,2,x,\n', "line 4: "),
    "a line below a title": ("Ratings\n\n" + CSV_TEXT + "3,10,x\n", "line 7: "),
    "a line of netflix": ("1:\n7,3,2005-09-06\n2:\n8,x,2005-09-07\n", "line 4: the rating 'x'"),
    "a truncated line of netflix": ("1:\n7,3,2005-09-06\n8\n", "line 3: .* is truncated"),
    "a rounded isbn": (CSV_TEXT + "3,9.78032E+12,4\n", "line 5: .* spreadsheet has rounded"),
    "no item column": ("user,rating,comment\n1,4,fine\n", "no item column.*`item_col`"),
    "no user column": ("id,item,rating\n1,7,4\n2,7,4\n", "no user column.*`user_col`"),
    "an index for users": (",item,rating\n0,7,4\n1,8,4\n", "no user column"),
    "unknown names": ("Wer,Was,Wieviel\n" + BODY, "no user column.*'Wer'.*`user_col`"),
    "an unknown rating": (
        "user,item,Bewertung\n" + BODY,
        "'Bewertung'.*`rating_col`.*`implicit=True`",
    ),
    "unknown stars": ("user,item,Sterne\n1,1,★\n1,2,★★★\n", "'Sterne'.*`rating_col`"),
    "unknown verdicts": ("user,item,again\n1,1,no\n1,2,yes\n", "'again'.*`rating_col`"),
    "late unknown ratings": ("user,item,x\n" + "1,1,\n" * 400 + "1,2,1\n", "'x'.*`rating_col`"),
    "two kinds of item": ("user,artist_id,track_id\n1,2,3\n", "'artist_id' or 'track_id'"),
    "two ratings": ("user,item,rating,rating\n1,2,3,4\n", "`rating_col`"),
    "a wide sheet": ("user,Heat,Up\n1,4,\n2,3,5\n", "`wide=True`"),
    "a wide sheet of numbers": ("user,10,20\n1,4,\n2,3,5\n", "`wide=True`"),
    "a wide sheet with no corner": (",10,20\n1,4,2\n2,3,5\n", "line 1: .* has no user"),
    "titles for ratings": ("".join(f"{n}::Film {n}::Drama\n" for n in range(100)), "`items`"),
    "a web page": ("<!DOCTYPE html>\n<p>a,b</p>\n<p>c,d</p>", "is a web page"),
    "utf-16 without a mark": (CSV_TEXT.encode("utf-16-le"), "UTF-16 with a byte-order mark"),
    "binary": (bytes(range(256)) * 4, "neither a supported table format nor text"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_CONTENTS.values(), ids=INVALID_CONTENTS)
def test_error_names_the_cause(read_from_content, content, message):
    with pytest.raises(DataError, match=message):
        read_from_content(content)


def test_skipped_rows_are_counted_and_listed(read_from_content):
    dataset = read_from_content(
        CSV_TEXT + "3,10,good\n\n,10,4\n3,1\n3,20,55\n3,30,1\n", skip_bad_rows=True
    )
    assert dataset.to_frame().rows() == [*ROWS, ("3", "30", 1.0)]
    assert dataset.summary["dropped"] == {"blank rows": 1, "bad rows": 4}
    locations = [message.partition(":")[0] for message in dataset.summary["bad_rows"]]
    assert locations == ["line 5", "line 7", "line 8", "line 9"]
    assert dataset.items.ids.to_list() == ["10", "30"]


@pytest.mark.parametrize("separator", [",", "\t", ";", "|", "::"])
def test_preserves_ids(read_content_rows, separator):
    ids = ["007", "7", "7.0", "NA", "null", "é", "12345678901234567890", "-5", "#1", "a:b", "1e3"]
    text = "".join(separator.join([name, name, "3"]) + "\n" for name in ids)
    assert read_content_rows(text) == [(name, name, 3.0) for name in ids]


def test_text_ids_are_not_detected_as_header(read_content_rows):
    assert read_content_rows("ann,Heat\nbob,book\nann,Up\n")[:2] == [
        ("ann", "Heat"),
        ("bob", "book"),
    ]
    assert read_content_rows("guest,book,5\nu1,i1,3\nu2,i2,3\n")[0] == ("guest", "book", 5)
    assert read_content_rows("user1,item1\nuser2,item2\n")[0] == ("user1", "item1")
    assert read_content_rows("0,1,2\n0,2,3\n1,1,4\n")[0] == ("0", "1", 2)


def test_unrated_first_row_is_data(read_content_rows):
    assert read_content_rows("ann,Heat,\nbob,Up,3\nann,Up,4\n")[0] == ("ann", "Heat", None)
    assert read_content_rows("1,2,,900000000\n1,3,4,900000000\n1,4,4,900000000\n")[0][:3] == (
        "1",
        "2",
        None,
    )


def test_merges_equivalent_id_spellings(read_from_content):
    dataset = read_from_content("user,item\n1,Amélie 2\n2,Ame\u0301lie\u00a02\n3, Amélie 2\u200b\n")
    assert dataset.items.ids.to_list() == ["Amélie 2"]


@pytest.mark.parametrize("id_text", ["1050.0", "1.05e+03", "1,050", "1.050", "1 050", "１０５０"])
def test_normalizes_formatted_integer_ids(read_content_rows, id_text):
    assert read_content_rows(f"user;item\n1;7\n1;{id_text}\n") == [("1", "7"), ("1", "1050")]


def test_ids_are_case_sensitive_with_note(read_from_content):
    summary = read_from_content("user,item\nann,1\nAnn,1\n").summary
    assert summary["users"] == 2
    assert "'Ann' and 'ann'" in summary["notes"][0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_reads_non_ascii_row_after_many_ascii_rows(read_content_rows, encoding):
    text = "user,item\n" + "".join(f"{n},x\n" for n in range(5000)) + "Zoë,“€§”\n"
    assert read_content_rows(text.encode(encoding))[-1] == ("Zoë", "“€§”")


def test_finds_invalid_rows_after_sample(read_from_content, read_content_rows):
    leading_rows = "".join(f"{n}::1::3::900000000\n" for n in range(400))
    assert read_content_rows(leading_rows + "a:b::2::4::2020-01-01\n")[-1] == (
        "a:b",
        "2",
        4,
        1577836800,
    )
    with pytest.raises(DataError, match="line 401: the time 'soon'"):
        read_from_content(leading_rows + "1::2::4::soon\n")
    with pytest.raises(DataError, match=r"line 401: .* has 3 columns"):
        read_from_content(leading_rows + "1::2::900000000\n")


def test_options_select_columns(read_content_rows):
    text = "Report\nWas,Wieviel,Wer\n10,4.5,1\n30,2,1\n10,3,2\n"
    assert read_content_rows(text, user_col="wer", item_col="Was", rating_col="Wieviel") == ROWS
    assert read_content_rows(text, user_col=3, item_col="1", rating_col=2) == ROWS
    assert read_content_rows("10,1,4.5\n30,1,2\n10,2,3\n", user_col=2) == ROWS
    assert read_content_rows("a,b\nx,y\n", user_col="b", item_col="a") == [("y", "x")]
    with pytest.raises(DataError, match="no column 'stars' for `rating_col`"):
        read_content_rows(CSV_TEXT, rating_col="stars")


def test_summary_describes_reading(read_from_content):
    summary = read_from_content(
        "Shop\n1;10;4,5;900000000\n1;30;;900000001\n1;10;1;800000000\n"
    ).summary
    assert summary == {
        "rows": 2,
        "events": 3,
        "sessions": 0,
        "event_types": [],
        "users": 1,
        "items": 2,
        "unrated": 1,
        "rating_mean": 4.5,
        "scale": [4.5, 4.5],
        "source": summary["source"],
        "format": "text, separated by semicolons, no header",
        "columns": {
            "user": {"name": "column 1", "why": "by position"},
            "item": {"name": "column 2", "why": "by position"},
            "rating": {"name": "column 3", "why": "by position: its values form a rating scale"},
            "time": {"name": "column 4", "why": "by position: its values are times"},
        },
        "dropped": {"repeated pairs": 1},
        "bad_rows": [],
        "notes": ["Skipped above the table: 'Shop'."],
    }
