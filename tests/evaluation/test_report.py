from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import polars as pl
import pytest

import reflectrec as rr

TITLE = '<img src=x onerror=alert(1)> {{ 7 * 7 }} "Misérables" & co'
LABEL = "<script>$\\x$ 日本語"


class PageParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.fixture(scope="module")
def report(timestamped_ratings, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    table = timestamped_ratings.with_columns(user=pl.format("</h3><i>{}", "user"))
    titles = timestamped_ratings.select("item", title=pl.lit(TITLE)).unique()
    result = rr.evaluate(table, {LABEL: rr.CRANet(epochs=4)}, items=titles, report=path)
    return result, PageParser(path.read_text(encoding="utf-8"))


def test_report_has_every_section_and_score(report):
    result, page = report
    sections = [attributes["id"] for tag, attributes in page.tags if tag == "section"]
    assert sections == ["comparison", "time", "sparsity", "training", "calibration", "samples"]
    for summary in result, result["time_cut"]:
        for scores in summary["models"].values():
            assert all(f"{value:.4f}" in page.texts for value in scores.values())


def test_titles_ids_and_labels_are_escaped(report):
    _, page = report
    assert {TITLE, LABEL} <= set(page.texts)
    assert any(text.startswith("</h3><i>") for text in page.texts)
    assert not {"script", "i"} & {tag for tag, _ in page.tags}


def test_report_has_no_external_references(report):
    _, page = report
    assert all(attributes.get("href", "#").startswith("#") for _, attributes in page.tags)
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 9
    for source in sources:
        chart = ElementTree.fromstring(b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert LABEL in chart.itertext()
