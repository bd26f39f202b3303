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


def test_a_scan_obeys_or_refuses_its_options_and_asks_before_a_prune(run):  # noqa: F811
    run("scan new.db corpus --features outline --mirror")
    run("scan new.db corpus --mirror --false-accept-rate 0.05")
    assert run("info new.db --json")[0]["false_accept_rate"] == 0.05
    assert "was not made with mirror=False" in run("scan new.db corpus --no-mirror", status=1)
    Path("list.csv").write_text("path,identity\ncorpus/s0/0.png,ada\n")
    assert "takes no manifest" in run("scan new.db list.csv", status=1)
    run("label new.db ada s0/0.png")
    Path("corpus/s0/0.png").unlink()
    assert "1 missing" in run("scan new.db corpus")
    assert "Pass --yes" in run("scan new.db corpus --prune", status=2)
    assert "(missing)" in run("list new.db ada")
    assert "1 removed" in run("scan new.db corpus --prune --yes")


def test_a_cluster_is_named_as_it_was_shown(run):  # noqa: F811
    run("scan new.db corpus --features outline")
    assert "no cluster was shown" in run("label new.db ada s0/0.png --cluster", status=1)
    keys = run("clusters new.db --json")[0]["keys"]
    subject = int(keys[0][1])
    save(Path(f"corpus/s{subject}/later.png"), shot(subject, 9))
    assert "1 added" in run("scan new.db corpus")
    assert run(f"label new.db ada {keys[-1]} --cluster --json")[0]["keys"][0] == keys[-1]
    assert {sample["key"] for sample in run("list new.db ada --json")} == set(keys)


def test_groups_are_given_to_a_scan_and_corrected(run):  # noqa: F811
    run("scan new.db corpus --features outline --group may")
    assert {row["group"] for row in run("list new.db --unlabelled --json")} == {"may"}
    assert run("update new.db s0/0.png --group june --json")[0]["group"] == "june"
    assert run("update new.db s0/0.png --group= --json")[0]["group"] is None


def test_two_identities_are_distinguished(run):  # noqa: F811
    assert run("distinguish i.db s0 s1 --json") == [{"distinguished": ["s0", "s1"]}]
    assert "marked 's0' and 's1' as different subjects" in run("undo i.db")
