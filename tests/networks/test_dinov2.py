"""`hf:` networks on ONNX Runtime, with Transformers as the oracle."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.linalg import logm
from skimage import data as photos

import pyindex
from pyindex import NetworkError, Sample, spd
from pyindex.arrays import unit_rows
from pyindex.networks import dinov2, tokens
from pyindex.networks.network import Network
from pyindex.networks.recipe import Recipe
from tests.networks.test_networks import IN_A_CHILD
from tests.subjects import ROOT, best, gallery, python_command, run_python, shot

SMALL = "hf:facebook/dinov2-small"
CAT = Image.fromarray(photos.chelsea())
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
needs_transformers = pytest.mark.networks("torch", "transformers")


def save_random(folder, kind="Dinov2Model", seed=0, dtype="float32", **options):
    import torch
    import transformers

    torch.manual_seed(seed)
    options = {"hidden_size": 48, "num_attention_heads": 4, "num_hidden_layers": 2} | options
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**{"image_size": 518, "patch_size": 14} | options))
    for parameter in model.parameters():  # Norms and biases start as ones and zeros.
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    return model.float().eval()


def by_transformers(model, picture):
    """The class token, and the patch tokens of the middle layer (standardised) and of the last."""
    import torch

    with torch.inference_mode():
        tensor = torch.from_numpy(Recipe().tensor(picture, 224, 224))
        output = model.base_model(tensor, output_hidden_states=True)
        middle = output.hidden_states[len(output.hidden_states) // 2][0, -256:]
        middle, last = (
            torch.layer_norm(middle, middle.shape[1:], eps=1e-6),
            output.last_hidden_state,
        )
    return last[0, 0].numpy(), middle.numpy(), last[0, -256:].numpy()


@needs_transformers
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_swiglu_ffn": True, "qkv_bias": False, "image_size": 224},
        {"kind": "Dinov2WithRegistersModel", "num_register_tokens": 4},
        {
            "kind": "Dinov2WithRegistersForImageClassification",
            "image_size": 140,
            "dtype": "float16",
        },
        {"kind": "Dinov2ForImageClassification", "image_size": 98, "dtype": "bfloat16"},
    ],
)
def test_each_variant_gives_what_transformers_gives(options, tmp_path):
    expected = by_transformers(save_random(tmp_path, **options), CAT)
    exact, rounded = (
        dinov2.load(str(tmp_path), Recipe(precision=precision)).run(CAT)
        for precision in ("float32", "int8")
    )
    for theirs, ours, in_8_bits in zip(expected, exact, rounded, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
        assert np.vecdot(unit_rows(in_8_bits), unit_rows(theirs)).mean() > 0.99


def test_the_stored_log_is_that_of_the_weighted_second_moments():
    grid = np.random.default_rng(0).normal(size=(6, 6, 9)).astype(np.float32)
    arrays, weights = tokens.describe([[grid]]), tokens._subject_weights(grid)
    rows = unit_rows(grid.reshape(36, 9) @ tokens.fixed_directions(9, 112))
    expected = logm(np.eye(9) + (rows.T * weights / weights.sum()) @ rows * 9 / 0.3)
    np.testing.assert_allclose(
        spd.unpack(arrays["last"] * arrays["last step"])[0], expected, atol=0.01
    )


@pytest.mark.networks("huggingface_hub", "safetensors")
def test_the_published_model_answers_alike_in_any_batch_and_then_needs_no_hub(path):
    names = ["astronaut", "chelsea", "coffee"]
    samples = [Sample(getattr(photos, name)()[:, 60:], name) for name in names]
    with pyindex.build(samples, path, features=SMALL) as index:
        assert index.info().network == {"input_size": (224, 224), "precision": "int8"}
        batch = index.embed([photos.coffee()] * 17 + [CAT])
        np.testing.assert_allclose(batch[-1], index.embed([CAT])[0], atol=1e-3)
    code = """
        from skimage import data
        print(best(pyindex.open(sys.argv[1]), data.chelsea()[50:, :-60]))
        print(*{"huggingface_hub", "onnx", "torch"} & set(sys.modules))
    """
    assert run_python(code, path).split() == ["chelsea"]


@needs_transformers
def test_an_index_of_format_0001_keeps_its_arithmetic_and_its_one_covariance(tmp_path):
    embedding, _, last = by_transformers(save_random(tmp_path), CAT)
    old = replace(Network.named(f"hf:{tmp_path}"), recipe=Recipe.from_stored(None))
    ramp = np.linspace(0, 12, 150)
    waves = [np.sin(ramp[:, None] * k + ramp**2 / 9) for k in (0.5, 1, 2)]
    test_picture = Image.fromarray((127 + 120 * np.dstack(waves)).astype(np.uint8))
    answer = by_transformers(save_random(tmp_path), test_picture)[0]
    old = replace(old, fingerprint=tuple(answer @ tokens.fixed_directions(48, 16)))
    arrays = old.reader(None).convert(CAT)
    rows = last @ tokens.fixed_directions(48, 64)
    expected = logm(np.cov(rows.T, bias=True) + 0.01 * np.square(rows).mean() * np.eye(48))
    np.testing.assert_allclose(arrays["vector"], embedding, atol=1e-3)
    np.testing.assert_allclose(spd.unpack(arrays["tokens"]), expected, atol=1e-3)


@needs_transformers
def test_with_rotate_a_quarter_turn_changes_nothing(tmp_path, path):
    save_random(tmp_path / "model")
    options = {"features": f"hf:{tmp_path / 'model'}", "rotate": True, "precision": "float32"}
    with pyindex.build(gallery(4, 2), path, **options) as index:
        assert index.identify(np.rot90(shot(2, 1))).matches[0].score > 0.99


@needs_transformers
def test_a_model_can_move_but_not_change_and_answers_in_a_forked_child(path, tmp_path):
    save_random(folder := tmp_path / "model")
    code = """
    index = pyindex.build(gallery(3, 2), sys.argv[1], features="hf:" + sys.argv[2])
    in_a_child(lambda: best(index, shot(1, 0)))
    """
    assert run_python(IN_A_CHILD + code, path, folder).split() == ["s1"]
    with pyindex.open(path, features=f"hf:{shutil.copytree(folder, tmp_path / 'copy')}") as index:
        assert best(index, shot(1, 0)) == "s1"
    save_random(folder, seed=1)
    with pyindex.open(path) as index, pytest.raises(NetworkError, match="not the network"):
        index.identify(shot(1, 0))


@needs_transformers
def test_a_processor_without_vnni_gives_the_same_answers(path, tmp_path):
    if not (qemu := shutil.which("qemu-x86_64-static")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("QEMU is not installed")
    save_random(tmp_path / "model")
    pyindex.build(gallery(3, 2), path, features=f"hf:{tmp_path / 'model'}", input_size=56).close()
    code = "print(pyindex.open(sys.argv[1]).identify(shot(1, 0)).matches[0].score)"
    command = [qemu, "-cpu", "Haswell", *python_command(code, path)]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert float(printed) > 0.99


@needs_transformers
def test_other_models_and_sizes_are_refused_with_the_cause(tmp_path, path):
    save_random(folder := tmp_path / "model")
    with pytest.raises(NetworkError, match="multiple of 14"):
        pyindex.create(path, features=f"hf:{folder}", input_size=100)
    (folder / "model.safetensors").write_text("junk")
    with pytest.raises(NetworkError, match="cannot be loaded"):
        pyindex.create(path, features=f"hf:{folder}")
    (folder / "config.json").write_text(json.dumps({"model_type": "vit"}))
    with pytest.raises(NetworkError, match="it is a vit"):
        pyindex.create(path, features=f"hf:{folder}")
