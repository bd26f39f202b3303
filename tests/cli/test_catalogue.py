import csv
import io
from pathlib import Path

from pyindex.cli import main
from tests.cli.test_cli import run  # noqa: F401
from tests.subjects import save, shot


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_from_a_pile_to_a_table(run):  # noqa: F811
    for _ in range(2):  # The command that made the index can be repeated.
        assert "24 unlabelled" in run("scan new.db corpus --features outline")
    assert "has the kind image" in run("scan new.db corpus --kind spd", status=1)
    keys = run("clusters new.db --json --limit 1")[0]["keys"]
    assert run(f"label new.db ada {keys[0]} --cluster --json")[0]["keys"] == keys
    assert len(run("suggestions new.db --json")) == len(run("list new.db --unlabelled --json"))
    run("rename new.db ada", "=cmd|' /C calc'!A0")
    rows = table(run("list new.db --samples --csv"))
    assert {row["identity"] for row in rows} == {"'=cmd|' /C calc'!A0"}
    assert {row["source"] for row in rows} == {str(Path("corpus", key).resolve()) for key in keys}
    assert "renamed 'ada'" in run("undo new.db")
    assert "(undone)" in run("history new.db --limit 1")
    run(f"unlabel new.db {keys[0]}")
    assert run("list new.db --json") == [{"identity": "ada", "samples": len(keys) - 1}]


def test_a_folder_is_queried_past_its_bad_files(run, capsys):  # noqa: F811
    for subject in (1, 2):
        save(Path(f"probes/{subject}/a.png"), shot(subject, 9))
    Path("probes/cut.png").write_bytes(Path("probe.png").read_bytes()[:99])
    assert "cut.png" in run("query i.db probes", status=1)
    assert "does not end in .csv" in run("query i.db --csv probe.png probes", status=2)
    assert main(["query", "i.db", "probes", "--skip-bad", "--csv", "out.csv"]) == 0
    rows = table(Path("out.csv").read_text("utf-8-sig"))
    assert [(row["query"], row["best"]) for row in rows] == [
        ("probes/1/a.png", "s1"),
        ("probes/2/a.png", "s2"),
    ]


def test_conditions_take_ranges(run):  # noqa: F811
    for age in (1, 2, 3):
        run(f"update i.db s{age}/0.png --metadata age={age}")
    found = run("list i.db --where age>1 --where age<=3 --where added>=2020-01-01 --json")
    assert [sample["key"] for sample in found] == ["s2/0.png", "s3/0.png"]
    assert "expected numbers, or times" in run("list i.db --where age>old", status=1)
