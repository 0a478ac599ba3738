"""The graph builder's C++ interface, compiled as C++17 against the built library."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from graph_builder import Graph
from safetensors.numpy import save_file
from tiny_decoder import CONTEXT, decoder_weights, whole_sequence_logits

import tachy

ROOT = Path(__file__).parents[2]
BUILD = Path(tachy.__file__).parents[2]
COMPILER = ["c++", "-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT / 'include'}"]
STATEFUL = {"causal_attention", "read", "with_length", "write"}  # test_graph_state.py compares these with NumPy.


def compile_and_run(source: Path, folder: Path, *arguments: str | Path) -> list[str]:
    program = folder / source.stem
    subprocess.run([*COMPILER, source, "-o", program, f"-L{BUILD}", "-ltachy", f"-Wl,-rpath,{BUILD}"], check=True)
    return subprocess.run([program, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


@pytest.fixture(scope="module")
def operations() -> set[str]:
    """The library lists its operations when it refuses a name."""
    with pytest.raises(tachy.Error) as refusal:
        Graph().apply("?")
    return set(str(refusal.value).split("expected one of ")[1].split(", "))


def test_every_operation_has_a_typed_function_that_equals_the_call_by_name(
    operations: set[str], tmp_path: Path
) -> None:
    assert set(compile_and_run(ROOT / "tests/capi/typed_operations.cpp", tmp_path)) == operations
    header = (ROOT / "include/tachy/operations.hpp").read_text()
    assert operations <= set(re.findall(r"^inline (?:Value|void) (\w+)\(", header, re.MULTILINE))


def test_every_operation_has_a_case_and_is_in_the_manual(operations: set[str]) -> None:
    cases = json.loads((ROOT / "tests/fixtures/operations/cases.json").read_text())
    assert operations - {step["is"] for steps in cases.values() for step in steps} == STATEFUL
    assert operations <= set(re.findall(r"`(\w+)\(", (ROOT / "docs/reference/operations.md").read_text()))


def test_a_program_may_have_its_own_functions_of_the_operations_names() -> None:
    program = """#include <tachy/graph.hpp>
        tachy::Value gelu(const tachy::Value& x) { return x.then("gelu"); }
        tachy::Value twice(const tachy::Value& x) { return gelu(gelu(x)); }"""
    subprocess.run([*COMPILER, "-fsyntax-only", "-x", "c++", "-"], input=program, text=True, check=True)


def test_the_decoder_example_agrees_with_numpy(tmp_path: Path) -> None:
    weights = decoder_weights()
    save_file(weights, tmp_path / "model.safetensors")
    printed = compile_and_run(ROOT / "examples/own_decoder.cpp", tmp_path, tmp_path, "device=cpu")
    tokens = [3, 14, 15, 9, 26]
    while len(tokens) < CONTEXT:
        tokens.append(int(whole_sequence_logits(weights, np.array(tokens))[-1].argmax()))
    assert len(set(tokens[5:])) > 5
    assert [int(line) for line in printed] == tokens[5:]
