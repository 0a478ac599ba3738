"""The graph builder's C interface. The operations themselves are tested in tests/nn."""

from concurrent.futures import ThreadPoolExecutor
from ctypes import c_void_p

import numpy as np
import pytest
from graph_builder import Graph
from safetensors.numpy import save_file

from tachy import Error


def test_any_value_may_be_an_output_and_any_layout_an_input(device):
    numbers = np.arange(120).astype(">i2").reshape(5, 4, 3, 2).T[:, ::-1]
    graph = Graph()
    x, table = graph.named("input", "x", 2, 3, 4, 5), graph.constant(numbers)
    graph.named("input", "unread", 1)
    twice = graph.apply("multiply", x, graph.constant(2))
    view = graph.apply("slice", x, axis=1, begin=1, end=2)
    graph.compile(f"device={device}", x=x, table=table, twice=twice, again=twice, view=view)
    expected = {"again": 2 * numbers, "table": numbers, "twice": 2 * numbers, "view": numbers[:, 1:2], "x": numbers}
    np.testing.assert_equal(graph.run(("x", numbers), ("unread", 0.0)), expected)


def test_a_model_outlives_its_graph_and_weights_and_threads_share_it(tmp_path, capfd):
    file = tmp_path / "model.safetensors"
    save_file({"w": np.eye(3, dtype=np.float32) * 2, "spare": np.ones(1, np.float16)}, file)
    graph = Graph(tmp_path)
    with pytest.raises(Error, match=r"tensor w has shape \[3, 3\]; expected \[4, 3\]"):
        graph.named("weight", "w", 4, 3)
    graph.compile("device=cpu", y=graph.apply("matmul", graph.named("input", "x", 3), graph.named("weight", "w", 3, 3)))
    assert "leaves out 1 of its weights' tensors, such as spare" in capfd.readouterr().err
    graph.c.tachy_graph_free(graph.handle)
    graph.handle = c_void_p()
    file.write_bytes(b"")
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda i: graph.run(("x", [i, 1, 0]))["y"].tolist(), range(200))
        assert list(answers) == [[2 * i, 2, 0] for i in range(200)]


def test_weights_of_any_plain_type_and_without_axes(tmp_path):
    kinds = ["bool", "float16", "float64", "int16", "int32", "int64"]
    save_file({kind: np.array(-3).astype(kind) for kind in kinds}, tmp_path / "model.safetensors")
    graph = Graph(tmp_path)
    graph.compile("device=cpu", y=graph.apply("concat", *(graph.named("weight", kind, 1) for kind in kinds)))
    assert graph.run()["y"].tolist() == [1, -3, -3, -3, -3, -3]


def test_a_weight_that_takes_many_paths_to_compute():
    graph = Graph()
    x, w = graph.named("input", "x", 128), graph.constant(np.eye(128))
    doubled = w
    for _ in range(60):
        doubled = graph.apply("add", doubled, doubled)
    graph.compile("device=cpu", "override=*=bf16", a=graph.apply("matmul", x, doubled), b=graph.apply("matmul", x, w))
    np.testing.assert_equal(graph.run(("x", np.ones(128))), {"a": np.full(128, 2.0**60), "b": np.ones(128)})


def test_a_large_input_is_looked_up_exactly():
    graph = Graph()
    taken = graph.apply("take", graph.named("input", "x", 4097, 4096), graph.constant(5), axis=0)
    graph.compile("device=cpu", "precision=bf16", y=taken)
    assert (graph.run(("x", np.broadcast_to(257, (4097, 4096))))["y"] == 257).all()


@pytest.mark.parametrize("kind", ["input", "constant"])
def test_a_long_chain(kind):
    graph = Graph()
    x, one = graph.named("input", "x", 1), graph.constant(1)
    total = x if kind == "input" else one
    for _ in range(60_000):
        total = graph.apply("add", total, one)
    graph.compile("device=cpu", y=total)
    assert graph.run(("x", 1))["y"] == [60_001]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda graph: graph.apply("exp", 7), "7 is no value of this graph"),
        (lambda graph: graph.apply("exp", -1), "-1 is no value of this graph"),
        (lambda graph: graph.apply("sum", 0, axis=[[0], [1]]), "expected text, a number or a list"),
        (lambda graph: graph.named("input", "x", 1), "already has an input 'x'"),
        (lambda graph: graph.named("input", "y"), "0 axes; expected 1 to 8"),
        (lambda graph: graph.named("input", "y", 3, -1), "at least one dimension and one element"),
        (lambda graph: graph.named("input", "y", 2**62, 4), r"more than 2\^40 elements"),
        (lambda graph: graph.named("weight", "w", 1), "created without weights"),
        (lambda graph: graph.make("constant", None), "is NULL"),
        (lambda graph: graph.constant("one"), "is text"),
        (lambda graph: graph.compile(), "has no output"),
        (lambda graph: graph.compile("robot=libero", y=0), "a model has no option 'robot'"),
        (lambda graph: graph.compile("calibration=c.json", y=0), "a model has no option 'calibration'"),
        (lambda graph: graph.run(), "model is NULL"),
    ],
)
def test_a_bad_call(call, message):
    graph = Graph()
    graph.named("input", "x", 2, 3)
    with pytest.raises(Error, match=message):
        call(graph)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([], "the request has no 'x'"),
        ([("y", 1)], "no input 'y'"),
        ([("x", np.ones((3, 2)))], r"float64 \[3, 2\]; expected numbers \[2, 3\]"),
        ([("x", np.ones((2, 3)))] * 2, "'x' twice"),
    ],
)
def test_a_bad_request(pairs, message):
    graph = Graph()
    graph.compile("device=cpu", y=graph.named("input", "x", 2, 3))
    with pytest.raises(Error, match=message):
        graph.run(*pairs)
