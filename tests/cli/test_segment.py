"""`tachy segment` against transformers, on tiny SYNTHETIC checkpoints of SAM3."""

import base64
import functools
import http.client
import json
import shutil
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from arrays import score
from sam3 import ANSWERS, CASES, write_checkpoint
from tachy import Error, load_model
from vision import picture

ODD = CASES["odd_text"]
IMAGE = np.asarray(picture(*ODD.picture))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    @functools.cache
    def write(name):
        write_checkpoint(folder := tmp_path_factory.mktemp(name), name)
        return folder

    return write


@pytest.fixture(scope="module")
def model(checkpoint):
    with load_model(checkpoint("odd"), device="cpu") as loaded:
        yield loaded


@pytest.fixture
def segment(tachy, checkpoint, tmp_path):
    def segment(case, out, *flags, folder=None):
        picture(*case.picture).save(image := tmp_path / "image.png")
        flags += (f"--threshold={case.threshold}", f"--mask-threshold={case.mask_threshold}")
        flags += (f"--prompt={case.prompt}",) if case.prompt else ()
        for flag, boxes in (("--box", case.boxes), ("--negative-box", case.negative_boxes)):
            flags += tuple(f"{flag}={','.join(map(str, box))}" for box in boxes)
        return tachy("segment", folder or checkpoint(case.model), image, "--out", tmp_path / out, *flags)

    return segment


def expected(name):
    with np.load(ANSWERS) as answers:
        want = {key.partition("/")[2]: answers[key] for key in answers if key.startswith(f"{name}/")}
    shape = len(want["scores"]), *CASES[name].picture[::-1]
    return want | {key: np.unpackbits(want[key], count=np.prod(shape)).reshape(shape) for key in ("least", "most")}


def assert_masks(masks, want):
    assert (masks.dtype, masks.shape) == (np.uint8, want["least"].shape)
    assert (want["least"] <= masks).all()
    assert (masks <= want["most"]).all()


@pytest.mark.parametrize("name", CASES)
def test_both_files(segment, tmp_path, device, name):
    case, want = CASES[name], expected(name)
    for out in ("out.npy", "out.json"):
        result = segment(case, out, "--precision=fp32", "--device", device)
        assert result.returncode == 0, result.stderr
    assert_masks(masks := np.load(tmp_path / "out.npy"), want)
    objects = json.loads((tmp_path / "out.json").read_bytes())
    assert np.allclose([each["score"] for each in objects], want["scores"], rtol=0, atol=1e-5)
    boxes = np.array([each["bbox"] for each in objects])
    boxes[:, 2:] += boxes[:, :2]
    assert np.abs((boxes - want["boxes"]) / (case.picture * 2)).max() < 1e-5
    same = np.flatnonzero((masks == want["least"]).all((1, 2)))
    assert len(same) > 0
    for i in same:
        assert objects[i]["segmentation"] == {"size": list(masks.shape[1:]), "counts": want["counts"][i].decode()}


@pytest.mark.parametrize(("precision", "least", "most"), [("bf16", 1e-4, 0.02), ("int8", 1e-4, 0.04)])
def test_narrower_precisions(checkpoint, device, precision, least, most):
    case, want = CASES["both"], expected("both")
    fields = {"prompt": case.prompt, "box": case.boxes, "negative_box": case.negative_boxes}
    with load_model(checkpoint(case.model), device=device, precision=precision) as loaded:
        got = loaded.run(fields, image=picture(*case.picture), threshold=0, mask_threshold=case.mask_threshold)
    assert least < score(got["scores"], want["scores"])[0] < most
    assert least < score(got["boxes"], want["boxes"])[0] < most
    assert np.mean(got["masks"] != want["least"]) < most


def test_the_usual_threshold(checkpoint):
    case, scores = CASES["both"], expected("both")["scores"]
    with load_model(checkpoint(case.model), device="cpu") as loaded:
        got = loaded.run(
            image=picture(*case.picture), prompt=case.prompt, box=case.boxes, negative_box=case.negative_boxes
        )
    assert 0 < len(got["scores"]) < len(scores)
    assert got["scores"] == pytest.approx(scores[scores > 0.3], abs=1e-5)


def test_only_the_same_image_reuses_its_features(checkpoint, device):
    image = np.array(picture(*CASES["text"].picture))
    changed = image.copy()
    changed[-1, -1, -1] ^= 128
    with load_model(checkpoint("video"), device=device, precision="fp32") as loaded:
        for name, reused in (("text", 0), ("other_text", 1), ("text", 1)):
            got = loaded.run(image=image, prompt=CASES[name].prompt)
            assert got["features_reused"] == reused
            assert_masks(got["masks"], expected(name))
            loaded.run(image=image, box=[[1, 2, 30, 40]])
        for other in (changed, changed.reshape(131, 57, 3), image):
            again = loaded.run(image=other, prompt=CASES["text"].prompt)
            assert again["features_reused"] == 0
            assert np.array_equal(again["scores"], got["scores"]) == (other is image)


def test_several_prompts(segment, tmp_path):
    for out in ("out.npy", "out.json"):
        result = segment(CASES["text"], out, "--prompt", CASES["other_text"].prompt, "--device=cpu")
        assert result.returncode == 0, result.stderr
    first, second = expected("other_text"), expected("text")
    assert_masks(np.load(tmp_path / "out.npy"), {key: np.concatenate([first[key], second[key]]) for key in first})
    labels = [each["category_id"] for each in json.loads((tmp_path / "out.json").read_bytes())]
    assert labels == [0] * len(first["scores"]) + [1] * len(second["scores"])


def test_no_match_is_an_empty_result(segment, tmp_path, model):
    for out in ("out.npy", "out.json"):
        result = segment(ODD._replace(threshold=1), out, "--device=cpu", "--preview", tmp_path / "preview.png")
        assert result.returncode == 0, result.stderr
        assert "nothing matches" in result.stderr
    assert np.load(tmp_path / "out.npy").shape == (0, 23, 47)
    assert json.loads((tmp_path / "out.json").read_bytes()) == []
    assert np.array_equal(Image.open(tmp_path / "preview.png"), IMAGE)
    got = model.run(image=IMAGE, prompt="fox", threshold=1)
    assert [got[key].shape for key in ("masks", "scores", "boxes", "labels")] == [(0, 23, 47), (0,), (0, 4), (0,)]


def test_the_best_mask_and_its_preview(model):
    want = expected("odd_text")
    got = model.run(image=IMAGE, prompt=ODD.prompt, mask_threshold=ODD.mask_threshold, max_masks=1, preview=True)
    assert_masks(got["masks"], {key: value[[want["scores"].argmax()]] for key, value in want.items()})
    inside = got["masks"][0] == 1
    assert 0 < inside.mean() < 1
    assert np.array_equal(got["preview"][~inside], IMAGE[~inside])
    assert np.array_equal(got["preview"][inside], (IMAGE[inside] + np.array([255, 0, 0])) // 2)


def test_a_server_reuses_features_and_answers_with_nothing(serve, checkpoint):
    case, want = CASES["odd_both"], expected("odd_both")
    image = np.asarray(picture(*case.picture))
    request = {
        "image": {"base64": base64.b64encode(image.tobytes()).decode(), "dtype": "|u1", "shape": image.shape},
        "prompt": case.prompt,
        "box": case.boxes,
        "negative_box": case.negative_boxes,
    }
    replies = []
    with serve(checkpoint("odd")) as port, closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as link:
        for threshold in (1, 0):
            body = json.dumps(request | {"threshold": threshold})
            link.request("POST", "/v1/run", body, {"Content-Type": "application/json"})
            replies.append(json.load(link.getresponse()))
    assert [reply["features_reused"] for reply in replies] == [0, 1]
    assert replies[0]["masks"] == {"base64": "", "dtype": "|u1", "shape": [0, 101, 13]}
    scores = np.frombuffer(base64.b64decode(replies[1]["scores"]["base64"]), "<f4")
    assert np.allclose(scores, want["scores"], rtol=0, atol=1e-5)


def test_a_folder(tachy, checkpoint, tmp_path):
    (images := tmp_path / "images").mkdir()
    for name, size in (("a", (9, 5)), ("b", ODD.picture)):
        picture(*size).save(images / f"{name}.png")
    result = tachy("segment", checkpoint("odd"), images, "--prompt=fox", "--out", tmp_path / "out", "--device=cpu")
    assert result.returncode == 0, result.stderr
    first, second = (json.loads((tmp_path / "out" / name).read_bytes()) for name in ("a.json", "b.json"))
    assert first[0]["segmentation"]["size"] == [5, 9]
    assert np.allclose([each["score"] for each in second], expected("odd_text")["scores"], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "box",
    [" [1, 2.0, 30, 2e1]\n", "(1,2,30,20)", [1, 2, 30.0, 20], np.array([1, 2, 30, 20]), np.array([[1, 2, 30, 20]])],
)
def test_the_forms_of_a_box(model, box):
    assert np.array_equal(model.run(image=IMAGE, box=box)["boxes"], model.run(image=IMAGE, box="1,2,30,20")["boxes"])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "give a prompt or a box"),
        ({"prompt": ["fox", " \u3000"]}, "a prompt is empty"),
        ({"prompt": b"\xff"}, "UTF-8"),
        ({"prompt": "1" * 31}, "has 33 tokens; expected at most 32"),
        ({"prompt": ["fox"] * 65}, "at most 64"),
        ({"prompt": ["fox", "dog"], "box": "1,2,30,20"}, "examples for one prompt"),
        ({"box": np.tile([1, 2, 30, 20], (33, 1))}, "over 32 boxes"),
        *(({"box": box}, "four numbers") for box in ("", "1,2,30", "1,2,30,20,", "1 2 30 20", [1, 2, 30])),
        *(
            ({"negative_box": box}, "'negative_box' is .* in the 47x23 image")
            for box in ("30,2,1,20", "0.1,0.2,0.6,0.9", "50,2,60,20", "1,nan,30,20", "-1e30,2,1e30,20")
        ),
    ],
)
def test_bad_prompts(model, fields, message):
    with pytest.raises(Error, match=message):
        model.run(fields, image=IMAGE)


def edit(file, path, value):
    """A value of None removes the key."""
    *parents, key = path.split(".")
    whole = json.loads(file.read_bytes())
    part = functools.reduce(dict.__getitem__, parents, whole)
    part.pop(key) if value is None else part.update({key: value})
    file.write_text(json.dumps(whole), encoding="utf-8")


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("odd"), tmp_path / "copy")


def test_the_files_of_older_releases(segment, copy, tmp_path):
    edit(copy / "config.json", "vision_config.backbone_config.rope_parameters", None)
    edit(copy / "config.json", "vision_config.backbone_config.rope_theta", 50.0)
    processor = json.loads((copy / "processor_config.json").read_bytes())["image_processor"]
    processor |= {"image_processor_type": "Sam3ImageProcessorFast", "do_pad": None}
    (copy / "preprocessor_config.json").write_text(json.dumps(processor), encoding="utf-8")
    edit(copy / "processor_config.json", "image_processor", None)
    result = segment(ODD, "out.npy", "--device=cpu", folder=copy)
    assert result.returncode == 0, result.stderr
    assert_masks(np.load(tmp_path / "out.npy"), expected("odd_text"))


@pytest.mark.parametrize(
    ("file", "path", "value"),
    [
        ("config", "vision_config.scale_factors", [4, 2, 1]),
        ("config", "vision_config.backbone_config.image_size", [35, 70]),
        ("config", "vision_config.backbone_config.image_size", 36),
        ("config", "vision_config.backbone_config.head_dim", 4),
        ("config", "vision_config.backbone_config.rope_parameters.rope_type", "yarn"),
        ("config", "text_config.hidden_act", "relu"),
        ("config", "detr_decoder_config.hidden_act", "silu"),
        ("config", "detr_encoder_config.num_attention_heads", 5),
        ("config", "mask_decoder_config.hidden_size", 48),
        ("processor_config", "image_processor.size.width", 70),
        ("processor_config", "image_processor.do_center_crop", True),
        ("processor_config", "image_processor.do_resize", False),
        ("processor_config", "image_processor.resample", 0),
    ],
)
def test_unsupported_settings(copy, file, path, value):
    edit(copy / f"{file}.json", path, value)
    with pytest.raises(Error, match=f"{file}.json.*{path}"):
        load_model(copy, device="cpu")


def test_damaged_weights(segment, copy):
    tensors = load_file(copy / "model.safetensors")
    tensors["detr_decoder.presence_head.layer3.bias"] = np.float32([np.nan])
    save_file(tensors, copy / "model.safetensors")
    result = segment(ODD, "out.npy", "--device=cpu", folder=copy)
    assert (result.returncode, "not finite" in result.stderr) == (1, True)
