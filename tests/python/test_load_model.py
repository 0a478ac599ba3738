"""`tachy.load_model` on tiny synthetic checkpoints, against the references' answers."""

import numpy as np
import pytest

import replies
import tachy
from cosmos3_cases import DOMAIN_CASES, answer, relative_error
from cosmos3_checkpoint import write_checkpoint
from dinov2 import write_dinov2
from flux_cases import CASES, differences
from flux_cases import answer as drawn
from vision import ANSWERS, EMBEDDINGS, picture

PICTURES = [picture(*size) for size in EMBEDDINGS["dinov2"].pictures]


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    write_dinov2(folder := tmp_path_factory.mktemp("dinov2"))
    return folder


@pytest.fixture(scope="module")
def encoder(dinov2):
    with tachy.load_model(dinov2, device="cpu") as model:
        yield model


def test_the_description_comes_from_the_tables(encoder):
    description = encoder.description
    assert (description["task"], description["metadata"]) == ("embedding", {})
    assert {
        name: (field["kind"], field["required"], field["repeats"]) for name, field in description["fields"].items()
    } == {
        "image": ("data", True, True),
        "all_tokens": ("flag", False, False),
    }
    assert description["options"]["device"]["choices"] == ["auto", "cpu", "cuda"]
    assert description["options"]["size"]["help"]


def test_every_form_of_an_image(encoder, tmp_path):
    first, second = PICTURES
    first.save(file := tmp_path / "first.png")
    expected = np.load(ANSWERS)["dinov2"]
    embeddings = encoder.run(image=[first, file, str(file), file.read_bytes(), np.asarray(second)])["embeddings"]
    assert embeddings.dtype == np.float32
    assert np.allclose(embeddings, expected[[0, 0, 0, 0, 1], 0], rtol=0, atol=5e-5)
    assert np.allclose(encoder.run({"image": second}, all_tokens=True)["embeddings"], expected[1:], rtol=0, atol=1e-4)
    palette = first.convert("P")
    assert np.allclose(*encoder.run(image=(palette, palette.convert("RGB")))["embeddings"], rtol=0, atol=1e-5)


def test_a_policy_takes_its_own_keys():
    with tachy.load_model("demo", device="cpu") as model, tachy.load("demo", device="cpu") as policy:
        assert model.description["metadata"] == policy.metadata
        frame = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
        images = {camera["key"]: frame for camera in policy.metadata["tachy"]["cameras"]}
        rest = {"state": np.zeros(policy.metadata["tachy"]["state_width"]), "prompt": "push", "seed": 1}
        with pytest.warns(UserWarning, match="'spare/eye' is ignored"):
            actions = model.run(images, spare={"eye": frame}, **rest)["actions"]
        assert np.array_equal(actions, policy.act(images, **rest))


@pytest.mark.parametrize("name", ["question", "unicode"])
def test_text_is_a_string(language_model, name):
    case = replies.read()[name]
    model = tachy.load_model(language_model, device="cpu", context=256)
    assert model.description["metadata"] == {"context": 256}
    reply = model.run(prompt=case.request["messages"][0]["content"], max_tokens=12, greedy=True)
    assert reply == {"content": case.content, "reasoning": "", "finish_reason": "length"}


def test_an_image_is_uint8_and_an_option_may_repeat(flux, tmp_path):
    case = CASES["dev_kohya"]
    model = tachy.load_model(flux(case.model), device="cpu", lora=case.write_loras(tmp_path))
    np.save(tmp_path / "latents.npy", case.latents())
    fields = {name: getattr(case, name) for name in ("prompt", "width", "height", "steps", "guidance")}
    image = model.run(fields, latents=tmp_path / "latents.npy")["image"]
    assert image.dtype == np.uint8
    assert differences(image, drawn("dev_kohya")).max() <= 1


def test_a_path_or_frames_and_a_number(tmp_path):
    case = DOMAIN_CASES["av"]
    case.write(tmp_path)
    folder = write_checkpoint(tmp_path / "model")
    model = tachy.load_model(folder, device="cpu", chunk=4, resolution=256, allow_clipping=False)
    for video in (tmp_path / "frames", case.frames()[..., ::-1].copy()[..., ::-1]):
        results = model.run(video=video, prompt=case.prompt, noise=case.noise())
        assert relative_error(results["actions"], answer("av")) < 1e-4
        assert (type(results["fps"]), results["fps"]) == (float, 10)
    with pytest.raises(tachy.Error, match=r"compute_steps is \[0, 14\]; expected one value"):
        tachy.load_model(folder, compute_steps=[0, 14])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "no 'image'"),
        ({"image": "absent.png"}, "cannot read absent.png"),
        ({"image": b"no image"}, "'image'"),
        ({"image": object()}, "'image'"),
        ({"image": PICTURES, "colour": 1}, "no field 'colour'; expected one of image, all_tokens"),
    ],
)
def test_bad_request(encoder, fields, message):
    with pytest.raises(tachy.Error, match=message):
        encoder.run(**fields)


def test_misuse(encoder, dinov2, tmp_path):
    with pytest.raises(tachy.Error, match="expected a dictionary"):
        encoder.run(PICTURES[0])
    with pytest.raises(tachy.Error, match="no option 'context'"):
        tachy.load_model(dinov2, context=8)
    with pytest.raises(tachy.Error, match="not a model that tachy runs"):
        tachy.load_model(tmp_path)
    with tachy.load_model(dinov2) as model:
        pass
    with pytest.raises(tachy.Error, match="the model is closed"):
        model.run(image=PICTURES)


def test_a_typed_loader_passes_on_any_option(flux):
    assert tachy.load_painter(flux("klein"), device="cpu", size="32x16").draw("A fox", steps=1).shape == (16, 32, 3)
