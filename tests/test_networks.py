import json
import os
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from PIL import Image
from skimage import data as photos

import pyindex
from benchmarks import protocols
from pyindex import Cropped, InputError, NetworkError, Sample
from pyindex.cli import main
from pyindex.inputs.networks import network
from tests.subjects import best, gallery, run_python, shot


def require(module):
    if not find_spec(module):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{module} is not installed")


def small_pixels(picture):
    return np.asarray(picture.convert("L").resize((8, 8)), float).ravel() - 128


def write_onnx(path, seed):
    weights = np.random.default_rng(seed).normal(size=(12, 3, 8, 8)).astype(np.float32)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        net (float[N, 3, 32, 32] x) => (float[N, 192] embedding, float[N, 12, 4, 4] map) {
            map = Conv<strides = [8, 8]>(x, w)
            embedding = Flatten(map)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)
    return path


def test_a_callable_is_given_again_on_opening_and_no_other_is_accepted(place):
    with pyindex.build(gallery(8, 3), place, features=small_pixels) as index:
        assert index.identify(shot(3, 9)).identity == "s3"
    with pyindex.open(place) as index:
        index.refit()
        assert (index.get("s0/0.png").thumbnail.size, index.check().ok) == ((32, 32), True)
        with pytest.raises(NetworkError, match="features="):
            index.identify(shot(3, 9))
        with pytest.raises(InputError, match="original images"):
            index.refit(features="aligned")
    with pyindex.open(place, features=small_pixels) as index:
        index.add(shot(20, 0), "new")
        assert best(index, shot(20, 1)) == "new"
    with pyindex.open(place, features=lambda picture: small_pixels(picture)[::-1]) as index:
        for use in (index.identify, lambda item: index.add(item, "x")):
            with pytest.raises(NetworkError, match="not the network"):
                use(shot(3, 9))


def test_an_onnx_file_can_move_but_not_change(tmp_path, path):
    file = write_onnx(tmp_path / "net.onnx", seed=0)
    with pyindex.build(gallery(8, 3), path, features=file) as index:
        assert "tokens" in index.export(["s0/0.png"])[0].item.arrays
    with pyindex.open(path, features=file.rename(tmp_path / "moved.onnx")) as index:
        assert best(index, shot(3, 9)) == "s3"
    write_onnx(file, seed=1)
    network._load.cache_clear()
    network._verify.cache_clear()
    with pyindex.open(path) as index, pytest.raises(NetworkError, match="not the network"):
        index.identify(shot(3, 9))
    (tmp_path / "junk.onnx").write_text("junk")
    with pytest.raises(NetworkError, match=r"junk\.onnx: cannot be loaded"):
        pyindex.create(tmp_path / "other.db", features=tmp_path / "junk.onnx")


def test_dinov2_is_loaded_by_name_and_from_a_folder(path, tmp_path):
    require("transformers")
    code = """
        from skimage import data
        names = ["astronaut", "chelsea", "coffee"]
        samples = [pyindex.Sample(getattr(data, name)()[:, 60:], name) for name in names]
        with pyindex.build(samples, sys.argv[1], features="hf:facebook/dinov2-small") as index:
            print(index.identify(data.chelsea()[50:, :-60]).identity)
        import transformers
        transformers.AutoModel.from_pretrained("facebook/dinov2-small").save_pretrained(sys.argv[2])
        index = pyindex.open(sys.argv[1], features="hf:" + sys.argv[2])
        print(index.identify(data.coffee()).identity)
    """
    quiet = os.environ | {"HF_HUB_VERBOSITY": "error"}
    assert run_python(code, path, tmp_path / "model", env=quiet).split() == ["chelsea", "coffee"]


@pytest.fixture
def weights():
    require("dlib")
    return protocols.face_weights()


def test_faces_are_found_named_and_boxed(data, weights, path, tmp_path, capsys):
    split = protocols.splits("photos-2")[0]
    split = split.enrolling(split.identities[:10])
    known, stranger = split.probes[0], split.strangers[0]
    pair = tmp_path / "pair.png"
    with Image.open(known.item) as left, Image.open(stranger.item) as right:
        Image.fromarray(np.hstack([left, right])).save(pair)
    with pyindex.build(
        split.gallery, path, features="face", weights=weights, face="largest"
    ) as index:
        assert (
            protocols.rank_one(index.identify_many(protocols.items(split.probes)), split.probes)
            >= 90
        )
        found = {a.box[0] < 125 < a.box[2]: a.identity for a in index.identify_faces(pair)}
        assert found == {True: known.identity, False: None}
        (cropped,) = index.identify_faces(Cropped(pair, (250, 0, 500, 250)), face="largest")
        assert cropped.box[0] < 375 < cropped.box[2]
    assert main(["query", str(path), str(pair), "--json"]) == 0
    assert all(len(json.loads(line)["box"]) == 4 for line in capsys.readouterr().out.splitlines())


@pytest.mark.usefixtures("data")
def test_a_gallery_of_three_faces_still_turns_strangers_away(weights, path):
    split = protocols.splits("photos-2")[0]
    split = split.enrolling(split.identities[:3])
    with pyindex.build(
        split.gallery, path, features="face", weights=weights, face="largest"
    ) as index:
        assert (
            protocols.named(index.identify_many(protocols.items(split.probes)), split.probes) >= 75
        )
        assert protocols.accepted(index.identify_many(protocols.items(split.strangers[:20]))) <= 5


def test_a_photo_needs_exactly_one_face_unless_the_largest_is_asked_for(weights, path):
    face = photos.astronaut()[:256, 100:356]
    two = np.hstack([face, face])
    with pytest.raises(NetworkError, match="weights"):
        pyindex.create(path, features="face")
    with pyindex.build([Sample(face, "Eileen")], path, features="face", weights=weights) as index:
        for use in (index.identify, lambda item: index.add(item, "x")):
            with pytest.raises(InputError, match="no face"):
                use(photos.coffee())
            with pytest.raises(InputError, match="2 faces"):
                use(two)
        assert index.identify(two, face="largest").identity == "Eileen"
        index.add(two, "Eileen", face="largest")
        assert (len(index), index.identify_faces(photos.coffee())) == (2, [])
