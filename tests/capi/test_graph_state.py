"""State, entry points and run-time lengths through the graph builder's C interface, against NumPy."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from graph_builder import Graph
from safetensors.numpy import load_file
from tiny_decoder import (
    CONTEXT,
    EPSILON,
    FREQUENCIES,
    HEAD_DIM,
    LONGEST_PROMPT,
    VOCABULARY,
    WIDTH,
    decoder_weights,
    softmax,
    whole_sequence_logits,
)

from tachy import Error

CASES = Path(__file__).parents[1] / "fixtures/operations"


def relative_error(found: np.ndarray, truth: np.ndarray) -> float:
    assert found.shape == truth.shape
    return float(np.linalg.norm(found - truth) / np.linalg.norm(truth))


def padded(rows: np.ndarray, bound: int) -> np.ndarray:
    return np.concatenate([rows, np.full((bound - len(rows), *rows.shape[1:]), np.nan)])


def decoder(*options: str, window: int = CONTEXT) -> Graph:
    graph = Graph()
    weights = {name: graph.constant(numbers) for name, numbers in decoder_weights().items()}
    keys, values = graph.state("keys", CONTEXT, WIDTH), graph.state("values", CONTEXT, WIDTH)
    for entry, rows in (("prefill", LONGEST_PROMPT), ("decode", 1)):
        graph.entry(entry)
        position = graph.integer("position")
        x = graph.apply("take", weights["embedding"], graph.named("input", "tokens", 1, rows), axis=0)
        if entry == "prefill":
            x = graph.apply("with_length", x, graph.integer("length"))
        positions = graph.apply("add", graph.constant(np.arange(rows)[:, None]), position)
        angles = graph.apply("multiply", positions, graph.constant(FREQUENCIES))
        q, k, v = (graph.apply("matmul", graph.apply("rms_norm", x, epsilon=EPSILON), weights[name]) for name in "qkv")
        q, k = (graph.apply("rotate", each, angles, head_dim=HEAD_DIM) for each in (q, k))
        graph.apply("write", keys, k, position)
        graph.apply("write", values, v, position)
        mixed = graph.apply("causal_attention", q, keys, values, position, head_dim=HEAD_DIM, window=window)
        x = graph.apply("add", x, graph.apply("matmul", mixed, weights["o"]))
        graph.output(logits=graph.apply("matmul", graph.apply("rms_norm", x, epsilon=EPSILON), weights["head"]))
    graph.compile(*options)
    return graph


def prefill(graph: Graph, tokens: np.ndarray, position: int) -> np.ndarray:
    fields = ("tokens", padded(tokens, LONGEST_PROMPT)), ("length", len(tokens)), ("position", position)
    return graph.run(*fields, entry="prefill")["logits"][0]


def decode(graph: Graph, token: int, position: int) -> np.ndarray:
    return graph.run(("tokens", token), ("position", position), entry="decode")["logits"][0]


@pytest.mark.parametrize("window", [CONTEXT, 5])
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-5), ("bf16", 0.01), ("fp8", 0.1)])
def test_prefill_and_decode_equal_the_whole_sequence(device: str, precision: str, limit: float, window: int) -> None:
    graph = decoder(f"device={device}", f"precision={precision}", window=window)
    for chunks in ([LONGEST_PROMPT], [1], [7, 3], [13, 11]):  # Each starts again, over the last one's cache.
        tokens = np.random.default_rng(chunks).integers(VOCABULARY, size=CONTEXT)
        ends = np.cumsum(chunks)
        found = [prefill(graph, tokens[end - size : end], end - size) for end, size in zip(ends, chunks, strict=True)]
        found += [decode(graph, tokens[position], position) for position in range(ends[-1], CONTEXT)]
        assert relative_error(np.concatenate(found), whole_sequence_logits(decoder_weights(), tokens, window)) < limit


@pytest.mark.parametrize(
    ("entry", "fields", "message"),
    [
        ("prefill", {"length": 17}, "'length' is 17; expected a length from 1 to 16"),
        ("prefill", {"length": 0}, "'length' is 0; expected a length from 1 to 16"),
        ("prefill", {"length": 2.5}, "'length' is float64.*expected an integer"),
        ("prefill", {"length": [1, 2]}, "expected an integer"),
        ("prefill", {}, "the request has no 'length'"),
        ("prefill", {"length": 5, "position": 20}, "'position' is 20, and 5 rows .* end of a state of 24"),
        ("decode", {"position": 24}, "'position' is 24, and 1 rows .* end of a state of 24"),
        ("decode", {"position": -1}, "'position' is -1; expected an integer from 0"),
        ("decode", {"position": 2**32}, "expected an integer from 0"),
        ("decode", {"length": 1}, "entry point 'decode' has no input 'length'"),
        ("score", {}, "no entry point 'score'; expected one of prefill, decode"),
        (None, {}, "name one of the entry points prefill, decode"),
    ],
)
def test_a_bad_request_is_refused_and_changes_no_state(entry: str | None, fields: dict, message: str) -> None:
    graph, tokens = decoder("device=cpu"), np.array([4, 8, 15, 16])
    prefill(graph, tokens[:3], 0)
    fields = {"tokens": np.ones(LONGEST_PROMPT if entry == "prefill" else 1), "position": 0, **fields}
    with pytest.raises(Error, match=message):
        graph.run(*fields.items(), entry=entry)
    assert relative_error(decode(graph, tokens[3], 3), whole_sequence_logits(decoder_weights(), tokens)[3:]) < 1e-5


def test_a_counter_starts_at_zero_and_can_be_reset(device: str) -> None:
    graph = Graph()
    count = graph.state("count", 1, 1)
    graph.entry("add")
    before = graph.apply("read", count)
    graph.apply("write", count, graph.apply("add", before, graph.integer("step")))
    graph.output(before=before, after=graph.apply("read", count))
    graph.entry("reset")
    graph.apply("write", count, graph.constant([[[0]]]))
    graph.compile(f"device={device}")
    for _ in range(2):
        for step, total in ((1, 1), (5, 6), (0, 6)):
            assert graph.run(("step", step), entry="add") == {"before": total - step, "after": total}
        assert graph.run(entry="reset") == {}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_reads_and_writes_keep_their_order(device: str, precision: str) -> None:
    """A history moves up one row a run. It is also a cache, which bf16 stores in bf16; that holds these integers."""
    graph = Graph()
    history, other = graph.state("history", 8, 4), graph.state("other", 8, 4)
    x, last = graph.named("input", "x", 1, 1, 4), graph.integer("last")
    old = graph.apply("read", history)
    graph.apply("write", other, old)
    graph.apply("write", history, graph.apply("slice", old, axis=1, begin=1, end=8))
    graph.apply("write", history, x, last)
    graph.compile(
        f"device={device}",
        f"precision={precision}",
        old=graph.apply("add", old, graph.apply("read", other)),
        newest=graph.apply("slice", graph.apply("read", history), axis=1, begin=6, end=8),
        mixed=graph.apply("causal_attention", x, history, history, last, head_dim=4, window=1),
    )
    rows = np.zeros((1, 8, 4))
    for row in np.random.default_rng(0).integers(1, 100, (10, 1, 1, 4)):
        before, rows = rows, np.concatenate([rows[:, 1:], row], 1)
        np.testing.assert_equal(
            graph.run(("x", row), ("last", 7)), {"old": 2 * before, "newest": rows[:, 6:], "mixed": row}
        )


def test_a_write_stores_only_the_true_rows(device: str) -> None:
    graph = Graph()
    state = graph.state("state", 6, 2)
    rows = graph.apply("with_length", graph.named("input", "x", 1, 4, 2), graph.integer("length"))
    graph.apply("write", state, rows, graph.integer("position"))
    graph.compile(f"device={device}", state=graph.apply("read", state))
    expected = np.zeros((1, 6, 2))
    for position, length in ((1, 4), (5, 1), (0, 2)):
        expected[0, position : position + length] = x = np.arange(2 * length).reshape(-1, 2) + 10 * length
        found = graph.run(("x", padded(x, 4)), ("length", length), ("position", position))
        np.testing.assert_equal(found["state"], expected)


def test_attention_sees_a_prefix_and_the_true_rows(device: str) -> None:
    random = np.random.default_rng(0)
    prefix = random.normal(size=(2, 16))
    graph = Graph()
    rows = graph.apply("with_length", graph.named("input", "x", 1, 70, 16), graph.integer("length"))
    both = graph.apply("concat", graph.constant(prefix[None]), rows, axis=1)
    graph.compile(
        f"device={device}",
        "precision=fp32",
        mixed=graph.apply("attention", both, both, both, head_dim=16),
        mean=graph.apply("attention", graph.constant(np.zeros((1, 1, 16))), rows, rows, head_dim=16),
    )
    for length in (70, 1, 19):
        x = np.concatenate([prefix, random.normal(size=(length, 16))])
        found = graph.run(("x", padded(x[2:], 70)), ("length", length))
        assert relative_error(found["mixed"][0], softmax(x @ x.T / 4) @ x) < 1e-5
        assert relative_error(found["mean"][0, 0], x[2:].mean(0)) < 1e-5


def calls_of_the_cases() -> list[tuple[str, list[list[int]], dict]]:
    """Each distinct operation, operand shapes and settings in the cases that tests/nn compares with PyTorch."""
    tensors, calls = load_file(CASES / "tensors.safetensors"), []
    for case, steps in json.loads((CASES / "cases.json").read_text()).items():
        graph, values = Graph(), []
        for index, step in enumerate(steps):
            operands = [values[each] for each in step.get("of", [])]
            if step["is"] in ("input", "weight"):
                values.append(graph.named("input", str(index), *tensors[f"{case} {index}"].shape))
            elif step["is"] == "output":
                values.append(operands[0])
            else:
                values.append(graph.apply(step["is"], *operands, **step["settings"]))
                if (call := (step["is"], [graph.shape(each) for each in operands], step["settings"])) not in calls:
                    calls.append(call)
    return calls


def test_every_operation_refuses_a_length_or_ignores_the_padding() -> None:
    random, accepted = np.random.default_rng(0), set()
    for name, batched, settings in calls_of_the_cases():
        shapes = [[1, *shape[1:]] if len(shape) >= 3 else shape for shape in batched]
        if len(shapes) == 1:
            shapes = [[1, *[1, *shapes[0]][-2:]]]
        for rows in {shape[1] for shape in shapes if len(shape) == 3 and shape[1] > 1}:
            graph = Graph()
            length = graph.integer("length")
            numbers = [random.uniform(0.1, 0.9, shape) for shape in shapes]
            operands = [graph.named("input", str(i), *shape) for i, shape in enumerate(shapes)]
            ragged = [i for i, shape in enumerate(shapes) if len(shape) == 3 and shape[1] == rows]
            for i in ragged:
                operands[i] = graph.apply("with_length", operands[i], length)
            try:
                result = graph.apply(name, *operands, **settings)
            except Error:
                continue
            accepted.add(name)
            graph.compile("device=cpu", y=result)
            results = []
            for padding in (0.5, np.nan):
                for i in ragged:
                    numbers[i][:, rows // 2 :] = padding
                results.append(graph.run(("length", rows // 2), *((str(i), x) for i, x in enumerate(numbers))))
            np.testing.assert_equal(*results, name)
    assert accepted >= {"add", "attention", "gated", "layer_norm", "matmul", "rms_norm", "rotate", "softmax"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, s, x, n: g.entry("first"), "already has an entry point 'first'"),
        (lambda g, s, x, n: (g.entry("next"), g.apply("exp", x)), "belongs to an earlier entry point"),
        (lambda g, s, x, n: (g.output(y=x), g.entry("next"), g.compile()), "'next' has no output and writes no state"),
        (lambda g, s, x, n: g.state("state", 5, 2), r"state 'state' is f32 \[1, 4, 2\], not f32 \[1, 5, 2\]"),
        (lambda g, s, x, n: g.state("empty", 0, 2), "at least one dimension and one element"),
        (lambda g, s, x, n: g.make("integer", None), "name is NULL"),
        (lambda g, s, x, n: g.apply("exp", s), "operand 1 is a state; `read` it first"),
        (lambda g, s, x, n: g.output(y=s), "'y' is a state; `read` it first"),
        (lambda g, s, x, n: g.apply("read", x), "operand 1 must be a state"),
        (lambda g, s, x, n: g.apply("write", s, g.constant(np.ones((1, 5, 2)))), "that matches the rows"),
        (lambda g, s, x, n: g.apply("write", s, x, g.constant(1)), "an i32 input"),
        (lambda g, s, x, n: g.apply("with_length", g.constant(np.ones((1, 3, 2))), n), "depend on an input"),
        (lambda g, s, x, n: g.apply("with_length", g.apply("with_length", x, n), n), "no length yet"),
        (lambda g, s, x, n: g.apply("mean", g.apply("with_length", x, n), axis=1), "rows that have a length"),
        (lambda g, s, x, n: g.apply("causal_attention", x, s, s, n, head_dim=3), "whole heads"),
        (lambda g, s, x, n: g.apply("causal_attention", x, s, s, n, head_dim=2, scale=-1), "must be positive"),
    ],
)
def test_a_bad_call(call: Callable[[Graph, int, int, int], object], message: str) -> None:
    graph = Graph()
    graph.entry("first")
    with pytest.raises(Error, match=message):
        call(graph, graph.state("state", 4, 2), graph.named("input", "x", 1, 3, 2), graph.integer("n"))


def test_a_refused_write_does_not_happen() -> None:
    graph = Graph()
    state = graph.state("state", 1, 2)
    with pytest.raises(Error, match="no setting 'row'"):
        graph.apply("write", state, graph.constant([[[1, 2]]]), row=0)
    graph.compile("device=cpu", y=graph.apply("read", state))
    assert not graph.run()["y"].any()


def test_causal_attention_alone_cannot_pass_the_end_of_its_cache() -> None:
    graph = Graph()
    cache, position = graph.state("cache", 4, 2), graph.integer("position")
    x = graph.named("input", "x", 1, 2, 2)
    graph.compile("device=cpu", y=graph.apply("causal_attention", x, cache, cache, position, head_dim=2))
    assert not graph.run(("x", np.ones((2, 2))), ("position", 2))["y"].any()
    with pytest.raises(Error, match="pass the end of a state of 4"):
        graph.run(("x", np.ones((2, 2))), ("position", 3))
