import json
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import pyindex
from pyindex import Cropped, InputError, Sample
from pyindex.cli import cli
from pyindex.configuration import Configuration
from pyindex.readers import memo, sequences
from pyindex.readers.reader import Layout
from pyindex.readers.sequences import SequenceConverter, prepare_sequence
from pyindex.sources.contents import content_hash
from pyindex.sources.manifest import read_manifest

ROWS = np.arange(60)


def signal(seed, width=4):
    return np.random.default_rng(seed).normal(size=(len(ROWS), width)).round(3)


def write(path, header, *columns):
    rows = np.column_stack([np.asarray(column, object) for column in columns])
    path.write_text(header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("seed", range(150))
def test_any_dress_of_a_table_gives_its_signals(seed, tmp_path):
    random = np.random.default_rng(seed)
    values = signal(seed, random.integers(1, 7)).cumsum(axis=0).round(3)
    columns = [(f"c{i}", list(map(str, column))) for i, column in enumerate(values.T)]
    others = [
        ROWS + 7,
        (ROWS + 20) % 32,
        ROWS // 4,
        (ROWS / 30).round(3),
        (ROWS / 50 + random.uniform(0, 0.015, len(ROWS)) + 9 * (ROWS > 40)).round(4),
        1_700_000_000_000 + random.integers(0, 40, len(ROWS)).cumsum(),
        [f"2025-01-31T10:00:{row:02}" for row in ROWS],
        random.choice(["walk", "sit down", ""], len(ROWS)),
    ]
    for i in random.permutation(len(others))[: random.integers(1, 4)]:
        columns.insert(random.integers(len(columns) + 1), (f"列{i}", list(map(str, others[i]))))
    mark, quote = random.choice(list(",;\t")), random.choice(["", '"'])
    rows = [[name for name, _ in columns], *zip(*(cells for _, cells in columns), strict=True)]
    text = "\n".join(mark.join(quote + cell + quote for cell in row) for row in rows)
    text = text.replace(".", ",") if mark != "," and seed % 2 else text
    (tmp_path / "a.csv").write_text(random.choice(["", "Trial 7\n\n", "Trial\nRate: 100\n"]) + text)
    prepared = prepare_sequence(tmp_path / "a.csv")
    assert prepared["channels"].tolist() == [f"c{i}" for i in range(values.shape[1])]
    np.testing.assert_allclose(prepared["frames"], values, rtol=1e-6)


def test_damage_to_a_file_raises_only_our_error(tmp_path):
    random = np.random.default_rng(0)
    table = write(tmp_path / "a.csv", "t,a,b", ROWS[:6], signal(0, 2)[:6])
    np.save(tmp_path / "a.npy", signal(0)[:2])
    for file in (table, tmp_path / "a.npy"):
        whole = file.read_bytes()
        for _ in range(400):
            data = bytearray(whole)
            for place in random.integers(len(data), size=3):
                data[place] = random.choice(list(b",;\t\n\"'({ x-0"))
            file.write_bytes(data[: random.choice([len(data), random.integers(len(data))])])
            with suppress(InputError):
                assert np.isfinite(prepare_sequence(file)["frames"]).all()


@pytest.mark.parametrize(
    ("header", "counters", "names"),
    [
        ("scorer,n,n,n,n\nparts,ear,ear,paw,paw\ncoords,x,y,x,y", 1, "ear x,ear y,paw x,paw y"),
        (
            "Trajectories\n100\n,,Ann:Heel,,Ann:Toe,\nFrame,Sub Frame,X,Y,X,Y\n,,mm,mm,mm,mm",
            2,
            "Heel X,Heel Y,Toe X,Toe Y",
        ),
        ("Devices,,,,,\n100,,,,,\nFrame,Sub Frame,a,b,c,d\n,,N,N,N,N", 2, "a,b,c,d"),
        (
            "Version,1.2,Take,7,Rate,120\n\n,A:Hip,A:Hip,A:Toe,A:Toe\n,1,1,2,2\nFrame,X,Y,X,Y",
            1,
            "Hip X,Hip Y,Toe X,Toe Y",
        ),
        (",0,1,2,3", 1, "0,1,2,3"),
        ("Frame,X,Y,X,Y", 1, "X,Y,X (2),Y (2)"),
        ("t,a,b,c,d\ns,m,deg,N,m/s", 1, "a,b,c,d"),
        ("thumb,index,middle,ring", 0, "thumb,index,middle,ring"),
    ],
)
def test_headers_as_instruments_write_them(header, counters, names, tmp_path):
    file = write(tmp_path / "a.csv", header, *[ROWS, 0 * ROWS][:counters], signal(0))
    prepared = prepare_sequence(file)
    assert ",".join(prepared["channels"]) == names
    np.testing.assert_allclose(prepared["frames"], signal(0), rtol=1e-6)


def test_a_walk_is_no_clock(tmp_path):
    file = write(tmp_path / "a.csv", "x,y", ROWS + np.sin(ROWS / 3), signal(0, 1))
    assert prepare_sequence(file)["channels"].tolist() == ["x", "y"]


def test_short_gaps_are_filled_and_long_ones_refused(tmp_path):
    values = signal(0, 2).astype(object)
    values[5, 0], values[0, 1], values[30:41, 1] = "", "NaN", ""
    file = write(tmp_path / "a.csv", "a,b", values)
    with pytest.raises(InputError, match=r"line 32, column 2 \('b'\).*--columns"):
        prepare_sequence(file)
    frames = prepare_sequence(Cropped(file, (0, 30)))["frames"]
    assert frames[5, 0] == pytest.approx((values[4, 0] + values[6, 0]) / 2)
    assert frames[0, 1] == frames[1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "p\n1,5\n2,25\n",
        "a,b\n1,2 mm\n3,4 mm\n",
        'a,b\n1,"1,234"\n3,999\n',
        "a;b\n1,5;1.200\n3;950\n",
    ],
)
def test_an_ambiguous_number_is_refused_by_line_and_column(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match="line 2, column"):
        prepare_sequence(tmp_path / "a.csv")


@pytest.mark.parametrize("header", ["t,a,b,c", "Title"])
@pytest.mark.parametrize("ramp", [0, 2])
def test_a_channel_that_rises_in_one_file_is_kept_in_all(header, ramp, tmp_path, path):
    files = [write(tmp_path / f"{n}.csv", header, ROWS, signal(n, 3)) for n in range(3)]
    write(files[ramp], header, ROWS, ROWS / 9, signal(ramp, 2))
    with pyindex.build([Sample(f, f.stem) for f in files], path, kind="sequence") as index:
        info = index.info()
        assert (len(info.columns), len(info.columns_left_out)) == (3, 1)
        assert index.search(files[ramp], 1)[0].score == pytest.approx(1)


def test_columns_are_stored_and_shown(tmp_path, path):
    file = write(tmp_path / "a.csv", "t,a,b,c,d", ROWS, signal(0))
    run = CliRunner().invoke
    run(cli, ["create", str(path), "--kind", "sequence", "--columns", "t, 4"])
    with pyindex.open(path) as index:
        key = index.add(file, "ada")
        frames = index.export([key])[0].item.arrays["frames"]
        np.testing.assert_allclose(frames, np.c_[ROWS, signal(0)[:, 2]], rtol=1e-6)
        assert index.identify(file).matches
    shown = " ".join(run(cli, ["info", str(path)]).output.split())
    assert "columns t, c left out a, b, d" in shown
    for wrong in ("a", [], [0], [1.5]):
        with pytest.raises(InputError, match="columns"):
            pyindex.create(tmp_path / "b.db", kind="sequence", columns=wrong)


@pytest.mark.parametrize(
    ("header", "size", "names"),
    [
        ("t,a,b,c,d", 5, "t a b c d"),
        ("time,a,index,c,d", 3, "a c d"),
        ("time,X,Y,X,Y", 5, ""),
        ("t,a,b,c,d\ns,m,deg,N,V", 5, "s m deg N V"),
        ("Title", 5, ""),
    ],
)
def test_a_layout_stored_without_its_left_out_columns_still_fits(header, size, names, tmp_path):
    layout = Layout(size, "channels", tuple(names.split()))
    stored = json.loads(replace(Configuration("sequence"), layout=layout).to_json())
    del stored["columns"], stored["left_out"]
    config = Configuration.from_json(json.dumps(stored))
    reader = config.kind_spec.reader.following(config.layout, config.columns)
    file = write(tmp_path / "a.csv", header, ROWS, signal(0))
    assert reader.prepare(file, "", config.layout)["frames"].shape == (60, size)


def test_a_call_parses_a_file_once_for_all_its_crops(tmp_path, path, monkeypatch):
    parsed, parse = [], sequences._parse
    monkeypatch.setattr(sequences, "_parse", lambda file: parsed.append(file) or parse(file))
    files = [write(tmp_path / f"{n}.csv", "t,a,b,c,d", ROWS, signal(n)) for n in range(2)]
    crops = [Cropped(file, (start, start + 20)) for start in range(40) for file in files]
    samples = [Sample(crop, crop.item.stem, str(n)) for n, crop in enumerate(crops)]
    with pyindex.build(samples, path, kind="sequence") as index:
        before = index.embed(crops)
        assert parsed == files * 2
        write(files[0], "t,a,b,c,d", ROWS, signal(1))
        np.testing.assert_allclose(index.embed(crops)[::2], before[1::2], atol=1e-4)
    assert content_hash(crops[0], memo.FileMemo()) == content_hash(crops[0])
    with ProcessPoolExecutor(1) as pool:
        pyindex.build(samples, tmp_path / "b.db", kind="sequence", executor=pool).close()

    monkeypatch.setattr(memo, "_MOST_BYTES", 1)
    parsed.clear()
    assert all(map(SequenceConverter(), [crops[0], crops[2], crops[1], crops[0]]))
    assert parsed == [files[0], files[1], files[0]]


@pytest.mark.parametrize("kind", ["vector", "spd"])
def test_the_command_line_takes_a_stack(kind, tmp_path, path):
    for name in "abc":
        rows = signal(ord(name))[:3]
        (tmp_path / "g" / name).mkdir(parents=True)
        stack = rows if kind == "vector" else rows[:, None] * rows[..., None] + np.eye(4)
        np.save(tmp_path / f"g/{name}/x.npy", stack)
    new = (tmp_path / "g/c/x.npy").rename(tmp_path / "new.npy")

    def run(*words):
        result = CliRunner().invoke(cli, [*map(str, words), "--json"], catch_exceptions=False)
        return [json.loads(line) for line in result.stdout.splitlines()]

    assert run("build", tmp_path / "g", path, "--kind", kind)[0]["samples"] == 6
    assert len(run("sync", path, tmp_path / "g")[0]["unchanged"]) == 6
    assert run("add", path, new, "--identity", "c")[0]["samples"] == 9
    assert [answer["query"] for answer in run("query", path, new)] == [
        f"{new}#{n}" for n in range(3)
    ]


@pytest.mark.parametrize(
    ("text", "boxes"),
    [
        (
            '"";"path";"identity";"start";"stop"\n"1";"a";"x";1,5;9\n',
            {"a#1.5,9": [1.5, 9]},
        ),
        ('path,identity,bbox\na,x,"[10, 20, 40, 30]"\n', {"a": [10, 20, 50, 50]}),
        (
            "path,identity,BBox\na,x,1 2 4 3\na,y,6 2 4 3\n",
            {"a#1,2,5,5": [1, 2, 5, 5], "a#6,2,10,5": [6, 2, 10, 5]},
        ),
    ],
)
def test_crops_in_a_manifest(text, boxes, tmp_path):
    (tmp_path / "m.csv").write_text(text)
    assert {s.key: s.item.box for s in read_manifest(tmp_path / "m.csv")} == boxes
