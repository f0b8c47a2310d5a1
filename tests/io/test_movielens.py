"""MovieLens downloads, from a local HTTP server."""

import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from reflectrec.errors import DataError
from reflectrec.io import movielens
from reflectrec.io.read import read_dataset


@pytest.fixture
def server(tmp_path, monkeypatch):
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    with zipfile.ZipFile(site_directory / "ml-1m.zip", "w") as archive:
        archive.writestr("ml-1m/ratings.dat", "1::73::5::978300760\n2::73::3::978302109\n")
        archive.writestr("ml-1m/movies.dat", "73::Misérables, Les::Drama\n".encode("latin-1"))
        archive.writestr("ml-1m/users.dat", "1::F::1::10::48067\n")
        archive.writestr("ml-1m/split_ratings.sh", "#!/bin/sh")
        archive.writestr("ml-1m/README", "Terms")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            httpd.request_count += 1

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=site_directory)) as httpd:
        httpd.request_count, httpd.archive = 0, site_directory / "ml-1m.zip"
        checksum = hashlib.md5(httpd.archive.read_bytes()).hexdigest()
        monkeypatch.setitem(movielens.CHECKSUMS, "ml-1m", f"md5:{checksum}")
        monkeypatch.setattr(movielens, "BASE_URL", f"http://127.0.0.1:{httpd.server_port}/")
        monkeypatch.setenv("REFLECTREC_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield httpd
        httpd.shutdown()


def test_downloads_archive_once(server, capsys):
    for _ in range(2):
        dataset = read_dataset("ml-1m")
        assert dataset.to_frame().row(0) == ("1", "73", 5, 978300760)
        assert dataset.items.ids.to_list() == ["73"]
        assert dataset.item_attributes.get_column("title").values.to_list() == ["Misérables, Les"]
    assert server.request_count == 1
    assert capsys.readouterr().out == ""


def test_replaces_corrupt_cached_archive(server):
    movielens.fetch_archive("ml-1m").write_bytes(b"truncated")
    assert len(read_dataset("ml-1m")) == 2


def test_discards_download_with_wrong_checksum(server, tmp_path):
    server.archive.write_bytes(b"something else")
    with pytest.raises(DataError, match="failed its checksum"):
        read_dataset("ml-1m")
    assert not list((tmp_path / "cache").iterdir())


def test_download_error_explains_manual_installation(server, tmp_path):
    with pytest.raises(DataError, match="returned HTTP 404"):
        read_dataset("ml-100k")
    server.shutdown()
    server.server_close()
    with pytest.raises(DataError, match=r"cannot be reached\. Download http.* put it at .*1m\.zip"):
        read_dataset("ml-1m")
    server.archive.rename(tmp_path / "cache" / "ml-1m.zip")
    assert len(read_dataset("ml-1m")) == 2


def test_local_directory_takes_precedence_over_name(server, write_file):
    write_file("7::8::4::978300760\n", "ml-1m/ratings.dat")
    assert read_dataset("ml-1m").users.ids.to_list() == ["7"]
    assert server.request_count == 0
