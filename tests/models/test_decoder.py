"""Gemma 4, Qwen3 and Llama against transformers' answers, on tiny SYNTHETIC checkpoints."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import turbo
from decoder import BITS, CODED, FIXTURES, SETTINGS, TOKENS, run_tachy, write_checkpoint

GEMMAS = ["like_26b", "like_e2b"]


class Model:
    def __init__(self, name, folder, program):
        write_checkpoint(name, folder)
        self.folder, self.program = folder, program.with_name("run_decoder")
        self.answers = np.load(FIXTURES / name / "answers.npz")
        self.config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self.text_config = self.config.get("text_config", self.config)

    def run(self, *flags, sequences=(TOKENS,), device="cpu", precision="fp32"):
        (self.folder / "config.json").write_text(json.dumps(self.config), encoding="utf-8")
        flags = ["--context", 48, "--device", device, "--precision", precision, *flags]
        return run_tachy(self.program, self.folder, sequences, *flags)

    def errors(self, *flags, answer="logits", **options):
        """The relative L2 of each of the last rows."""
        got, want = self.run(*flags, **options), self.answers[answer]
        rows = min(len(got), len(want))
        return np.linalg.norm(got[-rows:] - want[-rows:], axis=1) / np.linalg.norm(want[-rows:], axis=1)

    def edit_tensors(self, edit):
        tensors = load_file(self.folder / "model.safetensors")
        edit(tensors)
        save_file(tensors, self.folder / "model.safetensors")


@pytest.fixture
def model(program, tmp_path):
    return lambda name: Model(name, tmp_path, program)


@pytest.mark.parametrize("name", SETTINGS)
def test_logits(model, device, name):
    assert model(name).errors(device=device).max() <= 1e-4


# With runs of at most 3 tokens, a ring has 10 rows and wraps three times.
@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 8, 9, 17])
@pytest.mark.parametrize("name", GEMMAS)
def test_any_chunk_size(model, name, chunk):
    assert model(name).errors("--chunk", chunk).max() <= 1e-4


@pytest.mark.parametrize("chunk", [1, 3])
@pytest.mark.parametrize("name", GEMMAS)
def test_a_prompt_that_only_fills_the_caches(model, device, name, chunk):
    assert model(name).errors("--chunk", chunk, "--first", 35, device=device).max() <= 1e-4


@pytest.mark.parametrize("name", SETTINGS)
def test_greedy_tokens(model, device, name):
    tiny = model(name)
    [reply] = tiny.run("--greedy", 29, "--chunk", 4, sequences=[TOKENS[:11]], device=device)
    assert reply["tokens"] == tiny.answers["greedy"].tolist()


@pytest.mark.parametrize(("name", "chunk", "reused"), [("llama", 4, 10), ("like_26b", 48, 10), ("like_26b", 4, 0)])
def test_a_prefix_is_reused_unless_a_ring_has_lost_it(model, name, chunk, reused):
    tiny = model(name)
    greedy = tiny.answers["greedy"].tolist()
    turns = [TOKENS[:30], TOKENS[:11], TOKENS[:11] + greedy[:20], TOKENS[:11] + greedy[:22]]
    replies = tiny.run("--greedy", 6, "--chunk", chunk, sequences=turns)
    assert [reply["reused"] for reply in replies] == [0, reused, 16, 32]
    assert [reply["tokens"] for reply in replies[1:]] == [greedy[:6], greedy[20:26], greedy[22:28]]


@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize("name", CODED)
def test_quantised_cache(model, device, name, bits):
    tiny = model(name)
    # One element on the other side of a midpoint would show, so there is more room than rounding needs.
    for chunk in (1, 13):
        flags = ["--kv-bits", bits, "--chunk", chunk, "--first", 36]
        assert tiny.errors(*flags, answer=f"last_{bits}", device=device).max() <= 3e-3
    assert tiny.errors(*flags, device=device).min() > 1e-2


@pytest.mark.parametrize(("bits", "published"), [(2, 0.117), (3, 0.034), (4, 0.0095)])
def test_the_model_of_turboquant_has_the_papers_error(bits, published):
    heads = np.random.default_rng(1).laplace(size=(200, 512)).astype(np.float32)
    error = np.square(turbo.round_trip(heads, bits, False) - heads).sum() / np.square(heads).sum()
    assert error == pytest.approx(published, rel=0.04)


# Rounding sends a few tokens to other experts, so the typical row is judged.
@pytest.mark.parametrize("name", SETTINGS)
def test_bf16_is_as_close_as_transformers_own(model, device, name):
    tiny = model(name)
    assert 1e-3 < np.median(tiny.errors(precision="bf16", device=device)) <= 1.5 * tiny.answers["bf16_error"]


@pytest.mark.parametrize("chunk", [1, 48])
@pytest.mark.parametrize(
    ("precision", "limit"), [("int8", 0.03), ("fp8", 0.12), ("mxfp8", 0.1), ("nvfp4", 0.35), ("mxfp4", 0.35)]
)
def test_narrow_formats(model, device, precision, limit, chunk):
    errors = model("qwen3").errors("--chunk", chunk, precision=precision, device=device)
    assert limit / 3 < np.median(errors) <= limit


def test_gemmas_older_config_and_its_text_only_form(model):
    tiny = model("like_26b")
    del tiny.text_config["per_layer_config"]
    tiny.config = tiny.text_config | {"global_head_dim": 64, "num_global_key_value_heads": 1}

    def rename(tensors):
        for name in list(tensors):
            tensors[name.replace("language_model.", "")] = tensors.pop(name)

    tiny.edit_tensors(rename)
    assert tiny.errors().max() <= 1e-4


def test_llamas_older_config(model):
    tiny = model("llama")
    scaling = tiny.config.pop("rope_parameters")
    tiny.config |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    assert tiny.errors().max() <= 1e-4


def test_a_stored_head_is_used_though_the_config_ties_it(model):
    tiny = model("llama")
    tiny.config["tie_word_embeddings"] = True
    assert tiny.errors().max() <= 1e-4


def test_other_towers_are_skipped(model):
    tiny = model("like_e2b")
    tiny.edit_tensors(lambda tensors: tensors.update({"model.vision_tower.weight": np.ones(3, np.float32)}))
    assert tiny.errors().max() <= 1e-4


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "mistral"}, 'model_type "mistral". Those that run are.*Gemma 4'),
        ({"attention_bias": True}, "biases are not supported"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type"),
        ({"num_key_value_heads": 3}, "a multiple of the 3 key heads"),
        ({"num_hidden_layers": 2}, r"layers\.2.*is not part of the model"),
        ({"num_hidden_layers": 4}, r"layers\.3.*is missing"),
        ({"intermediate_size": 64}, r"gate_proj.weight has shape \[192, 128\]; expected \[64, 128\]"),
        ({"max_position_embeddings": 32}, "the context is 48; expected 2 to 32"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(model, change, words):
    tiny = model("llama")
    tiny.config |= change
    with pytest.raises(RuntimeError, match=words):
        tiny.run()


@pytest.mark.parametrize(
    ("prompt", "words"), [([], "no tokens"), ([1, 512], "token 512 is not in"), ([1] * 48, "leaves no room")]
)
def test_a_bad_prompt_is_refused(model, prompt, words):
    with pytest.raises(RuntimeError, match=words):
        model("llama").run("--greedy", 1, sequences=[prompt])


def test_damaged_weights_give_no_token(model, device):
    tiny = model("like_26b")
    tiny.edit_tensors(lambda tensors: tensors["model.language_model.layers.1.input_layernorm.weight"].fill(np.nan))
    with pytest.raises(RuntimeError, match="logits are not finite"):
        tiny.run("--greedy", 1, device=device)


def test_bench(tachy, model):
    sizes = ["--cached", 9, "--prefill", 20, "--requests", 3]
    result = tachy("bench", model("like_26b").folder, *sizes, "--device", "cpu", "--json")
    figures = json.loads(result.stdout)
    assert figures["decode_tokens_per_s"] > 0 < figures["prefill_tokens_per_s"]
    assert 2 < figures["experts_used"] <= 8
    assert figures["allocations"] == 0


@pytest.mark.parametrize("precision", ["bf16", "fp8"])
def test_a_layer_with_experts_decodes_in_fourteen_steps(tachy, precision):
    def steps(layers):
        plan = tachy("plan", "gemma4-26b", "--layers", layers, "--precision", precision).stdout
        return int(plan.split("\ntotal")[1].split()[0])

    assert steps(4) - steps(3) == 14
