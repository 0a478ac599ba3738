"""`tachy draw` against diffusers' stored pictures, and on folders and files that it must refuse."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, float8_e5m2
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from arrays import uniform
from flux_cases import CASES, answer, differences, read_pixels
from flux_lora import write_lora
from flux_single_file import original_tensors
from vision import picture

# In levels of 255, on average. Another word of the prompt moves the pixels by 9 to 14.
NEAR = {"bf16": 1.5, "fp8": 8.5, "int8": 4, "mxfp8": 8, "nvfp4": 25, "mxfp4": 25}


class Command:
    """With as little work as there can be, unless the flags say otherwise."""

    def __init__(self, tachy, folder):
        self.tachy, self.out = tachy, folder / "picture.png"
        self.usual = {"--out": self.out, "--prompt": "A fox", "--size": "32x16", "--steps": 1, "--device": "cpu"}
        self.stderr = ""

    def run(self, model, *flags):
        self.out.unlink(missing_ok=True)
        words = [f"{flag}={value}" for flag, value in self.usual.items() if flag not in flags]
        result = self.tachy("draw", model, *words, *flags)
        self.stderr = result.stderr
        return result.returncode

    def pixels(self, model, *flags):
        assert self.run(model, *flags) == 0, self.stderr
        return read_pixels(self.out)

    def assert_refused(self, message, model, *flags):
        assert self.run(model, *flags) in (1, 2), self.stderr
        assert message in self.stderr
        assert not self.out.exists()
        assert "Planning" not in self.stderr


@pytest.fixture
def command(tachy, tmp_path, monkeypatch):
    # Spinning between a tiny model's steps takes ten times as long on a busy machine.
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    monkeypatch.chdir(tmp_path)
    return Command(tachy, tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_oracle_case(command, flux, tmp_path, device, name):
    case = CASES[name]
    del command.usual["--size"]
    pixels = command.pixels(flux(case.model), *case.write(tmp_path), "--device", device, "--precision", "fp32")
    errors = differences(pixels, answer(name))
    assert errors.max() <= 1
    assert errors.mean() < 0.05  # Rounding down would be within 1 too.
    assert ("warning" in command.stderr) == (name == "dev_long")  # Of what CLIP does not read.


@pytest.mark.parametrize(("precision", "name"), list(zip(NEAR, ["dev_kohya", "klein_ai_toolkit"] * 3, strict=True)))
def test_a_precision_stays_near(command, flux, tmp_path, device, precision, name):
    case = CASES[name]
    pixels = command.pixels(flux(case.model), *case.write(tmp_path), "--device", device, "--precision", precision)
    assert 0.05 < differences(pixels, answer(name)).mean() < NEAR[precision]


def test_the_seed_decides_and_guidance_that_does_nothing_is_named(command, flux):
    unseeded = command.pixels(flux("schnell"))
    np.testing.assert_array_equal(command.pixels(flux("schnell"), "--seed", 0, "--guidance", 5), unseeded)
    assert "takes no guidance" in command.stderr
    assert differences(command.pixels(flux("schnell"), "--seed", 1), unseeded).mean() > 10


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((("--size", size), "multiples of 16") for size in ("24x16", "0x16", "16x-16", "4112x16")),
        *((("--size", size), "expected WxH") for size in ("1024", "16x16x3", "99999999999999999999x16")),
        (("--steps", 0), "from 1 to 1000"),
        (("--steps", 2**40), "from 1 to 1000"),
        (("--guidance", "nan"), "--guidance is 'nan'"),
        (("--compute-steps", "0,1"), "'0,1'"),
        (("--compute-steps", "0 1"), "commas between them"),
        (("--compute-steps", 0), "a count from 1"),
        (("--tokens", 513), "expected 16 to 512"),
        (("--out", "picture.jpg"), "ends in .png"),
        (("--tile", 40), "multiple of 32"),
        (("--prompt", "\udcff"), "UTF-8"),
        (("--seed", -1), "--seed"),
        (("--seed", 1, "--latents", "nan.npy"), "excludes"),
        (("--latents", "absent.npy"), "absent.npy"),
        (("--latents", "wide.npy"), "expected (2,64)"),
        (("--latents", "nan.npy"), "NaN"),
        (("--out", "absent/picture.png"), "absent/picture.png"),
        (("--lora", "absent.safetensors"), "absent.safetensors"),
        (("--lora", "nan.npy"), "nan.npy"),
        (("--lora", "nan.npy=strong"), "FILE=STRENGTH"),
        (("--lora", "nan.npy=nan"), "FILE=STRENGTH"),
    ],
)
def test_bad_arguments_are_found_before_weights_load(command, flux, flags, message):
    np.save("wide.npy", np.zeros((2, 128), np.float32))
    np.save("nan.npy", np.full((2, 64), np.nan, np.float32))
    command.assert_refused(message, flux("dev"), *flags)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "no LoRA factors"),
        ({"proj_out.lora_A.weight": (4, 256)}, "[4, 256] and missing"),
        ({"proj_out.lora_B.weight": (64, 4)}, "missing and [64, 4]"),
        ({"proj_out.lora_A.weight": (4, 3072), "proj_out.lora_B.weight": (64, 4)}, "expected [rank, 256]"),
        ({"proj_out.lora_A.weight": (4, 256), "proj_out.lora_B.weight": (64, 8)}, "expected [rank, 256]"),
        ({"proj_out.lora_A.weight": (4, 256), "proj_out.lora_B.weight": (64, 4), "proj_out.alpha": (2,)}, "alpha"),
        ({"transformer_blocks.2.attn.to_q.lora_A.weight": (4, 256)}, "no layer of this model"),
        ({"proj_out.lora_A.weight": (4, 256), "proj_out.lora_down.weight": (4, 256)}, "under two names"),
        ({"proj_out.dora_scale": (64,)}, "dora_scale is not one of a plain LoRA"),
        ({"proj_out.hada_w1_a": (64, 4)}, "hada_w1_a is not one of a plain LoRA"),
        ({"proj_out.weight": (64, 256)}, "pass a whole model as --weights"),
        ({"proj_out.diff_b": (63,)}, "has a tensor [63]; expected [64]"),
        ({"proj_out.lokr_w1": (4, 4)}, "LoKr factors [4, 4] and []"),
        ({"proj_out.lokr_w1": (4, 4), "proj_out.lokr_w2": (64, 16)}, "Kronecker product is [64, 256]"),
        ({"proj_out.lokr_w1": (4, 4), "proj_out.lora_A.weight": (4, 256)}, "both LoRA and LoKr"),
        ({"transformer_blocks.0.attn.norm_q.lora_A.weight": (4, 128)}, "is no matrix"),
        ({"transformer_blocks.0.attn.norm_q.diff_b": (128,)}, "norm_q.bias, which is absent"),
    ],
)
def test_a_bad_lora_is_refused(command, flux, shapes, message):
    save_file({f"transformer.{name}": np.ones(shape, np.float32) for name, shape in shapes.items()}, "bad.safetensors")
    command.assert_refused(message, flux("dev"), "--lora", "bad.safetensors")


def test_an_adapter_that_peft_saved_takes_its_alpha_from_its_config(command, flux, tmp_path):
    flags = CASES["schnell_two_loras"].write(tmp_path)
    file = tmp_path / "peft_alpha.safetensors"
    tensors = {name.replace("transformer.", "base_model.model.", 1): tensor for name, tensor in load_file(file).items()}
    file.unlink()
    file.mkdir()
    save_file(tensors, file / "adapter_model.safetensors")
    command.assert_refused("adapter_config.json", flux("schnell"), *flags)
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 6}
    (file / "adapter_config.json").write_text(json.dumps(config | {"lora_alpha": None}))
    command.assert_refused("lora_alpha", flux("schnell"), *flags)
    (file / "adapter_config.json").write_text(json.dumps(config))
    assert differences(command.pixels(flux("schnell"), *flags), answer("schnell_two_loras")).max() <= 1
    renamed = (file / "adapter_model.safetensors").rename(file / "ink.safetensors")
    command.assert_refused("name it adapter_model.safetensors", flux("schnell"), "--lora", renamed)


def test_a_folder_of_diffusers_and_an_adapters_default_name(command, flux, tmp_path):
    flags = CASES["schnell_two_loras"].write(tmp_path)
    file = tmp_path / "peft_alpha.safetensors"
    with safe_open(file, "numpy") as stored:
        metadata = stored.metadata()
    tensors = {name.replace(".weight", ".default.weight"): tensor for name, tensor in load_file(file).items()}
    file.unlink()
    file.mkdir()
    save_file(tensors, file / "pytorch_lora_weights.safetensors", metadata)
    assert differences(command.pixels(flux("schnell"), *flags), answer("schnell_two_loras")).max() <= 1


def test_an_adapter_that_changed_its_base_is_refused(command, flux, tmp_path):
    tensors = load_file(write_lora(tmp_path / "lora", "peft", "dev"))
    save_file(tensors, "pissa", {"lora_adapter_metadata": json.dumps({"transformer.init_lora_weights": "pissa"})})
    command.assert_refused("leaves the base weights alone", flux("dev"), "--lora", "pissa")


@pytest.mark.parametrize(("flags", "is_quantised"), [((), False), (("--override=text_encoder_2.*=fp8",), True)])
def test_t5_is_quantised_only_on_request(tachy, flags, is_quantised):
    plan = tachy("plan", "flux1", "--layers=1", "--precision=fp8", *flags).stdout
    assert re.search(r"step/single +e4m3", plan)
    assert bool(re.search(r"text/t5\S* +e4m3", plan)) == is_quantised


def test_made_up_requests(tachy, flux):
    result = tachy("bench", flux("klein-base"), "--size=32x16", "--steps=2", "--tokens=20", "--requests=1", "--json")
    figures = json.loads(result.stdout)
    assert (figures["size"], figures["steps"], figures["tokens"]) == ("32x16", 2, 20)
    assert {"step_ms", "total_s"} <= figures.keys()
    plan = tachy("plan", flux("flux2-thin"), "--size=80x64", "--tokens=20", "--references=2").stdout
    assert "encode 80x64" in plan
    assert "attention 1x80 over 80" in plan


def test_the_other_familys_lora_is_refused(command, flux, tmp_path):
    command.assert_refused("trained on", flux("dev"), "--lora", write_lora(tmp_path / "lora", "ai_toolkit", "klein"))
    command.assert_refused("trained on", flux("klein"), "--lora", write_lora(tmp_path / "lora", "kohya", "dev"))


def test_weights_that_give_nan_leave_no_picture(command, flux):
    shapes = {"A": (4, 256), "B": (64, 4)}
    save_file(
        {f"proj_out.lora_{key}.weight": np.full(shape, np.nan, np.float32) for key, shape in shapes.items()}, "nan"
    )
    assert command.run(flux("dev"), "--lora", "nan") == 1
    assert "not finite" in command.stderr
    assert not command.out.exists()


def changed(source, folder, file):
    """A copy of `source` in links, without `file`."""
    shutil.copytree(source, folder, copy_function=os.symlink)
    (folder / file).unlink()
    return folder


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("dev", "model_index.json"),
        ("dev", "scheduler/scheduler_config.json"),
        ("dev", "tokenizer/merges.txt"),
        ("dev", "tokenizer_2/tokenizer.json"),
        ("dev", "text_encoder/model.safetensors"),
        ("dev", "transformer/diffusion_pytorch_model-00002-of-00002.safetensors"),
        ("klein", "text_encoder/config.json"),
        ("klein", "vae/diffusion_pytorch_model.safetensors"),
    ],
)
def test_a_missing_or_truncated_file_is_named(command, flux, tmp_path, model, file):
    folder = changed(flux(model), tmp_path / "model", file)
    command.assert_refused(file.split("/")[0], folder)
    (folder / file).write_bytes((flux(model) / file).read_bytes()[:-5])
    command.assert_refused(file.split("/")[0], folder)


@pytest.mark.parametrize(
    ("model", "file", "key", "value", "message"),
    [
        ("klein", "model_index.json", "_class_name", "Flux2KleinKVPipeline", "not supported"),
        ("flux2-thin", "text_encoder/config.json", "model_type", "mistral", "expected mistral3"),
        *(
            ("flux2-thin", "text_encoder/config.json", "text_config", {key: value}, message)
            for key, value, message in [
                ("num_hidden_layers", 30, "more than the 30"),
                ("sliding_window", 511, "sliding_window"),
                ("rope_parameters", {"rope_type": "yarn"}, "rope_type"),
                ("model_type", "ministral3", "model_type"),
                ("hidden_act", "gelu", "hidden_act"),
            ]
        ),
        ("flux2-thin", "tokenizer/special_tokens_map.json", "pad_token", "<none>", "no pad_token"),
        ("flux2-thin", "tokenizer/tokenizer_config.json", "padding_side", "both", "padding_side"),
        ("flux2-thin", "vae/config.json", "in_channels", 4, "in_channels"),
        ("dev", "transformer/config.json", "num_layers", 3, "transformer_blocks.2"),
        ("dev", "transformer/config.json", "num_single_layers", 1, "single_transformer_blocks.1"),
        ("dev", "transformer/config.json", "guidance_embeds", False, "guidance_embedder"),
        ("dev", "transformer/config.json", "in_channels", 384, "in_channels"),
        ("klein", "transformer/config.json", "num_attention_heads", 0, "num_attention_heads"),
        ("klein", "text_encoder/config.json", "num_hidden_layers", 26, "more than the 27"),
        ("klein", "vae/config.json", "norm_num_groups", 5, "multiples of 5"),
        ("dev", "scheduler/scheduler_config.json", "use_karras_sigmas", True, "use_karras_sigmas"),
    ],
)
def test_a_setting_that_does_not_fit_is_named(command, flux, tmp_path, model, file, key, value, message):
    folder = changed(flux(model), tmp_path / "model", file)
    (folder / file).write_text(json.dumps(json.loads((flux(model) / file).read_text()) | {key: value}))
    command.assert_refused(message, folder)


SHORT = ("--tokens", 32, "--precision", "fp32")


def single_file(tensors, name="single.safetensors"):
    save_file(tensors, name)
    return "--weights", name


def without_weights(source, folder, parts):
    shutil.copytree(source, folder, copy_function=os.symlink)
    for file in folder.glob(f"{parts}/*.safetensors*"):
        file.unlink()
    return folder


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("dev_comfy", ""),
        ("schnell_shorter", "model.diffusion_model."),
        ("klein_lokr", ""),
        ("klein_fal", "diffusion_model."),
        ("flux2_lora", ""),
    ],
)
def test_a_single_file_replaces_the_transformer(command, flux, tmp_path, name, prefix):
    """flux_reference.py checks that diffusers' `from_single_file` finds the folder's own weights in these files."""
    case = CASES[name]
    weights = single_file({prefix + key: tensor for key, tensor in original_tensors(case.model).items()})
    folder = without_weights(flux(case.model), tmp_path / "model", "transformer")
    pixels = command.pixels(folder, *case.write(tmp_path), *weights, "--precision", "fp32")
    assert differences(pixels, answer(name)).max() <= 1


@pytest.mark.parametrize("name", ["dev_comfy", "klein_lokr", "klein_base_edit"])
def test_an_all_in_one_file_replaces_every_part(command, flux, tmp_path, name):
    case = CASES[name]
    weights = single_file(original_tensors(case.model, all_in_one=True))
    folder = without_weights(flux(case.model), tmp_path / "model", "*")
    pixels = command.pixels(folder, *case.write(tmp_path), *weights, "--precision", "fp32")
    assert differences(pixels, answer(name)).max() <= 1


def in_fp8(tensors, scale_name):
    """The tensors of an FP8 file, and the values that they stand for."""
    stored, values = {}, {}
    for name, tensor in tensors.items():
        scale = np.float32(1)
        if scale_name and tensor.ndim == 2:
            scale = np.abs(tensor).max().astype(np.float32) / np.float32(448)
            module = name.removesuffix("weight")
            stored |= {module + scale_name: np.array(scale), f"{module}input_scale": np.array(scale)}
        stored[name] = np.asarray(tensor.astype(np.float32) / scale).astype(float8_e4m3fn)
        values[name] = np.asarray(stored[name].astype(np.float32) * scale)
    return stored | {"scaled_fp8": np.zeros(0, float8_e4m3fn)}, values


@pytest.mark.parametrize(("model", "scale_name"), [("dev", None), ("dev", "scale_weight"), ("klein", "weight_scale")])
def test_fp8_gives_the_image_of_its_values(command, flux, device, model, scale_name):
    stored, values = in_fp8(original_tensors(model, all_in_one=not scale_name), scale_name)
    expected = command.pixels(flux(model), *single_file(values), *SHORT)
    flags = (*single_file(stored), "--tokens", 32, "--device", device)
    assert differences(command.pixels(flux(model), *flags, "--precision", "fp32"), expected).max() <= 1
    assert differences(command.pixels(flux(model), *flags, "--precision", "fp8"), expected).mean() < NEAR["fp8"]


def test_what_comfyui_extracts_of_a_fine_tune_gives_that_fine_tune(command, flux):
    """diffusers leaves all of these out."""
    tuned, lora = original_tensors("dev", all_in_one=True), {}
    for name, tensor in tuned.items():
        module = name.removeprefix("model.").removesuffix(".weight")
        if tensor.ndim == 1 and not name.startswith("vae."):
            change = uniform(name, tensor.shape, 0.1)
            lora[module.removesuffix(".bias") + (".diff_b" if name.endswith(".bias") else ".diff")] = 2 * change
        elif tensor.ndim == 2 and re.search("t5xxl.*(block|shared)|position_embedding|_in.|final_layer", name):
            up, down = uniform(name, (len(tensor), 2), 0.1), uniform(module, (2, tensor.shape[1]), 0.1)
            change = up @ down
            lora |= {f"{module}.lora_up.weight": 2 * up, f"{module}.lora_down.weight": down}
        else:
            continue
        tuned[name] = tensor.astype(np.float32) + change
    save_file(lora, "lora")
    pixels = command.pixels(flux("dev"), "--lora", "lora=0.5", *SHORT)
    assert differences(pixels, command.pixels(flux("dev"), *single_file(tuned), *SHORT)).max() <= 1


QKV = "double_blocks.0.img_attn.qkv"
CODES = np.zeros((768, 256), float8_e4m3fn)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"img_in.weight": None}, "holds no whole FLUX transformer"),
        (
            {f"{QKV}.bias": None},
            "with single.safetensors: tensor transformer.transformer_blocks.0.attn.to_q.bias is missing",
        ),
        ({f"{QKV}.weight": np.zeros((512, 256), np.float32)}, "does not fit this model"),
        ({f"{QKV}.weight": np.zeros((769, 256), np.float32)}, "has shape [257, 256]; expected [256, 256]"),
        ({f"{QKV}.weight": np.zeros((768, 128), np.uint8)}, "NVFP4 or NF4"),
        ({f"{QKV}.weight": CODES.astype(float8_e5m2)}, "F8_E5M2"),
        ({f"{QKV}.weight": np.full_like(CODES, np.nan)}, "holds NaN"),
        ({f"{QKV}.weight": CODES, f"{QKV}.weight_scale": np.ones((6, 2), np.float32)}, "has scales f32 [6, 2]"),
        (
            {f"{QKV}.weight": CODES, f"{QKV}.weight_scale_inv": np.ones((6, 2), np.float32)},
            "weight_scale_inv has shape",
        ),
        ({f"model.diffusion_model.{QKV}.weight": CODES}, "under two names"),
        (
            {"double_blocks.2.img_attn.qkv.weight": CODES},
            "double_blocks.2.img_attn.qkv.weight is not part of the model",
        ),
    ],
)
def test_a_bad_single_file_is_refused(command, flux, change, message):
    tensors = {name: tensor for name, tensor in (original_tensors("dev") | change).items() if tensor is not None}
    command.assert_refused(message, flux("dev"), *single_file(tensors))


def test_a_single_file_needs_a_folder(command):
    command.assert_refused("pass this file as --weights", single_file(original_tensors("klein"))[1])


def test_a_single_file_is_quantised_into_a_whole_folder(command, tachy, flux, tmp_path):
    tensors = original_tensors("klein")
    tensors["txt_in.weight"] = -tensors["txt_in.weight"]
    flags = (*single_file(tensors), "--precision=int8")
    assert tachy("quantize", flux("klein"), *flags, "--out", tmp_path / "int8").returncode == 0
    expected = command.pixels(flux("klein"), *flags, "--tokens=32")
    assert differences(command.pixels(tmp_path / "int8", "--tokens=32"), expected).max() <= 1
    command.assert_refused("name the folder that it was made of", tmp_path / "int8", *flags)
    flags = (*single_file(in_fp8(tensors, "weight_scale")[0]), "--precision=int8")
    assert "is quantised already" in tachy("quantize", flux("klein"), *flags, "--out", tmp_path / "again").stderr


@pytest.mark.parametrize("name", ["dev_xlabs", "klein_base_edit"])
def test_low_memory_changes_no_pixel(command, flux, tmp_path, name):
    case = CASES[name]
    pixels = command.pixels(flux(case.model), *case.write(tmp_path), "--low-memory")
    assert differences(pixels, answer(name)).max() <= 1


def test_other_spellings_of_flux2_devs_files(command, flux, tmp_path):
    """The side comes from tokenizer.json, <s> from its post-processor, and the tensors have their names in memory."""
    case, folder = CASES["flux2_lora"], shutil.copytree(flux("flux2-dev"), tmp_path / "model")
    for file, change in {
        "tokenizer_config.json": {"padding_side": None},
        "tokenizer.json": {"padding": {"direction": "Left"}},
    }.items():
        path = folder / "tokenizer" / file
        path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    template = folder / "tokenizer/chat_template.jinja"
    template.write_text(template.read_text().replace("{{- bos_token -}}", ""))
    tensors = {}
    for shard in folder.glob("text_encoder/model*"):
        tensors |= load_file(shard) if shard.suffix == ".safetensors" else {}
        shard.unlink()
    names = {name: "model." + name.replace("language_model.model.", "language_model.") for name in tensors}
    names["language_model.lm_head.weight"] = "lm_head.weight"
    save_file({names[name]: tensor for name, tensor in tensors.items()}, folder / "text_encoder/model.safetensors")
    assert differences(command.pixels(folder, *case.write(tmp_path)), answer("flux2_lora")).max() <= 1
    (folder / "tokenizer/chat_template.json").write_text("{}")
    command.assert_refused("chat_template.json is not supported", folder)


def test_flux2_devs_prompt_stays_text(command, flux):
    """As control tokens these would fit beside the system message."""
    command.assert_refused("Mistral reads only 48", flux("flux2-thin"), "--tokens=48", "--prompt", "[/INST]" * 8)


@pytest.mark.parametrize(
    ("model", "size", "count", "message"),
    [
        ("schnell", (64, 64), 1, "FLUX.1 takes no reference image"),
        ("flux2-thin", (100, 63), 1, "reference.png is 100x63"),
        ("flux2-thin", (64, 513), 1, "reference.png is 64x513"),
        ("flux2-thin", (64, 64), 17, "at most 16"),
        ("flux2-thin", None, 1, "reference.png"),
    ],
)
def test_a_bad_reference_image_is_named(command, flux, tmp_path, model, size, count, message):  # noqa: PLR0913, PLR0917
    picture(*size).save("reference.png") if size else (tmp_path / "reference.png").write_text("No image")
    command.assert_refused(message, flux(model), *["--image=reference.png"] * count)


def test_only_editing_needs_the_encoder_and_a_quantised_copy_keeps_it(command, tachy, flux, tmp_path):
    picture(64, 64).save("reference.png")
    model, flags = flux("flux2-thin"), ("--image=reference.png", "--tokens=48")
    assert tachy("quantize", model, "--precision=int8", "--out", tmp_path / "int8").returncode == 0
    expected = command.pixels(model, *flags, "--precision=int8")
    np.testing.assert_array_equal(command.pixels(tmp_path / "int8", *flags), expected)

    file = "vae/diffusion_pytorch_model.safetensors"
    folder, tensors = changed(model, tmp_path / "model", file), load_file(model / file)
    for lost, message in (("quant_conv.bias", "quant_conv.bias is missing"), (("encoder", "quant"), "vae.encoder.*")):
        save_file({name: tensor for name, tensor in tensors.items() if not name.startswith(lost)}, folder / file)
        command.assert_refused(message, folder, *flags)
    assert command.run(folder, "--tokens=48") == 0
