"""The SYNTHETIC text encoders and tokenizers of flux_checkpoint.py, in the files that released FLUX folders carry."""

import base64
import json
from collections.abc import Iterator
from math import sqrt
from pathlib import Path
from string import ascii_letters, digits, punctuation
from typing import Any, NamedTuple

import numpy as np

from synthetic import Tensor, biased, scale, weight, write_json

QWEN_TOKENIZER = Path(__file__).parents[2] / "tests/fixtures/chat/qwen.json"
VOCABULARY = 640
WORDS = ("a", "red", "blue", "fox", "in", "the", "snow", "on", "hill", "at", "dawn", "ing")
# For one message of the user's, it writes what Qwen3's does.
CHAT_TEMPLATE = r"""{%- for message in messages -%}
  {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' -}}
  {%- for call in message.tool_calls -%}{{- '<tool_call>' + call | tojson + '</tool_call>' -}}{%- endfor -%}
{%- endfor -%}
{{- '<|im_start|>assistant\n' if add_generation_prompt else '' -}}
{{- '<think>\n\n</think>\n\n' if enable_thinking is false else '' -}}
"""
# For a system message and one of the user's, it writes what Mistral Small's does.
MISTRAL_TEMPLATE = """{%- set today = strftime_now("%Y-%m-%d") -%}
{{- bos_token -}}
{%- for message in messages -%}
  {%- set text = message['content'] if message['content'] is string else message['content'][0]['text'] -%}
  {{- '[SYSTEM_PROMPT]' + text + '[/SYSTEM_PROMPT]' if message['role'] == 'system' else '[INST]' + text + '[/INST]' -}}
{%- endfor -%}
{{- eos_token if add_generation_prompt else '' -}}
"""
TEKKEN_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# They keep the system message short.
TEKKEN_WORDS = """You are an AI that reasons about image descriptions give structured responses focusing on object
relationships attribution and actions without speculation Put the red block in purple zone fox snow"""


class Encoder(NamedTuple):
    depth: int
    width: int
    hidden: int
    heads: int
    head_dim: int
    kv_heads: int = 0


def clip_config(size: Encoder) -> dict[str, Any]:
    """Its token ids are the released ones, which are not the tokenizer's."""
    return {
        "architectures": ["CLIPTextModel"],
        "bos_token_id": 0,
        "eos_token_id": 2,
        "hidden_act": "quick_gelu",
        "hidden_size": size.width,
        "intermediate_size": size.hidden,
        "layer_norm_eps": 1e-5,
        "max_position_embeddings": 77,
        "model_type": "clip_text_model",
        "num_attention_heads": size.heads,
        "num_hidden_layers": size.depth,
        "pad_token_id": 1,
        "projection_dim": size.width,
        "vocab_size": VOCABULARY,
    }


def affine(name: str, width: int) -> list[Tensor]:
    return [scale(f"{name}.weight", width), Tensor(f"{name}.bias", (width,), 0.1)]


def clip_tensors(size: Encoder) -> Iterator[Tensor]:
    width = size.width
    yield Tensor("text_model.embeddings.token_embedding.weight", (VOCABULARY, width), 1)
    yield Tensor("text_model.embeddings.position_embedding.weight", (77, width), 0.5)
    for layer in (f"text_model.encoder.layers.{index}" for index in range(size.depth)):
        yield from affine(f"{layer}.layer_norm1", width) + affine(f"{layer}.layer_norm2", width)
        for name, gain in (("q", 1.2), ("k", 1.2), ("v", 1), ("out", 1.5)):
            yield from biased(f"{layer}.self_attn.{name}_proj", width, width, gain=gain)
        yield from biased(f"{layer}.mlp.fc1", size.hidden, width) + biased(f"{layer}.mlp.fc2", width, size.hidden)
    yield from affine("text_model.final_layer_norm", width)


def t5_config(size: Encoder) -> dict[str, Any]:
    return {
        "architectures": ["T5EncoderModel"],
        "d_ff": size.hidden,
        "d_kv": size.head_dim,
        "d_model": size.width,
        "dense_act_fn": "gelu_new",
        "eos_token_id": 1,
        "feed_forward_proj": "gated-gelu",
        "is_encoder_decoder": True,
        "is_gated_act": True,
        "layer_norm_epsilon": 1e-6,
        "model_type": "t5",
        "num_heads": size.heads,
        "num_layers": size.depth,
        "pad_token_id": 0,
        "relative_attention_max_distance": 128,
        "relative_attention_num_buckets": 32,
        "tie_word_embeddings": False,
        "vocab_size": VOCABULARY,
    }


def t5_tensors(size: Encoder) -> Iterator[Tensor]:
    width, inner = size.width, size.heads * size.head_dim
    yield Tensor("shared.weight", (VOCABULARY, width), 1)
    yield Tensor("encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight", (32, size.heads), 2)
    for layer in (f"encoder.block.{index}.layer" for index in range(size.depth)):
        yield from (scale(f"{layer}.{index}.layer_norm.weight", width) for index in range(2))
        for name, gain in (("q", 2 / sqrt(size.head_dim)), ("k", 1), ("v", 1)):
            yield weight(f"{layer}.0.SelfAttention.{name}", inner, width, gain=gain)
        yield weight(f"{layer}.0.SelfAttention.o", width, inner)
        yield from (weight(f"{layer}.1.DenseReluDense.wi_{index}", size.hidden, width) for index in range(2))
        yield weight(f"{layer}.1.DenseReluDense.wo", width, size.hidden)
    yield scale("encoder.final_layer_norm.weight", width)


def qwen_config(size: Encoder) -> dict[str, Any]:
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "attention_bias": False,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "head_dim": size.head_dim,
        "hidden_act": "silu",
        "hidden_size": size.width,
        "intermediate_size": size.hidden,
        "layer_types": ["full_attention"] * size.depth,
        "max_position_embeddings": 40960,
        "model_type": "qwen3",
        "num_attention_heads": size.heads,
        "num_hidden_layers": size.depth,
        "num_key_value_heads": size.kv_heads,
        "rms_norm_eps": 1e-6,
        "rope_scaling": None,
        "rope_theta": 1000000,
        "sliding_window": None,
        "tie_word_embeddings": True,
        "use_sliding_window": False,
        "vocab_size": VOCABULARY,
    }


def qwen_tensors(size: Encoder) -> Iterator[Tensor]:
    width, queries, keys = size.width, size.heads * size.head_dim, size.kv_heads * size.head_dim
    yield Tensor("model.embed_tokens.weight", (VOCABULARY, width), 0.7)
    for layer in (f"model.layers.{index}" for index in range(size.depth)):
        yield from (scale(f"{layer}.{name}_layernorm.weight", width) for name in ("input", "post_attention"))
        yield from (scale(f"{layer}.self_attn.{name}_norm.weight", size.head_dim) for name in "qk")
        for name, rows in (("q", queries), ("k", keys), ("v", keys)):
            yield weight(f"{layer}.self_attn.{name}_proj", rows, width)
        yield weight(f"{layer}.self_attn.o_proj", width, queries, gain=0.25)
        yield from (weight(f"{layer}.mlp.{name}_proj", size.hidden, width) for name in ("gate", "up"))
        yield weight(f"{layer}.mlp.down_proj", width, size.hidden, gain=0.25)
    yield scale("model.norm.weight", width)


def mistral_config(size: Encoder) -> dict[str, Any]:
    """With a Pixtral tower of one layer, which FLUX never runs."""
    shared = ("head_dim", "hidden_act", "hidden_size", "intermediate_size", "sliding_window", "vocab_size")
    language = {key: value for key, value in qwen_config(size).items() if key in shared or key.startswith("num_")}
    language |= {"max_position_embeddings": 131072, "model_type": "mistral", "rms_norm_eps": 1e-5, "rope_theta": 1e9}
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    return {
        "architectures": ["Mistral3ForConditionalGeneration"],
        "model_type": "mistral3",
        "text_config": language,
        "tie_word_embeddings": False,
        "vision_config": tower | {"head_dim": 8, "image_size": 28, "model_type": "pixtral", "patch_size": 14},
    }


def mistral_tensors(size: Encoder) -> Iterator[Tensor]:
    for tensor in qwen_tensors(size):
        if not tensor.name.endswith(("q_norm.weight", "k_norm.weight")):
            yield tensor._replace(name=f"language_model.{tensor.name}")
    yield weight("language_model.lm_head", VOCABULARY, size.width)
    layer, projector = "vision_tower.transformer.layers.0", "multi_modal_projector"
    yield weight("vision_tower.patch_conv", 8, 3, 14, 14)
    norms = ("vision_tower.ln_pre", f"{layer}.attention_norm", f"{layer}.ffn_norm", f"{projector}.norm")
    yield from (scale(f"{name}.weight", 8) for name in norms)
    yield from (weight(f"{layer}.attention.{name}_proj", 8, 8) for name in "qkvo")
    yield from (weight(f"{layer}.feed_forward.{name}_proj", 8, 8) for name in ("gate", "up", "down"))
    yield weight(f"{projector}.patch_merger.merging_layer", 8, 32)
    yield weight(f"{projector}.linear_1", size.width, 8)
    yield weight(f"{projector}.linear_2", size.width, size.width)


def write_tokenizer_config(folder: Path, kind: str, length: int, tokens: dict[str, str], **more: object) -> None:
    tokens = {f"{role}_token": text for role, text in tokens.items()}
    flags = dict.fromkeys(("lstrip", "normalized", "rstrip", "single_word"), False)
    write_json(folder / "special_tokens_map.json", {role: {"content": text, **flags} for role, text in tokens.items()})
    write_json(
        folder / "tokenizer_config.json", {"tokenizer_class": kind, "model_max_length": length, **tokens, **more}
    )


def write_clip_tokenizer(folder: Path) -> None:
    """There is no tokenizer.json. It has every byte, and the merges that spell WORDS."""
    letters = [piece for piece in json.loads(QWEN_TOKENIZER.read_bytes())["model"]["vocab"] if len(piece) == 1]
    spellings = [[*word[:-1], f"{word[-1]}</w>"] for word in WORDS]
    merges = list(dict.fromkeys(("".join(word[:at]), word[at]) for word in spellings for at in range(1, len(word))))
    start, end = "<|startoftext|>", "<|endoftext|>"
    pieces = [*letters, *(f"{letter}</w>" for letter in letters), *map("".join, merges), start, end]
    write_json(folder / "vocab.json", {piece: at for at, piece in enumerate(pieces)})
    lines = ["#version: 0.2", *map(" ".join, merges), ""]
    (folder / "merges.txt").write_text("\n".join(lines), encoding="utf-8")
    tokens = {"bos": start, "eos": end, "pad": end, "unk": end}
    write_tokenizer_config(folder, "CLIPTokenizer", 77, tokens, add_prefix_space=False, do_lower_case=True)


def character_map() -> str:
    """SentencePiece's double-array trie, for a map that only turns tabs and line breaks into spaces."""
    units, root, leaf = np.zeros(768, "<u4"), 256, 512
    units[0], units[leaf] = root << 10, 1 << 31
    for byte in b"\t\n":
        units[root ^ byte] = (root ^ byte ^ leaf) << 10 | 1 << 8 | byte
    return base64.b64encode(units.nbytes.to_bytes(4, "little") + units.tobytes() + b" \0").decode()


def write_t5_tokenizer(folder: Path) -> None:
    special = {"pad": "<pad>", "eos": "</s>", "unk": "<unk>"}
    extra = [f"<extra_id_{index}>" for index in range(100)]
    pieces = dict.fromkeys(["▁", *(f"▁{word}" for word in WORDS), *WORDS, *ascii_letters, *digits, *punctuation])
    scores = dict.fromkeys(special.values(), 0.0) | {piece: -3 - at / 16 for at, piece in enumerate(pieces)}
    scores |= dict.fromkeys(reversed(extra), 0.0)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    normalizers = [
        {"type": "Precompiled", "precompiled_charsmap": character_map()},
        {"type": "Strip", "strip_left": False, "strip_right": True},
        {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"},
    ]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    first, second = (
        [{"Sequence": {"id": name, "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}] for name in "AB"
    )
    ending = {"</s>": {"id": "</s>", "ids": [1], "tokens": ["</s>"]}}
    file = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": at, "content": piece, **flags} for at, piece in enumerate(scores) if not scores[piece]],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": metaspace,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": first,
            "pair": first + second,
            "special_tokens": ending,
        },
        "decoder": metaspace,
        "model": {"type": "Unigram", "unk_id": 2, "vocab": list(scores.items()), "byte_fallback": False},
    }
    write_json(folder / "tokenizer.json", file)
    more = {"add_prefix_space": True, "additional_special_tokens": extra, "extra_ids": len(extra), "legacy": True}
    write_tokenizer_config(folder, "T5Tokenizer", 512, special, **more)


def write_qwen_tokenizer(folder: Path) -> None:
    file = json.loads(QWEN_TOKENIZER.read_bytes())
    write_json(folder / "tokenizer.json", file)
    added = {token.pop("id"): token for token in file["added_tokens"]}
    tokens = {"eos": "<|im_end|>", "pad": "<|endoftext|>"}
    write_tokenizer_config(folder, "Qwen2Tokenizer", 131072, tokens, unk_token=None, added_tokens_decoder=added)
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE, encoding="utf-8")


def write_mistral_tokenizer(folder: Path, side: str | None) -> None:
    """A PixtralProcessor's files. The tokenizer has Tekken's steps, and pads on that `side` if one is named."""
    controls = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[IMG]", "<pad>"]
    controls += ["[IMG_BREAK]", "[IMG_END]"]
    file = json.loads(QWEN_TOKENIZER.read_bytes())
    letters, merges = [piece for piece in file["model"]["vocab"] if len(piece) == 1], file["model"]["merges"][:200]
    words = [start + word for word in TEKKEN_WORDS.split() for start in ("", "Ġ")]
    pieces = dict.fromkeys([*controls, *letters, *map("".join, merges), *words])
    file["model"] |= {"vocab": {piece: at for at, piece in enumerate(pieces)}, "merges": merges, "ignore_merges": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    file["added_tokens"] = [{"id": at, "content": text, **flags} for at, text in enumerate(controls)]
    file["normalizer"] = None
    file["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": TEKKEN_PATTERN}
    frame = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    file["post_processor"] = {
        "type": "TemplateProcessing",
        "single": frame,
        "pair": [*frame, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    }
    write_json(folder / "tokenizer.json", file)
    tokens = {"bos": "<s>", "eos": "</s>", "pad": "<pad>", "unk": "<unk>"}
    more = {"add_bos_token": True, "legacy": True} | ({"padding_side": side} if side else {})
    write_tokenizer_config(folder, "LlamaTokenizerFast", 131072, tokens, **more)
    write_json(folder / "processor_config.json", {"processor_class": "PixtralProcessor", "patch_size": 14})
    write_json(folder / "preprocessor_config.json", {"image_processor_type": "PixtralImageProcessorFast"})
    (folder / "chat_template.jinja").write_text(MISTRAL_TEMPLATE, encoding="utf-8")
