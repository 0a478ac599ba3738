"""Other forms of the same checkpoint or request must give the same bits."""

import io

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pi05_checkpoint import decode

PALIGEMMA = "model.paligemma_with_expert.paligemma"


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("model.paligemma_with_expert", "paligemma_with_expert"),
        (".vision_model.", "."),
        ("model.time_mlp_", "action_time_mlp_"),
        ("paligemma.lm_head", "paligemma.model.language_model.embed_tokens"),
    ],
)
def test_tensor_spelling(act, folder, usual_actions, usual, other):
    with folder.tensors() as tensors:
        names = [name for name in tensors if usual in name]
        assert names
        for name in names:
            tensors[name.replace(usual, other)] = tensors.pop(name)
    assert np.array_equal(act.actions(), usual_actions)


def test_token_table_wins_over_the_language_head(act, folder, usual_actions):
    with folder.tensors() as tensors:
        head = tensors[f"{PALIGEMMA}.lm_head.weight"]
        tensors[f"{PALIGEMMA}.model.language_model.embed_tokens.weight"] = head.copy()
        head[:] = 0
    assert np.array_equal(act.actions(), usual_actions)


def test_float32_weights(act, folder, usual_actions):
    with folder.tensors() as tensors:
        tensors |= {name: decode(tensor).astype("<f4") for name, tensor in tensors.items()}
    np.testing.assert_allclose(act.actions(), usual_actions, atol=1e-5)


def test_training_step_folder_of_links(act, small, tmp_path, usual_actions):
    act.model = tmp_path / "020000"
    (act.model / "pretrained_model").mkdir(parents=True)
    for file in small.iterdir():
        (act.model / "pretrained_model" / file.name).symlink_to(file)
    assert np.array_equal(act.actions(), usual_actions)


def test_newer_config(act, folder, usual_actions):
    with folder.json() as config:
        config |= {"use_visual_memory": False, "optimizer_novelty": 3}
        config["input_features"]["observation.images.empty_camera_0"] = {"type": "VISUAL", "shape": [3, 224, 224]}
    assert np.array_equal(act.actions(), usual_actions)
    assert "empty_camera" not in act.run().stderr


def test_tokenizer_elsewhere(act, folder, tmp_path, usual_actions):
    act.flags["--tokenizer"] = (folder.path / "tokenizer.model").rename(tmp_path / "paligemma.model")
    assert np.array_equal(act.actions(), usual_actions)


def test_cameras_by_last_part_in_any_order(act, usual_actions):
    act.images = [(key.rpartition(".")[2], file) for key, file in reversed(act.images)]
    assert np.array_equal(act.actions(), usual_actions)


def test_camera_by_its_name_before_renaming(act, folder, usual_actions):
    key, file = act.images[0]
    with folder.step("rename_observations_processor") as step:
        step["config"]["rename_map"] = {"observation.images.front": key}
    act.images[0] = ("front", file)
    assert np.array_equal(act.actions(), usual_actions)


def test_state_as_python_prints_it(act, usual_actions):
    act.flags["--state"] = "[" + act.flags["--state"].replace(",", ", ") + "]"
    assert np.array_equal(act.actions(), usual_actions)


@pytest.mark.parametrize("form", [np.float64, np.asfortranarray, lambda noise: np.asfortranarray(noise[None])])
def test_noise_layout(act, tmp_path, usual_actions, form):
    np.save(tmp_path / "noise.npy", form(np.load(act.flags["--noise"])))
    act.flags["--noise"] = tmp_path / "noise.npy"
    assert np.array_equal(act.actions(), usual_actions)


def gamma_chunk():
    chunks = PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4, "big"))
    return chunks


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"format": "JPEG"}),
        ("RGB", {"format": "JPEG", "progressive": True, "subsampling": "4:2:2"}),
        ("RGB", {"format": "PNG", "pnginfo": gamma_chunk()}),
        ("RGBA", {"format": "PNG"}),
        ("P", {"format": "PNG", "bits": 4, "transparency": 3}),
    ],
)
def test_image_decodes_as_in_pillow(act, tmp_path, mode, options):
    key, file = act.images[0]
    image = Image.open(file).convert(mode, palette=Image.Palette.ADAPTIVE, colors=16)
    if mode == "RGBA":
        image.putalpha(90)
    image.save(tmp_path / "encoded", **options)
    Image.fromarray(np.asarray(Image.open(tmp_path / "encoded").convert("RGB"))).save(tmp_path / "plain.png")

    act.images[0] = (key, tmp_path / "encoded")
    actions = act.actions()
    act.images[0] = (key, tmp_path / "plain.png")
    assert np.array_equal(actions, act.actions())


def test_actions_are_printed_without_out(act, usual_actions):
    act.flags["--out"] = None
    np.testing.assert_allclose(np.loadtxt(io.StringIO(act.run().stdout)), usual_actions, atol=1e-6)


def test_seed_decides_the_actions(act, device):
    act.flags |= {"--device": device, "--noise": None, "--seed": 7}
    first = act.actions()
    assert np.array_equal(act.actions(), first)
    act.flags["--seed"] = 8
    assert not np.allclose(act.actions(), first)


def test_without_a_gpu_the_default_is_fp32_on_the_cpu(act, no_gpu, usual_actions):
    act.flags["--device"] = None
    assert np.array_equal(act.actions(), usual_actions)
