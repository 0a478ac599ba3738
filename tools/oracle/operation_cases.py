#!/usr/bin/env python3
"""Remakes tests/fixtures/operations: a case for each family of docs/reference/operations.md, and the example's answer.

It needs torch, torchvision, transformers and diffusers. All numbers are SYNTHETIC, and sizes are chosen to fit no tile.
"""

from collections.abc import Callable
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F  # noqa: N812
from diffusers.models.autoencoders.autoencoder_same import DynamicTanh
from diffusers.models.embeddings import apply_rotary_emb
from safetensors.torch import save_file
from torchvision.models.swin_transformer import ShiftedWindowAttention
from torchvision.ops import deform_conv2d
from transformers import Sam3DETRDecoderConfig
from transformers.models.dac.modeling_dac import Snake1d
from transformers.models.gemma2.modeling_gemma2 import eager_attention_forward
from transformers.models.gpt_neox.modeling_gpt_neox import apply_rotary_pos_emb
from transformers.models.qwen2_5_omni import modeling_qwen2_5_omni as bigvgan
from transformers.models.sam3 import modeling_sam3 as sam3

from arrays import uniform
from operation_recorder import Case, Value, record

FOLDER = Path(__file__).parents[2] / "tests/fixtures/operations"
CASES: list[Callable[[Case], None]] = []
case = CASES.append


def first(x: Value) -> torch.Tensor:
    """PyTorch has the channels first, and tachy last."""
    return x.t.movedim(-1, 1)


def last(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(1, -1)


def heads(x: torch.Tensor, size: int) -> torch.Tensor:
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def rows(x: torch.Tensor) -> torch.Tensor:
    return x.transpose(1, 2).flatten(2)


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, size: int, **options: object) -> torch.Tensor:
    return rows(F.scaled_dot_product_attention(*(heads(x, size) for x in (q, k, v)), enable_gqa=True, **options))


@case
def elementwise(c: Case) -> None:
    x, row, column, plane = c.input(2, 7, 13), c.weight(13), c.input(7, 1, std=0.2, mean=1), c.input(2, 1, 1)
    y = c("subtract", c("divide", c("add", c("multiply", x, plane), row), column), x)
    c.expect(y, (x.t * plane.t + row.t) / column.t - x.t)
    c.expect(c("maximum", x, row), torch.maximum(x.t, row.t))
    c.expect(c("less", x, row), x.t < row.t)
    for name in ("exp", "log", "rsqrt", "sin", "cos"):
        c.expect(c(name, column), getattr(torch, name)(column.t))
    c.expect(c("clamp", x, min=-0.5, max=1), x.t.clamp(-0.5, 1))
    w = c.weight(5, 13)
    c.expect(c("matmul", x, w), F.linear(x.t, w.t))


@case
def copies(c: Case) -> None:
    x, w = c.input(3, 7, 5), c.weight(3, 2, 5)
    c.expect(c("to_bf16", x), x.t.bfloat16())
    c.expect(c("concat", c("slice", x, axis=1, begin=2, end=5), w, axis=-2), torch.cat([x.t[:, 2:5], w.t], 1))
    c.expect(c("reshape", c("permute", x, axes=[2, 0, 1]), shape=[15, 7]), x.t.permute(2, 0, 1).reshape(15, 7))
    c.expect(c("add", x, c("range", count=5)), x.t + torch.arange(5))


@case
def row_norms(c: Case) -> None:
    x, by_head = c.input(2, 5, 54, mean=3), c.weight(54, mean=1)
    c.expect(c("layer_norm", x, epsilon=0.01), F.layer_norm(x.t, [54], eps=0.01))
    c.expect(c("rms_norm", x, epsilon=0.1), F.rms_norm(x.t, [54], eps=0.1))
    normed = F.rms_norm(x.t.unflatten(-1, (3, 18)), [18], eps=0.1).flatten(2)
    c.expect(c("multiply", c("rms_norm", x, span=18, epsilon=0.1), by_head), normed * by_head.t)


@case
def modulation(c: Case) -> None:
    x, table, kinds = c.input(1, 9, 22), c.input(3, 22), c.given(torch.tensor([0, 0, 2, 1, 2, 2, 0, 1, 1]))
    gated = c("multiply", c("layer_norm", x, epsilon=1e-6), c("take", table, kinds, axis=0))
    c.expect(c("add", x, gated), x.t + F.layer_norm(x.t, [22], eps=1e-6) * F.embedding(kinds.t.long(), table.t))


@case
def group_norm(c: Case) -> None:
    for x in c.input(2, 6, 7, 15, mean=2), c.input(1, 1031, 3, mean=30):
        c.expect(c("group_norm", x, groups=3, epsilon=0.01), last(F.group_norm(first(x).double(), 3, eps=0.01)))


@case
def dynamic_tanh(c: Case) -> None:
    x, alpha, gamma, beta = c.input(2, 5, 19), c.weight(1, mean=2), c.weight(19), c.weight(19)
    layer = DynamicTanh(19)
    layer.load_state_dict({"alpha": alpha.t, "gamma": gamma.t, "beta": beta.t})
    c.expect(c("add", c("multiply", c("tanh", c("multiply", x, alpha)), gamma), beta), layer(x.t))


@case
def activations(c: Case) -> None:
    x = c.given(torch.cat([c.random(35, std=3), torch.tensor([-200, 0, 200])]))
    for name in ("relu", "gelu", "silu", "sigmoid", "tanh"):
        c.expect(c(name, x), getattr(F, name)(x.t))
    c.expect(c("gelu_tanh", x), F.gelu(x.t, approximate="tanh"))
    c.expect(c("leaky_relu", x, slope=0.2), F.leaky_relu(x.t, 0.2))


@case
def gated_units(c: Case) -> None:
    x = c.input(3, 22, std=2)
    a, b = x.t.chunk(2, -1)
    c.expect(c("gated", x), F.silu(a) * b)
    c.expect(c("gated", x, activation="gelu"), F.gelu(a) * b)
    c.expect(c("gated", x, activation="gelu_tanh"), F.gelu(a, approximate="tanh") * b)
    left, right = c("slice", x, begin=0, end=11), c("slice", x, begin=11, end=22)
    c.expect(c("multiply", left, c("silu", right)), a * F.silu(b))
    c.expect(c("multiply", c("tanh", left), c("sigmoid", right)), a.tanh() * b.sigmoid())
    twice = c("to_bf16", c("multiply", c("to_bf16", c("silu", c("to_bf16", left))), c("to_bf16", right)))
    c.expect(twice, F.silu(a.bfloat16()) * b.bfloat16())


@case
def snakes(c: Case) -> None:
    alpha, beta = c.weight(5, mean=1), c.weight(5)
    plain, both = Snake1d(5), bigvgan.Qwen2_5OmniSnakeBeta(5)
    plain.load_state_dict({"alpha": alpha.t.view(1, 5, 1)})
    both.load_state_dict({"alpha": alpha.t, "beta": beta.t})
    filtered = bigvgan.Qwen2_5OmniAntiAliasedActivation1d(both)
    taps, logs = c.fixed(filtered.upsample.filter), (c("exp", alpha), c("exp", beta))
    for x in c.input(2, 23, 5), c.input(1, 1, 5):
        c.expect(c("snake", x, alpha, alpha), last(plain(first(x))))
        c.expect(c("filtered_snake", x, *logs, taps), last(filtered(first(x))))


@case
def rotary(c: Case) -> None:
    x, angles = c.input(2, 7, 3 * 12), c.input(7, 6, std=3)
    tables = [turn(angles.t).repeat_interleave(2, -1) for turn in (torch.cos, torch.sin)]
    c.expect(c("rotate", x, angles, head_dim=12), rows(apply_rotary_emb(heads(x.t, 12), tables)))
    part = apply_rotary_emb(heads(x.t, 18)[..., :12], tables)
    c.expect(c("rotate", x, angles, head_dim=18), rows(torch.cat([part, heads(x.t, 18)[..., 12:]], -1)))
    tables = [turn(angles.t).repeat(1, 1, 2) for turn in (torch.cos, torch.sin)]
    for size in 12, 18:
        turned, _ = apply_rotary_pos_emb(heads(x.t, size), heads(x.t, size), *tables)
        c.expect(c("rotate", x, angles, head_dim=size, pairs="halves"), rows(turned))


@case
def softmax(c: Case) -> None:
    scores = c.random(5, 37, std=3) + torch.tensor([[0], [-500], [500], [0], [0]])
    scores[3, 5:] = -torch.inf
    scores[4] = -scores[4].abs() * (torch.arange(37) > 0)
    c.expect(c("softmax", c.given(scores)), scores.softmax(-1))
    masked = c.given(torch.tensor([[torch.finfo().min] * 2, [-1.9090614e9] * 2, [-3e20, -4e20], [3e38, -3e38]]))
    c.expect(c("softmax", masked), masked.t.softmax(-1))
    x = c.input(1, 1301)
    c.expect(c("softmax", x), x.t.softmax(-1))


@case
def attention(c: Case) -> None:
    q, k, v = c.input(1, 5, 2 * 128), c.input(1, 19, 128), c.input(1, 19, 128)
    for size in 128, 64:  # Across, with query heads that share keys.
        c.expect(c("attention", q, k, v, head_dim=size), attend(q.t, k.t, v.t, size))
    q, k = c.input(1, 5, 64), c.input(1, 19, 64)  # With values twice as wide.
    halves = [c("attention", q, k, c("slice", v, begin=i, end=i + 64), head_dim=64) for i in (0, 64)]
    c.expect(c("concat", *halves), F.scaled_dot_product_attention(q.t, k.t, v.t))


@case
def beams(c: Case) -> None:
    q, cache, order = c.input(3, 1, 4 * 16), c.input(3, 11, 16), c.given(torch.tensor([2, 2, 0]))
    moved, expected = c("take", cache, order, axis=0), cache.t[order.t.long()]
    c.expect(c("attention", q, moved, moved, head_dim=16), attend(q.t, expected, expected, 16))


@case
def masked_attention(c: Case) -> None:
    x, ones = c.input(1, 139, 16), torch.ones(139, 139, dtype=torch.bool)

    def expect(bias: Value, **options: object) -> None:
        c.expect(c("attention", x, x, x, bias, head_dim=16, scale=0.1), attend(x.t, x.t, x.t, 16, scale=0.1, **options))

    expect(c("band", queries=139, keys=139, after=0), is_causal=True)
    expect(c("band", queries=139, keys=139, before=5, after=2), attn_mask=ones.tril(2).triu(-5))

    # 130 rows of motion see a band of each other and all the text, which sees only itself.
    motion = c("pad", c("band", queries=130, keys=130, before=3, after=3), after=9)
    text = c("log", c("pad", c.fixed(torch.ones(1, 1, 9, 9)), before=130))
    mask = ones.tril(3).triu(-3)
    mask[:, 130:], mask[130:, :130] = True, False
    expect(c("concat", motion, text, axis=2), attn_mask=mask)

    late = c(
        "attention",
        c("slice", x, axis=1, begin=134, end=139),
        x,
        x,
        c("band", queries=5, keys=139, after=0),
        head_dim=16,
    )
    c.expect(late, attend(x.t, x.t, x.t, 16, is_causal=True)[:, 134:])


@case
def biased_attention(c: Case) -> None:
    q, k, bias = c.input(2, 7, 3 * 10, std=2), c.input(2, 13, 3 * 10, std=2), c.input(1, 3, 7, 13)
    c.expect(c("attention", q, k, k, bias, head_dim=10), attend(q.t, k.t, k.t, 10, attn_mask=bias.t))
    seen = c.given(torch.arange(13).view(1, 1, 1, 13) < torch.tensor([13, 4]).view(2, 1, 1, 1))
    layer = SimpleNamespace(head_dim=10, num_key_value_groups=1, training=False)
    capped, _ = eager_attention_forward(layer, *(heads(x.t, 10) for x in (q, k, k)), seen.t.log(), softcap=2.0)
    c.expect(c("attention", q, k, k, c("log", seen), head_dim=10, softcap=2), capped.flatten(2))


@case
def swin(c: Case) -> None:
    for shape, window, shift in ((2, 6, 9, 8), 3, 0), ((2, 6, 9, 8), 3, 1), ((1, 24, 24, 2), 12, 6):
        width = shape[3]
        x, w, table = c.input(*shape), c.weight(3 * width, width), c.weight((2 * window - 1) ** 2, 2, std=1)
        layer = ShiftedWindowAttention(width, [window] * 2, [shift] * 2, 2, qkv_bias=False, proj_bias=False)
        stored = {"qkv.weight": w.t, "proj.weight": torch.eye(width), "relative_position_bias_table": table.t}
        layer.load_state_dict(layer.state_dict() | stored)
        parts = [c("slice", c("matmul", x, w), begin=i * width, end=(i + 1) * width) for i in range(3)]
        c.expect(c("window_attention", *parts, table, window=window, shift=shift), layer(x.t))


def expect_convolution(c: Case, x: Value, w: Value, **settings: object) -> None:
    run = getattr(F, f"conv{x.t.dim() - 2}d")
    groups = x.t.shape[-1] // w.t.shape[1]
    c.expect(c("convolution", x, w, **settings), last(run(first(x), w.t, groups=groups, **settings)))


@case
def convolution_1d(c: Case) -> None:
    x, w = c.input(2, 37, 11), c.weight(3, 11, 7)
    expect_convolution(c, x, w, padding=9, dilation=3)
    expect_convolution(c, x, w, stride=4, padding=2)
    expect_convolution(c, x, c.weight(11, 1, 31), padding=3)


@case
def convolution_2d(c: Case) -> None:
    x, w = c.input(2, 9, 11, 5), c.weight(3, 5, 3, 2)
    expect_convolution(c, x, w, padding=[1, 0])
    expect_convolution(c, x, w, stride=[2, 3], padding=[0, 2], dilation=[3, 2])
    expect_convolution(c, x, c.weight(3, 5, 1, 1))
    expect_convolution(c, x, c.weight(5, 1, 7, 7), stride=2, padding=3)


@case
def convolution_3d(c: Case) -> None:
    x, w = c.input(1, 4, 5, 7, 3), c.weight(2, 3, 3, 3, 2)
    expect_convolution(c, x, w, padding=1)
    expect_convolution(c, x, w, stride=[1, 2, 2])


@case
def transposed_convolution(c: Case) -> None:
    def expect(x: Value, w: Value, **settings: object) -> None:
        run = getattr(F, f"conv_transpose{x.t.dim() - 2}d")
        c.expect(c("transposed_convolution", x, w, **settings), last(run(first(x), w.t, **settings)))

    x = c.input(2, 13, 7)
    expect(x, c.weight(7, 3, 10), stride=5, padding=3, output_padding=1)
    expect(x, c.weight(7, 3, 2), stride=3)
    expect(c.input(2, 4, 5, 3), c.weight(3, 2, 3, 4), stride=[2, 3], padding=[1, 0], output_padding=[1, 0])


@case
def deformable_convolution(c: Case) -> None:
    x, w, settings = (
        c.input(2, 7, 9, 5),
        c.weight(3, 5, 3, 2),
        {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]},
    )
    offsets, logits = c.input(2, 4, 7, 12, std=2.5), c.input(2, 4, 7, 6)
    mask = c("multiply", c("sigmoid", logits), c.fixed(torch.tensor([2])))
    expected = deform_conv2d(first(x), first(offsets), w.t, mask=2 * first(logits).sigmoid(), **settings)
    c.expect(c("deformable_convolution", x, offsets, mask, w, **settings), last(expected))


@case
def sparse_convolution(c: Case) -> None:
    """It is the dense one at the occupied voxels."""
    places = (c.random(5, 4, 6) > 0.6).nonzero()
    voxels, w = c.input(len(places), 7), c.weight(3, 3, 3, 3, 7)
    number = {tuple(place): i for i, place in enumerate(places.tolist())}
    around = places[:, None] + torch.tensor(list(product((-1, 0, 1), repeat=3)))
    neighbours = c.given(torch.tensor([[number.get(tuple(place), -1) for place in row] for row in around.tolist()]))
    dense = torch.zeros(5, 4, 6, 7).index_put(tuple(places.T), voxels.t)
    expected = last(F.conv3d(dense[None].movedim(-1, 1), w.t.movedim(-1, 1), padding=1))[0]
    c.expect(c("sparse_convolution", voxels, neighbours, w), expected[tuple(places.T)])


@case
def gathers(c: Case) -> None:
    x, indices = c.input(3, 7, 5), c.given(torch.tensor([[4, 0, -1], [2, 2, 1]]))
    for axis in 1, 2:
        zeros = torch.zeros_like(x.t.narrow(axis, 0, 1))
        c.expect(
            c("take", x, indices, axis=axis), torch.cat([x.t, zeros], axis)[(slice(None),) * axis + (indices.t.long(),)]
        )
    for mode, theirs in ("zeros", "constant"), ("reflect", "reflect"), ("replicate", "replicate"):
        c.expect(c("pad", x, axis=1, before=3, after=6, mode=mode), last(F.pad(first(x), (3, 6), theirs)))
    c.expect(c("pad", x, before=4, mode="reflect"), F.pad(x.t, (4, 0), "reflect"))


@case
def resampling(c: Case) -> None:
    x = c.input(2, 5, 7, 3)
    modes = {"nearest": {}, "bilinear": {}, "bicubic": {}, "bilinear_aligned_corners": {"align_corners": True}}
    for (mode, options), (height, width) in product(modes.items(), [(10, 14), (13, 3)]):
        expected = F.interpolate(first(x), (height, width), mode=mode.partition("_")[0], **options)
        c.expect(c("interpolate", x, height=height, width=width, mode=mode), last(expected))
    x = c.input(2, 3, 6, 18)
    c.expect(c("pixel_shuffle", x, factor=3), last(F.pixel_shuffle(first(x), 3)))
    c.expect(c("pixel_unshuffle", x, factor=3), last(F.pixel_unshuffle(first(x), 3)))


@case
def pooling(c: Case) -> None:
    x = c.input(2, 9, 11, 5, mean=-2)
    c.expect(c("max_pool", x, size=3, stride=2, padding=1), last(F.max_pool2d(first(x), 3, 2, 1)))
    c.expect(c("average_pool", x, size=[2, 3], padding=[0, 1]), last(F.avg_pool2d(first(x), (2, 3), padding=(0, 1))))
    means = c("mean", c("mean", x, axis=1), axis=2)
    c.expect(c("multiply", x, c("sigmoid", means)), x.t * last(F.adaptive_avg_pool2d(first(x), 1)).sigmoid())
    x = c.input(1500, 3)
    c.expect(c("sum", x, axis=0), x.t.double().sum(0, keepdim=True))


@case
def boxes(c: Case) -> None:
    edges = torch.tensor([[[0, 1, 0.0005, 0.9995]]] * 2)
    x, steps = c.given(torch.cat([c.random(2, 4, 4, std=0.28, mean=0.5), edges], 1)), c.input(2, 5, 4)
    c.expect(c("box_waves", x, width=10), sam3.Sam3SinePositionEmbedding(10).encode_boxes(x.t))
    c.expect(c("refine_boxes", x, steps), (sam3.inverse_sigmoid(x.t) + steps.t).sigmoid())

    decoder = sam3.Sam3DetrDecoder(Sam3DETRDecoderConfig(hidden_size=12, num_attention_heads=3, num_layers=1))

    def embed(layers: torch.nn.Module, direction: str, count: int) -> Value:
        def linear(value: Value, layer: torch.nn.Linear) -> Value:
            weight, bias = c.weight(*layer.weight.shape), c.weight(*layer.bias.shape)
            layer.load_state_dict({"weight": weight.t, "bias": bias.t})
            return c("add", c("matmul", value, weight), bias)

        distances = c("box_distances", x, direction=direction, count=count)
        return linear(c("relu", linear(distances, layers.layer1)), layers.layer2)

    bias = c("axial_bias", embed(decoder.box_rpb_embed_y, "down", 3), embed(decoder.box_rpb_embed_x, "across", 7))
    c.expect(bias, decoder._get_rpb_matrix(x.t, (3, 7)))


@case
def levels(c: Case) -> None:
    x = c.given(torch.cat([c.random(90, std=0.4, mean=0.5), (torch.arange(9) + 0.5) / 255]))
    c.expect(c("to_levels", x), (x.t.clamp(0, 1) * 255).round())


def write_example() -> None:
    """The module in examples/own_model.cpp, and its answer."""
    block = torch.nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True, norm_first=True)
    stem, norm, head = (
        torch.nn.Conv2d(3, 32, 3, stride=2, padding=1),
        torch.nn.GroupNorm(4, 32),
        torch.nn.Linear(32, 10),
    )
    model = torch.nn.ModuleDict({"stem": stem, "norm": norm, "block": block, "head": head}).eval()
    weights = {
        name: torch.from_numpy(uniform(name, tuple(w.shape), 0.3)).half() for name, w in model.state_dict().items()
    }
    model.load_state_dict(weights)
    pictures = (torch.arange(30 * 41 * 3) % 251).view(1, 30, 41, 3).movedim(-1, 1) / 255
    x = block(F.silu(norm(stem(pictures))).flatten(2).transpose(1, 2))
    save_file(weights, FOLDER / "example.safetensors")
    (FOLDER / "example.txt").write_text("".join(f"{p:.7g}\n" for p in head(x.mean(1)).softmax(-1)[0].tolist()))


if __name__ == "__main__":
    record(CASES, FOLDER)
    write_example()
