import json
import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image

import pyindex
from pyindex.cli import main
from pyindex.cli.common import cli
from tests.subjects import QUICK, ROOT, contents, save, shot

ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.fixture
def run(capsys, corpus, monkeypatch):
    """Runs a command beside `corpus`, `i.db` and `probe.png`, and returns what it printed."""
    monkeypatch.chdir(corpus.parent)
    pyindex.build(corpus, "i.db", **QUICK).close()
    save(Path("probe.png"), shot(2, 9))

    def run(line, *more, status=0):
        assert main([*line.split(), *more]) == status
        out, err = capsys.readouterr()
        if status in (1, 2):
            assert (out, err.count("\n")) == ("", 1)
            return err
        assert err == ""
        return [json.loads(line) for line in out.splitlines()] if "--json" in line else out

    return run


def test_build_and_query(run):
    assert "24 samples of 8 identities" in run("build corpus new.db")
    assert run("query new.db probe.png").startswith("probe.png: s2 ")
    first, second = run("query new.db probe.png corpus/s5/0.png -k 2 --json")
    assert (first["query"], first["identity"], second["identity"]) == ("probe.png", "s2", "s5")
    assert [list(match) for match in first["matches"]] == [["identity", "score", "sample"]] * 2
    assert run("query i.db probe.png --among s1 --json")[0]["identity"] is None
    assert run("query i.db probe.png --among s1 --closed-set --json")[0]["identity"] == "s1"
    assert len(run("query i.db probe.png probe.png --together --json")) == 1
    assert len(run("search i.db probe.png -k 4 --json")[0]["matches"]) == 4
    assert run("verify i.db probe.png s2").startswith("accepted")
    assert run("verify i.db probe.png s3 --json", status=3)[0]["accepted"] is False


def test_an_index_is_managed_from_the_command_line(run):
    run("create new.db --features outline --no-auto-refit")
    assert len(run("add new.db corpus --json")[0]["keys"]) == 24
    run("add new.db probe.png --identity ada --key k --metadata site=oslo --metadata age=36")
    run("update new.db k --identity s2 --metadata site=rome --unset age")
    assert run("get new.db k --thumbnail k.png --json")[0]["metadata"] == {"site": "rome"}
    with Image.open("k.png") as thumbnail:
        assert thumbnail.size == (32, 32)
    assert run("search new.db probe.png --where site=rome").split()[1::2] == ["s2", "k"]
    run("rename new.db s0 first")
    run("merge new.db s1 first")
    run("remove new.db s2/0.png s2/1.png")
    assert "--yes" in run("remove new.db --identity s3", status=2)
    assert len(run("remove new.db --identity s3 --yes --json")[0]["removed"]) == 3
    assert [list(row.values()) for row in run("list new.db --json")[:2]] == [
        ["first", 6],
        ["s2", 2],
    ]
    assert run("list new.db s2").split() == ["s2/2.png", "s2", "k", "s2", "site=rome"]
    assert run("sync new.db corpus --dry-run --json")[0]["added"] == []  # Removed stays removed.
    run("configure new.db --false-accept-rate 0.05")
    run("refit new.db --dimension 12")
    assert "12 (set by hand)" in run("info new.db")
    (info,) = run("refit new.db --auto dimension --json")
    assert (info["samples"], info["false_accept_rate"], info["set_by_hand"]) == (20, 0.05, {})
    assert run("backup new.db b.db --json") == [{"database": "b.db", "samples": 20}]
    assert run("check b.db --json") == [{"ok": True, "problems": [], "repaired": []}]


def test_a_sync_that_would_remove_most_of_a_corpus_asks_first(run, corpus):
    for file in sorted(corpus.rglob("*.png"))[3:]:
        file.unlink()
    assert "Remove 21 of" in run("sync i.db corpus", status=2)
    assert "21 removed" in run("sync i.db corpus --yes")


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("build corpus i.db", 1, "i.db: it already exists"),
        ("build nowhere x.db", 1, "nowhere: cannot be read"),
        ("build corpus no/such/x.db", 1, "no/such/x.db: cannot be written"),
        ("query probe.png probe.png", 1, "probe.png: it is not a pyindex database"),
        ("query i.db i.db", 1, "i.db: it is not an image"),
        ("search i.db corpus", 1, "corpus: cannot be read"),
        ("get i.db s0/0.png --thumbnail no/such.png", 1, "no/such.png: No such file"),
        ("query i.db probe.png -k many", 2, "many"),
        ("query i.db probe.png --where site", 2, "NAME=VALUE"),
        ("info", 2, "PYINDEX_DATABASE"),
    ],
)
def test_a_failure_is_one_line_with_its_cause(run, line, status, cause):
    assert cause in run(line, status=status)


def test_names_cannot_steer_the_terminal(run):
    run("rename i.db s2", "\x1b[2Jevil\nname")
    assert r"probe.png: \x1b[2Jevil\nname " in run("query i.db probe.png")


@pytest.mark.parametrize("name", sorted(cli.commands))
def test_every_command_has_an_example_and_is_documented(name, capsys):
    assert main([name, "--help"]) == 0
    assert f"  pyindex {name} " in capsys.readouterr().out
    assert f"`pyindex {name} " in (ROOT / "docs/commands.md").read_text()


def test_progress_is_shown_on_a_terminal(corpus, path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, "-m", "pyindex", "build", corpus, path, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert b"reading" in shown
    assert json.loads(done.stdout)["samples"] == 24


def test_the_admin_scripts_sync_back_up_and_restore(corpus, place, tmp_path):
    def script(name, *arguments):
        environment = os.environ | ENVIRONMENT | {"PYINDEX_DATABASE": place}
        subprocess.run([ROOT / "examples" / name, *arguments], env=environment, check=True)

    with pyindex.build(corpus, place, **QUICK) as index:
        before = contents(index)
        script("backup_and_restore.sh", "backup", tmp_path / "backups")
        save(corpus / "s9/0.png", shot(9, 0))
        script("nightly_sync.sh", corpus)
        assert contents(index) == before | {"s9/0.png": "s9"}
        script("backup_and_restore.sh", "restore", *(tmp_path / "backups").iterdir())
        assert contents(index) == before
