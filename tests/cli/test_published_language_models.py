"""Language models as ModelOpt and transformers save them: quantised, in float16, and Gemma 4 12B's kind.

tools/oracle/published.py made the folders and the expected logits.
"""

import re
import shutil

import numpy as np
import pytest

import published
from decoder import run_tachy
from pi05_edit import Folder

LAYER = "model.language_model.layers.1"
# The precision that each runs in unless it is told otherwise.
QUANTIZED = {
    "modelopt_fp8": "fp8",
    "modelopt_fp8_channels": "fp8",
    "modelopt_fp8_blocks": "bf16",
    "modelopt_fp8_experts": "fp8",
    "modelopt_mxfp8": "mxfp8",
    "modelopt_nvfp4": "nvfp4",
    "modelopt_nvfp4_weights": "nvfp4",
    "modelopt_nvfp4_experts": "nvfp4",
    "modelopt_mixed": "fp8",
    "fp8_blocks": "bf16",
    "fp8_blocks_experts": "bf16",
    "fp8_powers": "bf16",
}


def errors_of(logits, model):
    """Of each token's."""
    expected = np.load(model / "logits.npy")
    return np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    published.extract(folder := tmp_path_factory.mktemp("published"))
    return folder


@pytest.fixture
def copy(models, tmp_path):
    return lambda name: Folder(models / name, tmp_path / name)


@pytest.fixture
def errors(program):
    def run(model, *flags, device="cpu"):
        flags = ("--context", 48, "--device", device, *flags)
        actual = run_tachy(program.with_name("run_decoder"), model, [published.TOKENS], *flags)
        return errors_of(actual[published.STORED_ROWS], model)

    return run


@pytest.fixture
def plan(tachy):
    def run(model, *flags):
        result = tachy("plan", model, "--device", "cuda", "--context", 48, "--cached", 9, "--prefill", 20, *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def refusal(tachy):
    def run(model):
        result = tachy("plan", model)
        assert result.returncode == 1, result.stderr
        return result.stderr

    return run


@pytest.mark.parametrize("name", published.CASES)
def test_float32_gives_transformers_logits(models, errors, device, name):
    assert errors(models / name, "--precision", "fp32", device=device).max() < 1e-4


@pytest.mark.parametrize(("name", "precision"), QUANTIZED.items())
def test_a_quantised_model_runs_in_its_own_precision(models, errors, plan, device, name, precision):
    model = models / name
    assert plan(model).startswith(f"decode in {precision}\n")
    for chunk in (1, 48):
        found = errors(model, "--chunk", chunk, device=device)
        if precision == "fp8":  # It rounds activations too, which should cost what ModelOpt's own rounding does.
            ratio = np.linalg.norm(found) / np.linalg.norm(errors_of(np.load(model / "simulated.npy"), model))
            assert 0.3 < ratio < 1.5
        else:  # The median, as rounding sends a few tokens to other experts.
            assert 1e-4 < np.median(found) < 0.02


@pytest.mark.parametrize(("name", "bytes_each"), [("modelopt_nvfp4_experts", 4.5 / 8), ("modelopt_fp8_experts", 1)])
def test_experts_stay_in_their_format(models, plan, name, bytes_each):
    def megabytes(*flags):
        """What a token's first matmul among the experts reads: the gate and up projections of two."""
        return float(re.search(r"(\S+) +routed matmul", plan(models / name, *flags))[1])

    assert megabytes() / megabytes("--precision", "bf16") == pytest.approx(bytes_each / 2, abs=0.04)


def test_each_projection_of_each_expert_keeps_its_tensor_scale(copy, errors, device):
    """ModelOpt gives an expert's gate and up the same one. Here each is changed, and the blocks' scales undo that."""
    folder = copy("modelopt_nvfp4_experts")
    with folder.tensors() as tensors:
        for index, name in enumerate(name for name in tensors if name.endswith("weight_scale_2")):
            tensors[name] *= 2 ** (index % 4)
            tensors[name.removesuffix("_2")].view("u1")[:] -= 8 * (index % 4)  # An exponent's step.
    assert errors(folder.path, "--precision", "fp32", device=device).max() < 1e-4
    for chunk in (1, 48):
        assert np.median(errors(folder.path, "--chunk", chunk, device=device)) < 0.02


def test_blocks_can_be_quantised_again_by_row(models, errors):
    assert 0.01 < np.median(errors(models / "fp8_blocks", "--precision", "fp8")) < 0.15


@pytest.mark.parametrize("name", ["modelopt_nvfp4_experts", "modelopt_mixed", "modelopt_cache"])
def test_either_of_modelopts_files_is_enough(models, copy, errors, name):
    folder, expected = copy(name), errors(models / name)
    (folder.path / "hf_quant_config.json").unlink()
    assert np.array_equal(errors(folder.path), expected)
    shutil.copy(models / name / "hf_quant_config.json", folder.path)
    with folder.json() as config:
        del config["quantization_config"]
    assert np.array_equal(errors(folder.path), expected)


def test_earlier_writers_settings(copy, errors):
    folder = copy("modelopt_fp8")
    expected = errors(folder.path)
    (folder.path / "hf_quant_config.json").unlink()
    for scheme in [
        {"quant_algo": "FP8", "kv_cache_scheme": "FP8"},
        {"quant_method": "fp8", "activation_scheme": "static"},
        {
            "quant_method": "compressed-tensors",
            "format": "float-quantized",
            "sparsity_config": {"format": "dense", "global_sparsity": 1.5},
            "kv_cache_scheme": (numbers := {"type": "float", "num_bits": 8, "symmetric": True, "strategy": "tensor"}),
            "config_groups": {"group_0": {"weights": numbers, "input_activations": numbers}},
        },
    ]:
        with folder.json() as config:
            config["quantization_config"] = scheme
        assert np.array_equal(errors(folder.path), expected)


def test_experts_may_be_under_moe_or_not_quantised(copy, errors):
    folder = copy("modelopt_nvfp4_experts")
    expected = errors(folder.path)
    with folder.tensors() as tensors:
        for name in list(tensors):
            tensors[name.replace(".experts.", ".moe.experts.")] = tensors.pop(name)
    assert np.array_equal(errors(folder.path), expected)

    stacks = copy("fp8_blocks_experts")
    with stacks.tensors() as tensors:
        for name in [f"{LAYER}.experts.{name}_proj" for name in ("gate_up", "down")]:
            tensors[name] = np.random.default_rng(1).normal(0, 0.1, tensors[name].shape).astype("f4")
            del tensors[f"{name}_scale_inv"]
    expected = errors(stacks.path)
    with stacks.tensors() as tensors:
        gates, ups = np.split(tensors.pop(f"{LAYER}.experts.gate_up_proj"), 2, axis=1)
        for name, stack in {"gate": gates, "up": ups, "down": tensors.pop(f"{LAYER}.experts.down_proj")}.items():
            tensors |= {f"{LAYER}.experts.{index}.{name}_proj.weight": each for index, each in enumerate(stack)}
    assert np.array_equal(errors(stacks.path), expected)


def without(start):
    return lambda tensors: [tensors.pop(name) for name in list(tensors) if name.startswith(start)]


def with_one_unquantised(tensors):
    without(f"{LAYER}.experts.2.up_proj")(tensors)
    tensors[f"{LAYER}.experts.2.up_proj.weight"] = np.ones((128, 256), "f4")


def with_a_fifth(tensors):
    tensors |= {name.replace("experts.3", "experts.4"): tensors[name] for name in tensors if "experts.3" in name}


def with_own_factors(tensors):
    tensors |= {f"{LAYER}.experts.{i}.down_proj.pre_quant_scale": np.full(128, i + 1, "f4") for i in range(4)}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (without(f"{LAYER}.experts.3.gate"), "experts.3.gate_proj.weight is missing"),
        (with_one_unquantised, "experts.2.up_proj.weight is f32 [128, 256]"),
        (with_a_fifth, "experts.4.down_proj.weight is not part of the model"),
        (with_own_factors, "differ in pre_quant_scale"),
        (lambda tensors: tensors.update({f"{LAYER}.experts.down_proj": np.ones(1, "f4")}), "both whole and in parts"),
    ],
)
def test_experts_that_make_no_stack_are_refused(copy, refusal, edit, message):
    folder = copy("modelopt_nvfp4_experts")
    with folder.tensors() as tensors:
        edit(tensors)
    assert message in refusal(folder.path)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"weight_block_size": [64, 64]}, "weight_scale is f32 [2, 3]"),
        ({"weight_block_size": [128]}, "rows and columns"),
        ({"fmt": "e5m2"}, '"e5m2"'),
        ({"expert_dtype": "fp4"}, '"fp4"'),
    ],
)
def test_other_kinds_of_fp8_are_refused_by_name(copy, refusal, setting, message):
    folder = copy("fp8_blocks")
    with folder.json() as config:
        config["quantization_config"] |= setting
    assert message in refusal(folder.path)


def test_blocks_may_end_short(copy, errors):
    """As those of Gemma 4 26B's experts do, which are 704 wide. transformers quantises only whole blocks."""
    folder = copy("fp8_blocks_experts")
    with folder.json() as config:
        config["text_config"]["intermediate_size"] = 320
    with folder.tensors() as tensors:
        for name in [name for name in tensors if re.search(r"mlp\.\w+\.weight$", name)]:
            (tensors[name].T if "down" in name else tensors[name]).view("u1")[320:] = 0
    cut = Folder(folder.path, folder.path.with_name("cut"))
    with cut.tensors() as tensors:
        for name in [name for name in tensors if re.search(r"mlp\.\w+\.weight$", name)]:
            tensors[name] = tensors[name][:, :320] if "down" in name else tensors[name][:320]
    with folder.json() as config:
        config["text_config"]["intermediate_size"] = 384
    assert errors(cut.path, "--precision", "fp32") == pytest.approx(errors(folder.path, "--precision", "fp32"), 1e-4)


def test_a_variant_is_taken_only_if_it_is_the_only_choice(models, copy, errors, refusal):
    folder = copy("float16_shards").path
    # A download of "*.json" and "*.fp16*" brings the index of shards that it leaves out.
    index = (folder / "model.safetensors.index.fp16.json").read_text(encoding="utf-8")
    (folder / "model.safetensors.index.json").write_text(index.replace(".fp16", ""), encoding="utf-8")
    assert errors(folder).max() < 1e-4
    (folder / "model.bf16.safetensors").write_bytes(b"damaged")
    assert "model.safetensors.index.fp16.json and model.bf16.safetensors; expected one" in refusal(folder)
    shutil.copy(models / "float16/model.safetensors", folder)
    assert errors(folder).max() < 1e-4


@pytest.mark.parametrize("name", ["float16_shards", "like_12b"])
def test_these_can_be_quantised_and_saved(models, save, errors, name):
    saved = save(models / name, "--precision", "nvfp4")
    assert [file.name for file in saved.glob("*safetensors*")] == ["model.safetensors"]
    shutil.copy(models / name / "logits.npy", saved)
    assert np.array_equal(errors(saved), errors(models / name, "--precision", "nvfp4"))
