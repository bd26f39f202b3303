"""A user's ONNX file gets the input that it expects, and no output is taken on a guess."""

import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image
from skimage import data as photos

import pyindex
from pyindex import InputError, NetworkError, Sample
from pyindex.cli import main
from tests.subjects import ROOT, best, gallery, shot


def write_graph(path, outputs, body, image="float[1, 3, H, W]"):
    header = '<ir_version: 8, opset_import: ["": 13]>'
    onnx.save(
        onnx.parser.parse_model(f"{header} net ({image} x) => ({outputs}) {{ {body} }}"), path
    )
    return path


def stored(item, path, **options):
    with pyindex.create(path, overwrite=True, **options) as index:
        return next(index.prepare([Sample(item, "a")])).item.arrays


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(1 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, -0.406 / 0.225]),
        ({"input_range": (0, 255)}, [255, 51, 0]),
        ({"input_range": (-1, 1), "input_order": "bgr"}, [-1, -0.6, 1]),
        ({"input_mean": 0.5, "input_std": (1, 0.5, 0.25)}, [0.5, -0.6, -2]),
    ],
)
def test_the_input_is_scaled_as_asked(options, expected, tmp_path, path):
    file = write_graph(tmp_path / "a.onnx", "float[1, N] y", "y = Flatten(x)")
    picture = Image.new("RGB", (30, 30), (255, 51, 0))
    vector = stored(picture, path, features=file, input_size=(2, 5), **options)["vector"]
    np.testing.assert_allclose(vector, np.repeat(expected, 10), atol=1e-5)


def test_the_options_are_stored_and_shown(tmp_path, corpus, path, capsys):
    file = write_graph(tmp_path / "a.onnx", "float[1, N] y", "y = Flatten(x)")
    options = ["--features", str(file), "--input-size", "6", "--input-range=-1,1"]
    assert main(["build", str(corpus), str(path), *options]) == main(["info", str(path)]) == 0
    shown = {tuple(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {("input_size", "6,6"), ("input_range", "-1,1"), ("outputs", "y")} <= shown
    with pyindex.open(path) as index:
        assert best(index, shot(3, 9)) == "s3"


@pytest.mark.parametrize(
    ("outputs", "body", "named"),
    [
        ("float[1, N] logits", "logits = Flatten(x)", "logits"),
        ("float[1, N] a, float[1, N] b", "a = Flatten(x) b = Relu(a)", "b"),
        ("float[1, 3, 1, 1] y", "y = GlobalAveragePool(x)", "y"),
    ],
)
def test_an_output_in_doubt_must_be_named(outputs, body, named, tmp_path, path):
    options = {"features": write_graph(tmp_path / "a.onnx", outputs, body), "input_size": 4}
    for guess in ({}, {"outputs": "missing"}):
        with pytest.raises(NetworkError, match=rf"a\.onnx: its outputs are .*{named} \("):
            pyindex.create(path, **options, **guess)
    assert len(stored(shot(0, 0), path, outputs=named, **options)["vector"]) in (3, 48)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 3, 1]])
def test_a_feature_map_is_read_with_its_channels_first_or_last(order, tmp_path, path):
    body = f"wide = Concat<axis = 1>(x, x, x, x, x, x) y = Transpose<perm = {order}>(wide)"
    file = write_graph(tmp_path / "a.onnx", "float[A, B, C, D] y", body)
    arrays = stored(shot(0, 0), path, features=file, input_size=7)
    assert (arrays["vector"].shape, arrays["last"].shape) == ((18,), (1, 18 * 19 // 2))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_size": 9}, "takes 4x4"),
        ({"input_range": 255}, "expected 2 numbers"),
        ({"input_std": 0}, "above 0"),
        ({"precision": "int8"}, "takes no such option"),
        ({"features": "auto", "input_size": 4}, "option of networks"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, cause, tmp_path, path):
    file = write_graph(tmp_path / "a.onnx", "float[1, N] y", "y = Flatten(x)", "float[1, 3, 4, 4]")
    with pytest.raises((InputError, NetworkError), match=cause):
        pyindex.create(path, **{"features": file} | options)


def test_pixels_take_over_from_a_network_that_sees_nothing(path):
    def blind(picture):
        return np.random.default_rng(np.asarray(picture).sum()).normal(size=32)

    with pyindex.build(gallery(8, 4), path, features=blind) as index:
        assert [best(index, shot(subject, 9)) for subject in range(8)] == sorted(index.identities())


@pytest.mark.networks("timm", "onnxscript")
def test_the_example_brings_a_timm_model(tmp_path, path):
    command = [sys.executable, ROOT / "examples/export_timm.py", "resnet18.a1_in1k", "net.onnx"]
    printed = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    options = shlex.split(printed.replace("net.onnx", str(tmp_path / "net.onnx")))
    assert main(["create", str(path), *options]) == 0
    with pyindex.open(path) as index:
        index.add_many(
            [Sample(getattr(photos, n)(), n) for n in ("astronaut", "chelsea", "coffee")]
        )
        assert best(index, photos.chelsea()[50:, :-60]) == "chelsea"
        assert index.export(["sample-1"])[0].item.arrays["vector"].shape == (512,)
