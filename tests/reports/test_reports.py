from html.parser import HTMLParser

import numpy as np
import pytest

import pyindex
from pyindex import Sample, Samples
from pyindex.cli import main
from pyindex.reports import evaluation_page, query_page
from tests.index.test_kinds import vector
from tests.subjects import QUICK, gallery, save, shot

HOSTILE = '"><script>alert(1)</script>&amp;'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.parametrize(("command", "pictures", "charts"), [("query", 4, 0), ("evaluate", 4, 3)])
def test_a_page_is_self_contained_and_keeps_text_as_text(command, pictures, charts, path, tmp_path):
    with pyindex.build(gallery(8, 3), path, **QUICK | {"height": 2}) as index:
        index.add(shot(1, 5), "s1", HOSTILE, {HOSTILE: HOSTILE})
        index.rename("s1", HOSTILE)
    retouched = shot(1, 5)
    retouched[:4] += 9
    probe = save(tmp_path / "probes/s2/<b>.png", retouched)
    save(tmp_path / "probes/stranger/a.png", shot(99, 0))
    arguments = [probe, "-k", "3"] if command == "query" else [tmp_path / "probes"]
    assert main([*map(str, [command, path, *arguments, "--html", tmp_path / "out.html"])]) == 0

    page = Page((tmp_path / "out.html").read_text())
    assert not {"script", "link"} & set(page.tags)
    assert {HOSTILE, f"{HOSTILE}: {HOSTILE}"} <= set(page.text)
    assert [source[:11] for source in page.sources] == ["data:image/"] * pictures
    assert page.tags.count("svg") == charts
    assert (tmp_path / "out.html").stat().st_mode & 0o777 == 0o600


def test_kinds_without_pictures_get_pages_too(path):
    samples = Samples(np.array([vector(n % 2, n) for n in range(20)]), np.arange(20) % 2)
    with pyindex.build(samples, path, kind="vector") as index:
        probe = vector(1, 99)
        assert "1" in Page(query_page(index, [(probe, index.identify(probe))])).text
        for probes in (None, [Sample(probe, "1")], [Sample(probe, "stranger")]):
            assert "svg" in Page(evaluation_page(index, pyindex.evaluate(index, probes))).tags
