import pytest

import pyindex
from pyindex import Cropped, InputError, Sample
from pyindex.sources.manifest import read_manifest
from tests.subjects import QUICK, contents, save, shot


def test_a_folder_as_people_keep_it(corpus, path, tmp_path):
    save(corpus / "s0/2019/trip/A.PNG", shot(0, 5))
    save(corpus / "s1/x.png", shot(1, 5)).rename(corpus / "s1/no_extension")
    (corpus / "s9").symlink_to(save(tmp_path / "elsewhere/0.png", shot(9, 0)).parent)
    (corpus / "s2/loop").symlink_to(corpus)
    junk = [".DS_Store", "README.md", "__MACOSX", "s0/Thumbs.db", "s0/._0.png", "s1/notes.txt"]
    for name in junk:
        (corpus / name).write_text("Pictures of people")
    with pyindex.build(corpus, path, **QUICK) as index:
        assert (len(index), index.counts()["s9"]) == (27, 1)
        assert index.get("s0/2019/trip/A.PNG").group == "2019/trip"
        assert sorted(index.built.ignored) == sorted(str(corpus / name) for name in junk)


def test_a_flat_folder_needs_a_pattern(tmp_path, path):
    for number, name in enumerate(("ada_1.png", "ada_2.png", "grace_h_1.png")):
        save(tmp_path / "flat" / name, shot(len(name), number))
    with pytest.raises(InputError, match=r"ada_1\.png: it is in no identity's folder.*pattern"):
        pyindex.build(tmp_path / "flat", path)
    for wrong, cause in (("(", "no regular expression"), ("ada", "group"), ("(ada)", "grace_h_1")):
        with pytest.raises(InputError, match=cause):
            pyindex.build(tmp_path / "flat", path, pattern=wrong)
    with pyindex.build(tmp_path / "flat", path, pattern=r"(.+)_\d+", **QUICK) as index:
        assert index.counts() == {"ada": 2, "grace_h": 1}


def test_skip_bad_goes_on_and_lists_what_it_left_out(corpus, path, caplog):
    (corpus / "s0/0.png").write_bytes(b"")
    (corpus / "s1/gone.png").symlink_to("nowhere")
    with pyindex.build(corpus, path, skip_bad=True, **QUICK) as index:
        assert len(index) == 23
        assert [m.partition(":")[0] for m in index.built.skipped] == [
            f"{corpus}/s1/gone.png",
            f"{corpus}/s0/0.png",
        ]
    assert len(caplog.records) == 2


@pytest.mark.parametrize(
    "text",
    [
        "path,identity,Site\na/1.png,007,Tromsø\nb/2 x.png,NA,\n",
        "\ufeffPath;IDENTITY;Site\r\na\\1.png;007;Tromsø\r\n;;\r\nb\\2 x.png;NA\r\n\r\n",
        'Staff, 2019,,\n\n Site , identity , path ,\nTromsø, "007", ./a/1.png ,\n,NA,b/2 x.png,',
        "sep=\t\npath\tidentity\tSite\ra/1.png\t007\tTromsø\rb/2 x.png\tNA\t\r",
    ],
)
def test_a_manifest_as_spreadsheets_save_it(text, tmp_path):
    (tmp_path / "m.csv").write_bytes(text.encode())
    assert read_manifest(tmp_path / "m.csv") == [
        Sample(tmp_path / "a/1.png", "007", "a/1.png", {"Site": "Tromsø"}),
        Sample(tmp_path / "b/2 x.png", "NA", "b/2 x.png"),
    ]


def test_a_manifest_can_cut_several_samples_from_one_file(corpus, path):
    manifest = corpus / "m.csv"
    manifest.write_text(
        "path,identity,group,left,top,right,bottom\ns0/0.png,a,g,0,0,16,32\ns0/0.png,b,,,,,\n"
    )
    with pyindex.build(manifest, path, **QUICK) as index:
        assert contents(index) == {"s0/0.png#0,0,16,32": "a", "s0/0.png": "b"}
        (match,) = index.search(Cropped(shot(0, 0), (0, 0, 16, 32)), 1)
        assert (match.identity, match.score, index.get(match.sample).group) == (
            "a",
            pytest.approx(1),
            "g",
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"file,name\na,b", "columns path and identity"),
        (b"path,identity\na,b\nc,", "line 3 has no identity"),
        (b"path,identity\na,Doe, J", "line 2 has more cells"),
        (b"path,identity\na,b\na,c", "lines 2 and 3 both list a"),
        (b"path,identity,Path\na,b,c", "two columns"),
        (b"path,identity\na,Tr\xf8nd", "not UTF-8"),
        (b'path,identity\na,"b\nc,d\n', "not CSV"),
        (b"path,identity,left,top,right,bottom\na,b,1,2,,", "line 2: left"),
        (b"path;identity;start;stop\na;b;1,5;1.200", "line 2, column stop"),
        (b"path,identity,bbox\na,b,0.1 0.1 0.5 0.5", "line 2, column bbox"),
        (b"path,identity\nmissing.png,b", r"missing\.png: cannot be read"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(text, cause, tmp_path, path):
    (tmp_path / "m.csv").write_bytes(text)
    with pytest.raises(InputError, match=cause):
        pyindex.build(tmp_path / "m.csv", path)
