"""DINOv2 against transformers' answers, on a tiny SYNTHETIC checkpoint. bench/dinov2_accuracy.py runs the real one."""

import numpy as np
import pytest

from dinov2 import ANSWERS, CASES, DEPTH, images_of, planned_matmuls, run_tachy, score, write_checkpoint

# GELU's tanh form would be off by 1e-4, so the usual limit for fp32 is too loose.
LIMITS = {"fp32": 1e-5, "bf16": 0.02, "fp8": 0.10}


@pytest.fixture
def run(program, tmp_path):
    write_checkpoint(tmp_path)
    return lambda *arguments: run_tachy(program.with_name("run_dinov2"), tmp_path, *arguments)


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("case", CASES)
def test_tokens(run, device, case, precision):
    try:
        result = run(images_of(case), precision, device)
    except RuntimeError as error:
        if "has no FP8" in str(error):
            pytest.skip("this GPU has no FP8")
        raise
    assert result.matmuls == planned_matmuls(precision, DEPTH)
    for got, want in zip(result.features.tokens, np.load(ANSWERS)[case], strict=True):
        assert score(got[:1], want[:1])[0] <= LIMITS[precision]
        assert score(got[1:], want[1:])[0] <= LIMITS[precision]


def test_part_of_a_patch_is_refused(run):
    with pytest.raises(RuntimeError, match="multiples of 14"):
        run(images_of("stored_size")[:, :-1], "fp32", "cpu")
