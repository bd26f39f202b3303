import json
import os
import shutil
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from PIL import Image
from skimage import data as photos

import pyindex
from benchmarks import protocols
from pyindex import Cropped, InputError, NetworkError, Sample
from pyindex.cli import main
from tests.subjects import QUICK, best, gallery, run_python, shot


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
        assert "last" in index.export(["s0/0.png"])[0].item.arrays
    with pyindex.open(path, features=file.rename(tmp_path / "moved.onnx")) as index:
        assert best(index, shot(3, 9)) == "s3"
    with pyindex.open(path) as index:  # The network that was loaded outlives its file.
        assert best(index, shot(3, 9)) == "s3"
    write_onnx(file, seed=1)
    with pyindex.open(path) as index, pytest.raises(NetworkError, match="not the network"):
        index.identify(shot(3, 9))
    (tmp_path / "junk.onnx").write_text("junk")
    with pytest.raises(NetworkError, match=r"junk\.onnx: cannot be loaded"):
        pyindex.create(tmp_path / "other.db", features=tmp_path / "junk.onnx")


def test_an_open_index_notices_that_its_onnx_file_changed_and_changed_back(tmp_path, path):
    file = write_onnx(tmp_path / "net.onnx", seed=0)
    with pyindex.build(gallery(4, 2), path, features=file) as index:
        before = file.stat()
        os.utime(write_onnx(file, seed=1), ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(NetworkError, match="not the network"):
            index.identify(shot(3, 9))
        write_onnx(file, seed=0)
        assert best(index, shot(3, 9)) == "s3"


@dataclass
class Shrinker:
    side: int

    def __call__(self, picture):
        return np.asarray(picture.convert("L").resize((self.side, 64 // self.side)), float).ravel()


def test_a_callable_need_not_be_hashable(path):
    pyindex.build(gallery(4, 2), path, features=Shrinker(8)).close()
    with pyindex.open(path, features=Shrinker(8)) as index:
        assert best(index, shot(3, 9)) == "s3"
    with pyindex.open(path, features=Shrinker(4)) as index, pytest.raises(NetworkError):
        index.identify(shot(3, 9))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"features": lambda picture: small_pixels(picture)[::-1]}, "same network"),
        (QUICK, "same network"),
        ({"kind": "image-set"}, "kind image"),
        ({"kind": "spd"}, "kind image"),
        ({"kind": "vector"}, "kind image"),
    ],
)
def test_exported_inputs_serve_only_an_index_of_their_kind_and_network(options, cause, tmp_path):
    with pyindex.build(gallery(4, 2), tmp_path / "a.db", features=small_pixels) as source:
        exported = source.export(sample.key for sample in source.samples())
        (prepared,) = source.prepare([Sample(shot(3, 9), "s3")])
        with pyindex.create(tmp_path / "other.db", **options) as other:
            for samples in (exported, [prepared]):
                with pytest.raises(InputError, match=cause):
                    other.add_many(samples)
            if "features" in options:
                (foreign,) = other.prepare([Sample(shot(3, 9), "s3")])
                with pytest.raises(InputError, match=cause):
                    source.identify(foreign.item)
    with pyindex.build(exported, tmp_path / "b.db", features=lambda p: small_pixels(p)) as copy:
        assert best(copy, prepared.item) == "s3"


@pytest.mark.parametrize(
    "importer", ["pyindex.create(sys.argv[1], features=sys.argv[2])", "import onnxruntime"]
)
def test_telemetry_is_off_before_onnx_runtime_is_imported(importer, path, tmp_path):
    # A stand-in reports the switch, so that a failure of this test sends nothing either.
    (tmp_path / "onnxruntime.py").write_text(
        "import os\nprint(os.environ.get('ORT_DISABLE_TELEMETRY'), flush=True)\nos._exit(0)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    environment.pop("ORT_DISABLE_TELEMETRY", None)
    file = write_onnx(tmp_path / "net.onnx", seed=0)
    assert run_python(importer, path, file, env=environment) == "1\n"


IN_A_CHILD = """
    import signal, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of any fork.

    def in_a_child(work):
        if not (pid := os.fork()):
            signal.alarm(30)
            print(work(), flush=True)
            os._exit(0)
        os.waitpid(pid, 0)
"""


def test_a_forked_child_answers_by_onnx_and_can_load_it_again(path, tmp_path):
    code = """
    index = pyindex.build(gallery(4, 2), sys.argv[1], features=sys.argv[2])
    in_a_child(lambda: best(index, shot(3, 9)))
    os.utime(sys.argv[2])
    in_a_child(lambda: best(index, shot(2, 9)))
    """
    file = write_onnx(tmp_path / "net.onnx", seed=0)
    assert run_python(IN_A_CHILD + code, path, file).split() == ["s3", "s2"]


@pytest.fixture
def weights():
    """A test that uses this is given the mark `networks` in conftest.py."""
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


def test_replaced_face_weights_are_noticed(weights, path, tmp_path):
    face, copy = photos.astronaut()[:256, 100:356], tmp_path / "weights"
    shutil.copytree(weights, copy, ignore=shutil.ignore_patterns("*68*"))
    with pyindex.build([Sample(face, "Eileen")], path, features="face", weights=copy) as index:
        (copy / "dlib_face_recognition_resnet_model_v1.dat").write_text("junk")
        with pytest.raises(NetworkError, match="must hold"):
            index.identify(face)


def test_a_face_embedder_gets_aligned_faces_in_the_range_that_it_was_given(weights, path, tmp_path):
    file = write_onnx(tmp_path / "faces.onnx", seed=0)
    options = {"features": f"face:{file}", "weights": weights}
    with pytest.raises(InputError, match="input_range: face networks differ"):
        pyindex.create(path, **options)
    photo = Image.fromarray(photos.astronaut()[:256, 100:356])
    with pyindex.build([Sample(photo, "Eileen")], path, input_range=(-1, 1), **options) as index:
        assert index.info().network["input_range"] == (-1, 1)
        upright, tilted = (
            np.asarray(index.thumbnail(photo.rotate(angle)).convert("L").resize((28, 28)), float)
            for angle in (0, 15)
        )
        assert np.corrcoef(upright.ravel(), tilted.ravel())[0, 1] > 0.9
        eyes, cheeks = upright[12:14, [9, 18]].mean(), upright[16:18, [9, 18]].mean()
        assert eyes < cheeks - 20
    with pyindex.open(path, weights=weights) as index:
        assert [best.matches[0].identity for best in index.identify_faces(photo)] == ["Eileen"]
