"""Write a seeded, synthetic π0.5 or π0 checkpoint in LeRobot's on-disk format. Needs only numpy.

The bytes are the same on every machine: the only random source is the raw PCG64 stream, and the
only arithmetic is what IEEE 754 rounds exactly (+, -, *, /, sqrt). Changing a number in this file
changes the checkpoint, and so invalidates every stored expected.npy.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TEMPLATE = Path(__file__).parent / "template"
TEMPLATES = {"pi05": TEMPLATE, "pi0": TEMPLATE.with_name("template_pi0")}
TEMPLATE_0_7 = TEMPLATE.with_name("template_0.7")  # The files that LeRobot 0.7.1 saves differently for π0.5.
HEADS, HEAD_DIM, PATCH, IMAGE_TOKENS, ACTION_DIM, BOS = 8, 256, 14, 256, 32, 2

# Residual channels with a special job; see `decoder_layer` and `language_model`.
CONSTANT, TEXT_MARK, SINK, LOUD = np.arange(32, 48), np.arange(48, 64), 67, [79, 101]
SLOW_ROPE_DIMS = np.arange(112, 128)
LANGUAGE_RMS = 8.0


class Stack(NamedTuple):
    width: int
    mlp: int
    depth: int


class Size(NamedTuple):
    vision: Stack
    language: Stack
    expert: Stack
    vocabulary: int


SIZES = {
    "full": Size(Stack(1152, 4304, 27), Stack(2048, 16384, 18), Stack(1024, 4096, 18), 257152),
    "small": Size(Stack(144, 272, 2), Stack(256, 1024, 3), Stack(128, 512, 3), 1024),
}


class Edit(NamedTuple):
    """`tensor[where] = tensor[where] * times + plus`, applied after the random fill."""

    where: Any
    times: float = 1.0
    plus: float = 0.0


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    std: float
    edits: tuple[Edit, ...] = ()

    @property
    def is_float32(self) -> bool:
        """The mix that a bfloat16 fine-tune saves: these stay float32, the rest is bfloat16."""
        kept = (".embeddings.", "input_layernorm", "post_attention_layernorm", "model.norm")
        return "paligemma_with_expert" not in self.name or any(part in self.name for part in kept)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * (4 if self.is_float32 else 2)


def weight(name: str, rows: int, columns: int, gain: float, *edits: Edit) -> Tensor:
    """A matrix that turns an input of RMS 1 into an output of RMS `gain`."""
    return Tensor(f"{name}.weight", (rows, columns), gain / sqrt(columns), edits)


def bias(name: str, rows: int, std: float, *edits: Edit) -> Tensor:
    return Tensor(f"{name}.bias", (rows,), std, edits)


def linear(name: str, rows: int, columns: int, gain: float, *edits: Edit) -> list[Tensor]:
    return [weight(name, rows, columns, gain, *edits), bias(name, rows, 0.2 * gain)]


def layer_norm(name: str, width: int) -> list[Tensor]:
    return [Tensor(f"{name}.weight", (width,), 0.2, (Edit(..., plus=1.0),)), bias(name, width, 0.1)]


def ada_norm(name: str, width: int) -> list[Tensor]:
    """Rows are scale | shift | gate. Gates centre on 1; the shift supplies the CONSTANT channel."""
    edits = Edit(np.s_[2 * width :], plus=1.0), Edit(width + CONSTANT, plus=sqrt(width) / 16)
    return [weight(f"{name}.dense", 3 * width, width, 0.3), bias(f"{name}.dense", 3 * width, 0.2, *edits)]


def gemma_norm(name: str, width: int) -> list[Tensor]:
    return [Tensor(f"{name}.weight", (width,), 0.2)]


def vision_tower(root: str, stack: Stack) -> Iterator[Tensor]:
    width, branch = stack.width, 0.6 / sqrt(stack.depth)
    yield Tensor(f"{root}.embeddings.patch_embedding.weight", (width, 3, PATCH, PATCH), 0.08)
    yield bias(f"{root}.embeddings.patch_embedding", width, 0.2)
    yield Tensor(f"{root}.embeddings.position_embedding.weight", (IMAGE_TOKENS, width), 0.5)
    for index in range(stack.depth):
        layer = f"{root}.encoder.layers.{index}"
        yield from layer_norm(f"{layer}.layer_norm1", width)
        yield from layer_norm(f"{layer}.layer_norm2", width)
        for name, gain in (("q", 1.2), ("k", 1.2), ("v", 1.0), ("out", branch)):
            yield from linear(f"{layer}.self_attn.{name}_proj", width, width, gain)
        yield from linear(f"{layer}.mlp.fc1", stack.mlp, width, 1.0)
        yield from linear(f"{layer}.mlp.fc2", width, stack.mlp, branch, Edit(LOUD, times=sqrt(width) / 3))
    yield from layer_norm(f"{root}.post_layernorm", width)


def decoder_layer(layer: str, stack: Stack, attention: float, mlp: float) -> Iterator[Tensor]:
    """One Gemma block without its norms; `attention` and `mlp` scale the two residual branches."""
    width, inner = stack.width, HEADS * HEAD_DIM
    # Half the heads favour text keys, or one word would drown among hundreds of image tokens.
    text_heads = np.arange(0, HEADS, 2)[:, None] * HEAD_DIM + SLOW_ROPE_DIMS
    ask = Edit((text_heads, CONSTANT), plus=40 / sqrt(width))
    answer = Edit((SLOW_ROPE_DIMS, TEXT_MARK), plus=40 / sqrt(width))
    yield weight(f"{layer}.self_attn.q_proj", inner, width, 1.15, ask)
    yield weight(f"{layer}.self_attn.k_proj", HEAD_DIM, width, 1.15, answer)
    yield weight(f"{layer}.self_attn.v_proj", HEAD_DIM, width, 1.0)
    yield weight(f"{layer}.self_attn.o_proj", width, inner, attention)
    # A few hidden units run 32 times louder than the rest, which stresses activation scales.
    loud_rows = Edit(LOUD, times=sqrt(width) / 3)
    yield weight(f"{layer}.mlp.gate_proj", stack.mlp, width, 1.0)
    yield weight(f"{layer}.mlp.up_proj", stack.mlp, width, 1.0, Edit(LOUD, times=32))
    yield weight(f"{layer}.mlp.down_proj", width, stack.mlp, mlp, loud_rows, Edit(np.s_[:, LOUD], 1 / 32))


def language_model(root: str, size: Size) -> Iterator[Tensor]:
    stack, rms, mark = size.language, LANGUAGE_RMS, LANGUAGE_RMS / 16
    projector = f"{root}.model.multi_modal_projector.linear"
    yield weight(projector, stack.width, size.vision.width, rms)
    yield bias(projector, stack.width, 0.1 * rms, Edit(CONSTANT, plus=mark * sqrt(stack.width)))
    # The token table is tied to lm_head and stored only under that name. Once scaled by sqrt(width),
    # BOS carries an activation near 10,000, as an attention sink does.
    edits = (
        Edit(np.s_[:, [*CONSTANT, *TEXT_MARK]], plus=mark),
        Edit(([BOS], [SINK]), plus=10_000 / sqrt(stack.width)),
    )
    yield weight(f"{root}.lm_head", size.vocabulary, stack.width, rms, *edits)
    branch = 0.5 * rms / sqrt(stack.depth)
    for index in range(stack.depth):
        layer = f"{root}.model.language_model.layers.{index}"
        yield from gemma_norm(f"{layer}.input_layernorm", stack.width)
        yield from gemma_norm(f"{layer}.post_attention_layernorm", stack.width)
        yield from decoder_layer(layer, stack, attention=branch, mlp=branch)
    yield from gemma_norm(f"{root}.model.language_model.norm", stack.width)


def action_expert(root: str, size: Size, norm: Callable[[str, int], list[Tensor]]) -> Iterator[Tensor]:
    stack = size.expert
    yield weight(f"{root}.lm_head", size.vocabulary, stack.width, 1.0)  # Unused, but real files have it.
    branch = 1 / sqrt(stack.depth)
    for index in range(stack.depth):
        layer = f"{root}.model.layers.{index}"
        yield from norm(f"{layer}.input_layernorm", stack.width)
        yield from norm(f"{layer}.post_attention_layernorm", stack.width)
        yield from decoder_layer(layer, stack, attention=2.5 * branch, mlp=0.5 * branch)
    yield from norm(f"{root}.model.norm", stack.width)


def flow_head(root: str, width: int) -> Iterator[Tensor]:
    """A diagonal path from x to v makes the flow contract, so the noise does not dominate the result."""
    diagonal, carry = (range(ACTION_DIM), range(ACTION_DIM)), sqrt(width / ACTION_DIM)
    yield from linear(f"{root}.action_in_proj", width, ACTION_DIM, 0.5, Edit(diagonal, plus=carry))
    yield weight(f"{root}.action_out_proj", ACTION_DIM, width, 0.9, Edit(diagonal, plus=3 / carry))
    yield bias(f"{root}.action_out_proj", ACTION_DIM, 0.1)


def time_mlp(root: str, width: int) -> Iterator[Tensor]:
    yield from linear(f"{root}.time_mlp_in", width, width, 2.0)
    yield from linear(f"{root}.time_mlp_out", width, width, 1.5)


def pi0_tokens(root: str, width: int) -> Iterator[Tensor]:
    """The flow's diagonal passes the MLP as silu(x) - silu(-x). The state is marked as text, so that it is heard."""
    first, second, mark = np.arange(ACTION_DIM), ACTION_DIM + np.arange(ACTION_DIM), sqrt(width) / 10
    both_signs = Edit((first, first), plus=1.0), Edit((second, first), plus=-1.0)
    yield from linear(f"{root}.action_time_mlp_in", width, 2 * width, 1.0, *both_signs)
    difference = Edit((first, first), plus=1.0), Edit((first, second), plus=-1.0)
    yield weight(f"{root}.action_time_mlp_out", width, width, 0.7, *difference)
    yield bias(f"{root}.action_time_mlp_out", width, 0.1, Edit(CONSTANT, plus=mark))
    yield weight(f"{root}.state_proj", width, ACTION_DIM, 2.0)
    yield bias(f"{root}.state_proj", width, 0.1, Edit([*CONSTANT, *TEXT_MARK], plus=mark))


def all_tensors(size: Size, model: str = "pi05") -> list[Tensor]:
    """Every tensor, in the order safetensors uses: wider types first, then by name."""
    root = "model.paligemma_with_expert"
    norm, embedding = (gemma_norm, pi0_tokens) if model == "pi0" else (ada_norm, time_mlp)
    tensors = [
        *vision_tower(f"{root}.paligemma.model.vision_tower.vision_model", size.vision),
        *language_model(f"{root}.paligemma", size),
        *action_expert(f"{root}.gemma_expert", size, norm),
        *flow_head("model", size.expert.width),
        *embedding("model", size.expert.width),
    ]
    return sorted(tensors, key=lambda tensor: (not tensor.is_float32, tensor.name))


def bell_curve() -> NDArray[np.float64]:
    """65,536 quantiles of a near-normal law of variance 1 (Tukey's lambda = 1/8: no libm needed)."""
    root: NDArray[np.float64] = np.sqrt(np.sqrt(np.sqrt((np.arange(65536) + 0.5) / 65536)))
    return (root - root[::-1]) / 0.18555


def encode(values: NDArray[Any], is_float32: bool) -> NDArray[Any]:
    """Round to float32, or to the bit pattern of the nearest bfloat16 (ties to even)."""
    single = np.asarray(values, dtype="<f4")
    if is_float32:
        return single
    bits = single.view("<u4")
    return np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, dtype="<u2")


def decode(stored: NDArray[Any]) -> NDArray[np.float64]:
    single = stored if stored.dtype.kind == "f" else (stored.astype("<u4") << 16).view("<f4")
    return single.astype(np.float64)


def generate(tensor: Tensor, seed: int) -> NDArray[Any]:
    digest = hashlib.sha256(f"{seed}/{tensor.name}".encode()).digest()
    source = np.random.PCG64(int.from_bytes(digest, "little"))
    table = encode(bell_curve() * tensor.std, tensor.is_float32)
    flat, step = np.empty(prod(tensor.shape), table.dtype), 1 << 18
    for start in range(0, flat.size, step):
        block = flat[start : start + step]
        draws = source.random_raw((block.size + 3) // 4).astype("<u8", copy=False).view("<u2")
        np.take(table, draws[: block.size], out=block, mode="wrap")
    values = flat.reshape(tensor.shape)
    for where, times, plus in tensor.edits:
        values[where] = encode(decode(values[where]) * times + plus, tensor.is_float32)
    return values


def write_checkpoint(folder: Path, seed: int, size: Size, model: str = "pi05", *, saved_by_0_7: bool = False) -> str:
    """Write the folder and return a fingerprint of its weights, for comparing machines.

    `saved_by_0_7` lays the same π0.5 out as LeRobot 0.7.1 saves it, in place of 0.6.1.
    """
    if saved_by_0_7 and model != "pi05":
        raise ValueError("only π0.5 has LeRobot 0.7's layout")
    folder.mkdir(parents=True, exist_ok=True)
    for file in [*TEMPLATES[model].iterdir(), *TEMPLATE.glob("tokenizer*")]:
        if not (saved_by_0_7 and file.name.startswith("tokenizer")):
            shutil.copyfile(file, folder / file.name)

    vlm = "model.paligemma_with_expert.paligemma"
    head, table = f"{vlm}.lm_head.weight", f"{vlm}.model.language_model.embed_tokens.weight"
    tensors, metadata = all_tensors(size, model), {table: head}
    names = [tensor.name for tensor in tensors]
    if saved_by_0_7:
        shutil.copytree(TEMPLATE_0_7, folder, dirs_exist_ok=True)
        tensors, metadata = [*tensors, tensors[names.index(head)]], {"format": "pt"}
        names = [*(name.replace(".vision_model", "") for name in names), table]
    offsets = [0, *accumulate(tensor.nbytes for tensor in tensors)]
    index = {
        names[i]: {
            "dtype": "F32" if t.is_float32 else "BF16",
            "shape": t.shape,
            "data_offsets": offsets[i : i + 2],
        }
        for i, t in enumerate(tensors)
    }
    text = json.dumps({"__metadata__": metadata, **index}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    header = len(text).to_bytes(8, "little") + text
    partial = folder / "model.safetensors.partial"
    partial.write_bytes(header)

    def write(tensor: Tensor, offset: int) -> bytes:
        values = generate(tensor, seed)
        with partial.open("r+b") as file:
            file.seek(len(header) + offset)
            file.write(values.data)
        return hashlib.sha256(values.data).digest()

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        digests = list(pool.map(write, tensors, offsets))
    partial.replace(folder / "model.safetensors")
    return hashlib.sha256(header + b"".join(digests)).hexdigest()[:16]
