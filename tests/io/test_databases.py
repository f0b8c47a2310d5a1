"""SQLite and PostgreSQL as sources. The PostgreSQL tests need REFLECTREC_POSTGRES_URL."""

import gzip
import json
import os
import socket
import sqlite3
import stat
import sys
import traceback
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, urlsplit
from uuid import UUID, uuid4

import pytest

import reflectrec as rr
from reflectrec.errors import DataError, SettingsError
from reflectrec.io.formats import databases
from reflectrec.io.options import ReadOptions
from reflectrec.io.read import read_dataset, read_titles
from reflectrec.serialization.database_urls import redact_password

ROWS = [("1", "10", 4.5), ("1", "30", 2.0), ("2", "10", 3.0)]
RATINGS_SQL = (
    'CREATE TABLE ratings ("user" integer, item text, rating real);'
    "INSERT INTO ratings VALUES (1, '10', 4.5), (1, '30', 2), (2, '10', 3);"
)
ITEMS_SQL = "CREATE TABLE items (id text, title text); INSERT INTO items VALUES ('i1', 'Up');"
# Each contains the fragments `hunter` and `2secret`.
PASSWORDS = [f"hunter{symbol}2secret" for symbol in ("", "@", "/", "#", "?", ":", "&", " ", "%")]


def read_rows(source, query=None, **options):
    return read_dataset(source, ReadOptions(query=query, **options)).to_frame().rows()


def assert_has_no_password(text):
    assert "hunter" not in text
    assert "2secret" not in text


def format_exception_chain(error):
    """Format `error` with every chained exception, including the suppressed ones."""
    messages = traceback.format_exception_only(error)
    if (cause := error.__cause__ or error.__context__) is not None:
        messages.append(format_exception_chain(cause))
    return "".join(messages)


@pytest.fixture
def create_sqlite(tmp_path):
    """A function that runs an SQL script in a new database and returns its URL."""

    def create_database(script, name="shop.db"):
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.executescript(script)
        return f"sqlite:///{quote(str(tmp_path / name))}"

    return create_database


@pytest.fixture
def execute_postgres():
    """A function that runs statements on the test server, by default in its own database."""
    if not (server_url := os.environ.get("REFLECTREC_POSTGRES_URL")):
        pytest.skip("REFLECTREC_POSTGRES_URL does not name a PostgreSQL server")
    from adbc_driver_postgresql import dbapi

    def execute_script(script, url=server_url):
        with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            for statement in filter(str.strip, script.split(";")):
                cursor.execute(statement)
        return url

    return execute_script


@pytest.fixture
def create_postgres(execute_postgres):
    """A function that runs an SQL script in a new database and returns its URL."""
    name = f"reflectrec_{uuid4().hex}"
    url = urlsplit(execute_postgres(f"CREATE DATABASE {name}"))._replace(path=f"/{name}").geturl()
    yield lambda script: execute_postgres(script, url)
    execute_postgres(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def create_database(request):
    return request.getfixturevalue(f"create_{request.param}")


@pytest.fixture
def unused_address():
    """A loopback address that this test has bound, and that refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.mark.parametrize(
    "query",
    [
        None,
        "SELECT * FROM ratings",
        "SELECT * FROM ratings;\n",
        "-- all\nSELECT * FROM ratings; -- done",
        "SELECT * FROM ratings -- done",
        "SELECT * FROM ratings WHERE item <> ';--?%s'",
        'WITH r AS (SELECT * FROM ratings) SELECT rating, item, "user", 1 AS n, 2 AS n FROM r',
    ],
)
def test_reads_query_or_conventional_table(create_database, query):
    assert read_rows(create_database(RATINGS_SQL + ITEMS_SQL), query) == ROWS


def test_keeps_order_of_query(create_database):
    url = create_database(RATINGS_SQL)
    query = "SELECT 1 AS user_id, 1 AS item, rating FROM ratings ORDER BY rating "
    assert read_rows(url, query + "ASC") == [("1", "1", 4.5)]
    assert read_rows(url, query + "DESC") == [("1", "1", 2.0)]


def test_selects_table_or_lists_tables(create_database):
    url = create_database(RATINGS_SQL.replace("ratings", '"My ""Log"""'))
    assert read_rows(url) == ROWS
    create_database("CREATE TABLE notes (line text);")
    with pytest.raises(DataError, match=r'several tables \(.*My ""Log.*notes.*`query`'):
        read_rows(url)
    with pytest.raises(DataError, match="table or view must be named items"):
        read_titles(url)
    create_database(ITEMS_SQL)
    assert read_titles(url).rows() == [("i1", "Up")]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM ratings RETURNING *",
        "WITH d AS (DELETE FROM ratings RETURNING *) SELECT * FROM d",
        "SELECT 1; COMMIT; DELETE FROM ratings",
        "DROP TABLE ratings",
        "SELECT * FROM absent",
        "",
    ],
)
def test_rejects_statement_that_is_not_a_valid_select(create_database, query):
    url = create_database(RATINGS_SQL)
    with pytest.raises(DataError, match=r"Cannot query .*single valid SELECT"):
        read_rows(url, query)
    assert read_rows(url) == ROWS


def test_reports_bad_row_and_empty_result(create_database):
    url = create_database(RATINGS_SQL + "INSERT INTO ratings VALUES (NULL, '5', 1.5);")
    with pytest.raises(DataError, match=r"row 4: ',5,1.5' has no user"):
        read_rows(url)
    assert read_rows(url, skip_bad_rows=True) == ROWS
    with pytest.raises(DataError, match="no rows of data"):
        read_rows(url, "SELECT * FROM ratings WHERE rating > 9")


def test_sqlite_keeps_values_whose_type_changes_late(create_sqlite, read_content_rows):
    key = UUID(int=2**100 + 12345)
    url = create_sqlite(
        "CREATE TABLE log (user, item, rating, time, image);"
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)"
        f"INSERT INTO log SELECT i, {2**60 + 1}, NULL, 1700000000, NULL FROM n;"
        "INSERT INTO log VALUES ('007', 1234567890123457.0, 3.123456789, '2024-01-31', x'ff00'),"
        f"(x'{key.hex}', 5, '4,5', 1700000000, 1), (x'00ff', 5, 4, NULL, 'a');"
    )
    lines = [f"{user},{2**60 + 1},,1700000000" for user in range(1, 3001)]
    lines += [
        "007,1234567890123457,3.123456789,2024-01-31",
        f'{key},5,"4,5",1700000000',
        "00ff,5,4,",
    ]
    assert read_rows(url) == read_content_rows("\n".join(["user,item,rating,time", *lines]))


def test_sqlite_paths(create_sqlite, tmp_path, monkeypatch, write_file):
    monkeypatch.chdir(tmp_path)
    url = create_sqlite("PRAGMA journal_mode = WAL;" + RATINGS_SQL, "a #1.db")
    for source in url, "sqlite:///a #1.db", "a #1.db", tmp_path / "a #1.db":
        assert read_rows(source, "SELECT * FROM ratings") == ROWS
    create_sqlite(RATINGS_SQL, write_file("", "export/shop.db"))
    assert read_rows("export", "SELECT * FROM ratings") == ROWS
    with pytest.raises(DataError, match=r"absent\.db: no such file"):
        read_rows("sqlite:///absent.db")
    assert not Path("absent.db").exists()
    with pytest.raises(DataError, match="sqlite:///PATH"):
        read_rows("sqlite://absent.db")
    with pytest.raises(DataError, match=r"Cannot connect to .*not a database"):
        read_rows(f"sqlite:///{write_file('user,item' * 50)}")
    with pytest.raises(DataError, match="path of its uncompressed file"):
        read_rows(write_file(gzip.compress(Path("a #1.db").read_bytes())))


def test_names_missing_extra(create_sqlite, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_manager", None)
    with pytest.raises(SettingsError, match="'database' extra"):
        read_rows(create_sqlite(RATINGS_SQL))


def test_query_requires_database_except_for_later_table(create_sqlite, write_file):
    path, query = write_file("user,item,rating\n2,30,4\n"), "SELECT * FROM ratings"
    with pytest.raises(DataError, match=r"`query` is set, but .* is not a database"):
        read_rows(path, query)
    model = rr.train(create_sqlite(RATINGS_SQL), "bias", query=query)
    assert len(model.predict(path, query=query)) == 1


@pytest.mark.parametrize(
    ("user", "item", "rating", "time", "expected"),
    [
        (
            "9007199254740993::bigint",
            "12345678901234567890123::numeric",
            "4.50::numeric(3, 2)",
            "'2024-01-31 05:30:00+05:30'::timestamptz",
            ("9007199254740993", "12345678901234567890123", 4.5, 1706659200),
        ),
        (
            f"'{UUID(int=171)}'::uuid",
            "'happy'::mood",
            "3.7::real",
            "'2024-02-01'::date",
            (str(UUID(int=171)), "happy", 3.7, 1706745600),
        ),
        (
            "'10.0.0.1'::inet",
            "42.00::numeric",
            "true",
            "'2024-02-01 00:00:01'::timestamp",
            ("10.0.0.1/32", "42", 1.0, 1706745601),
        ),
        ("'é'::char(4)", "'\\x00ff'::bytea", "4::int2", "1706745600", ("é", "00ff", 4, 1706745600)),
    ],
)
def test_postgres_types(create_postgres, user, item, rating, time, expected):
    url = create_postgres("CREATE TYPE mood AS ENUM ('happy');")
    url += "?options=-c%20DateStyle%3DSQL,DMY%20-c%20TimeZone%3DAsia/Tokyo"
    unused_columns = "'{}'::json a, '[1]'::jsonb b, ARRAY[[1], [2]] c, row(1, 2) d, point(1, 2) e"
    query = f"SELECT {user} user_id, {item} item, {rating} rating, {time} ts, {unused_columns}"
    assert read_rows(url, query) == [expected]
    assert read_rows(url.replace("postgresql:", "postgres:"), query) == [expected]


def test_postgres_infinite_time_is_a_bad_row(create_postgres):
    with pytest.raises(DataError, match="the time 'infinity'"):
        read_rows(create_postgres(""), "SELECT 1 user_id, 2 item, 'infinity'::timestamptz ts")


def test_postgres_function_cannot_write(create_postgres):
    url = create_postgres(
        RATINGS_SQL + "CREATE FUNCTION clear_ratings() RETURNS SETOF ratings LANGUAGE sql "
        "AS 'DELETE FROM ratings RETURNING *';"
    )
    with pytest.raises(DataError, match="read-only transaction"):
        read_rows(url, "SELECT * FROM clear_ratings()")
    assert read_rows(url) == ROWS


def test_postgres_accepts_raw_and_encoded_passwords(create_postgres, execute_postgres):
    url = urlsplit(create_postgres(RATINGS_SQL + "GRANT SELECT ON ratings TO PUBLIC;"))
    role, location = f"reader_{uuid4().hex}", f"{url.hostname}:{url.port}{url.path}"
    password = "hunter@/#?:& %2secret"
    execute_postgres(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    try:
        for text in password, quote(password, safe=""):
            for source in (
                f"postgresql://{role}:{text}@{location}",
                f"postgresql://{location}?user={role}&password={text}&sslmode=prefer",
            ):
                dataset = read_dataset(source)
                assert dataset.to_frame().rows() == ROWS
                assert_has_no_password(json.dumps(dataset.summary))
        with pytest.raises(DataError, match="password authentication failed") as error_info:
            read_dataset(f"postgresql://{role}:hunter2secret@{location}")
        assert_has_no_password(format_exception_chain(error_info.value))
    finally:
        execute_postgres(f"DROP ROLE {role}")


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize(
    "template",
    [
        "postgresql://ann:{password}@{address}/shop",
        "postgres://ann:{password}@{address}/shop?absent=1",
        "postgresql://ann@{address}/shop?password={password}&sslmode=disable",
        "postgresql://ann@{address}/shop?sslmode=disable?password={password}",
        "postgresql://{address}/shop&password={password}",
        "postgresql:/ann:{password}@{address}/shop",
        "postgresql+psycopg2://ann:{password}@{address}/shop",
        "jdbc:postgresql://{address}/shop?user=ann&password={password}",
        "mysql://ann:{password}@{address}/shop",
        "ann:{password}@{address}/shop",
        "host={address} password='{password}' dbname=shop",
        "Server={address};Pwd={password}",
    ],
)
def test_error_has_no_password(template, password, unused_address):
    with pytest.raises(DataError) as error_info:
        read_dataset(template.format(password=password, address=unused_address))
    assert_has_no_password(format_exception_chain(error_info.value))


@pytest.mark.parametrize(
    "text", ["ratings.csv", "https://example.com:8080/a.csv", r"C:\a@b.csv", "a@b", "12:30.csv"]
)
def test_redaction_keeps_text_without_password(text):
    assert redact_password(text) == text


@pytest.mark.parametrize(
    "arguments",
    [
        ["{url}"],
        ["inspect", "{url}"],
        ["inspect", "a.csv", "{url}"],
        ["inspect", "host=a", "password=hunter2secret"],
        ["info", "{url}"],
        ["train", "a.csv", "-o", "m.rrec", "--seed={url}"],
        ["train", "a.csv", "-o", "m.rrec", "--config", "{url}"],
        ["evaluate", "a.csv", "--test", "{url}", "--test", "{url}2"],
    ],
)
def test_command_line_error_has_no_password(run_command, unused_address, arguments):
    url = f"postgresql://ann:hunter/2secret@{unused_address}/shop"
    result = run_command(*(argument.format(url=url) for argument in arguments))
    assert result.status == 2
    assert_has_no_password(result.out + result.err)


def test_connection_to_unresponsive_server_times_out(monkeypatch):
    monkeypatch.setitem(databases._POSTGRES_PARAMETERS, "connect_timeout", 1)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        pytest.raises(DataError, match=r"Cannot connect to .*timeout expired"),
    ):
        read_dataset(f"postgresql://127.0.0.1:{server.getsockname()[1]}/shop")


def test_commands_read_database_and_store_no_url(
    create_database, two_cluster_ratings, run_command, tmp_path, write_file
):
    values = ", ".join(map(repr, two_cluster_ratings.rows()))
    url = create_database(
        "CREATE TABLE review_log (user_id text, item text, rating real);"
        f"INSERT INTO review_log VALUES {values};" + ITEMS_SQL
    )
    source = url, "--query", "SELECT * FROM review_log"
    history = (
        "--history",
        url,
        "--query",
        "SELECT item, rating FROM review_log WHERE user_id = 'u1'",
    )
    directory, test_path = tmp_path / "output", write_file("user,item,rating\nnew,i1,4\n")
    directory.mkdir()
    model_path, model = directory / "m.rrec", ("--model", "bias")
    outputs = []
    for arguments in (
        ["inspect", *source, "--json"],
        ["train", *source, *model, "--items", url, "-o", model_path, "--json"],
        ["train", *source, *model, "-o", model_path, "--checkpoint", directory / "checkpoint"],
        ["evaluate", *source, *model, "--test", test_path, "--report", directory / "report.html"],
        ["tune", *source, *model, "--trials", 1, "-o", directory / "bias.toml"],
        ["update", model_path, *source, "-o", directory / "updated.rrec"],
        ["predict", model_path, *source],
        ["recommend", model_path, *history],
    ):
        result = run_command(*arguments)
        assert result.status == 0, result.err
        outputs.append((result.out + result.err).encode())
    outputs += [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
    if password := urlsplit(url).password:
        assert not any(password.encode() in output for output in outputs)
    for text in "review_log", url.rpartition("/")[2]:
        assert text.encode() not in model_path.read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_model_of_private_database_is_private(create_database, tmp_path_factory):
    url = create_database(RATINGS_SQL)
    if url.startswith("sqlite"):
        Path(url.removeprefix("sqlite:///")).chmod(0o600)
    path = tmp_path_factory.mktemp("public") / "m.rrec"
    rr.train(url, "bias").save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_output_cannot_overwrite_sqlite_file(create_sqlite, run_command, tmp_path):
    url = create_sqlite(RATINGS_SQL)
    assert "is also an input" in run_command("train", url, "-o", tmp_path / "shop.db").err
    assert read_rows(url) == ROWS
