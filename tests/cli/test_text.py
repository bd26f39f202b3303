"""Users' names and metadata stay plain text, and their faults give our own errors."""

import logging

import pytest

import pyindex
from pyindex import InputError
from tests.subjects import QUICK, best, gallery, shot


def test_a_file_name_cannot_send_escapes_through_a_warning(corpus, path, caplog):
    (corpus / "s0" / "\x1b[2J\n100%s.png").write_text("junk")
    pyindex.build(corpus, path, skip_bad=True, **QUICK).close()
    logging.getLogger("pyindex").warning("Any %s", "\x9b2J")
    assert r"\x1b[2J\n100%s.png" in caplog.messages[0]
    assert caplog.messages[-1] == r"Any \x9b2J"


def nested(depth):
    value = "inside"
    for level in range(depth - 1):
        value = [value] if level % 2 else {"a": value}
    return {"a": value}


def test_metadata_is_nested_up_to_100_levels(path):
    with pyindex.build(gallery(3, 2), path, **QUICK) as index:
        key = index.add(shot(1, 8), "s1", metadata=nested(100))
        assert index.get(key).metadata == nested(100)
        assert best(index, shot(0, 9), where=nested(100)) == "s1"
        index.add(shot(1, 9), "s1", metadata={"wide": [["[{"]] * 500})
        for depth in (101, 900, 20_000):
            with pytest.raises(InputError, match="over 100 levels"):
                index.add(shot(2, 9), "s2", metadata=nested(depth))
            with pytest.raises(InputError, match=r"where: .* over 100 levels"):
                index.identify(shot(2, 9), where=nested(depth))
