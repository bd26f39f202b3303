"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess

import pytest

from tests.cli.test_cli import ENVIRONMENT
from tests.postgres import free_port
from tests.subjects import ROOT, run_python, save, shot

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NAMES = ["ada", "grace", "grace2", "alan", *(f"person{n}" for n in range(16))]


def examples(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.fixture
def folder(tmp_path):
    for subject, name in enumerate(NAMES):
        for number in range(3):
            save(tmp_path / f"faces/{name}/{number}.png", shot(subject, number))
            save(tmp_path / f"archive/{2021 + number}/{subject}.png", shot(subject, number))
    for subject in range(100, 125):
        save(tmp_path / f"visitors/{subject}.png", shot(subject, 0))
    for name, picture in {
        "probe": shot(0, 8),
        "probe2": shot(0, 9),
        "stranger": shot(99, 0),
    }.items():
        save(tmp_path / f"{name}.png", picture)
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p, "python")], ids=lambda p: p.name)
def test_the_python_examples_run(page, folder):
    run_python(f"os.chdir(sys.argv[1])\n{examples(page, 'python')}", folder)
    assert list(folder.glob("*.db"))


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p, "sh")], ids=lambda p: p.name)
def test_the_shell_examples_run(page, folder, request):
    command, environment = ["bash", "-ec", examples(page, "sh")], os.environ | ENVIRONMENT
    if "curl " in command[-1] and not shutil.which("curl"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("curl is not installed")
    if "pyindex serve" in command[-1]:
        database = request.getfixturevalue("postgres").new_database()
        environment |= {"PYINDEX_DATABASE": database, "PYINDEX_TOKEN": "a-token"}
        environment |= {"PORT": str(free_port()), "no_proxy": "127.0.0.1"}
    shown = subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=200)
    assert "probe.png: ada" in shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for name, anchor in re.findall(r"\]\(([\w/.]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings),
        ]
