"""The low-bit formats, against torchao and ml_dtypes. The rules that no library has are held to their definitions."""

import dataclasses

import numpy as np
import pytest

import tachy
from formats import ANSWERS, bfloat16s, matrices

FORMATS = ["fp8", "int8", "mxfp8", "nvfp4", "mxfp4"]
TRUTH = np.load(ANSWERS)
MIXED = matrices()["mixed"]


def unpacked(codes):
    return np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)


def squared_errors(x, format, **options):
    """Of each block."""
    quantized = tachy.quantize(x, format, **options)
    return ((tachy.dequantize(quantized) - x.astype(np.float64)) ** 2).reshape(*quantized.scales.shape, -1).sum(-1)


def assert_same(a, b):
    np.testing.assert_array_equal(a.scales, b.scales)
    np.testing.assert_array_equal(a.codes, b.codes)


@pytest.mark.parametrize("name", matrices())
@pytest.mark.parametrize("case", ["mxfp8 max", "mxfp8 floor", "mxfp4 max", "mxfp4 floor", "nvfp4 max"])
def test_bytes_are_torchaos(name, case):
    format, rule = case.split()
    quantized = tachy.quantize(matrices()[name], format, rule=rule)
    np.testing.assert_array_equal(quantized.scales, TRUTH[f"{name} {case} scales"])
    np.testing.assert_array_equal(quantized.codes, TRUTH[f"{name} {case} codes"])
    np.testing.assert_array_equal(quantized.swizzled_scales(), TRUTH[f"{name} {case} swizzled"])
    np.testing.assert_allclose(tachy.dequantize(quantized)[:8], TRUTH[f"{name} {case} values"], rtol=2e-7)


def test_every_code_and_tie_rounds_as_in_ml_dtypes():
    x = bfloat16s()
    np.testing.assert_array_equal(tachy.quantize(x, "fp8", rule="static", ranges=448).codes, TRUTH["e4m3"])
    np.testing.assert_array_equal(unpacked(tachy.quantize(x, "mxfp4", rule="static", ranges=6).codes), TRUTH["e2m1"])
    np.testing.assert_array_equal(
        tachy.quantize(x, "int8", rule="static", ranges=127).codes, np.rint(x).clip(-127, 127)
    )


def test_every_code_has_ml_dtypes_value():
    codes = np.arange(256, dtype=np.uint8)[:, None]
    values = tachy.dequantize(tachy.Quantized("fp8", (256, 1), codes, np.ones((256, 1), np.float32)))
    np.testing.assert_array_equal(values[:, 0], TRUTH["values of e4m3"])
    values = tachy.dequantize(tachy.Quantized("mxfp4", (256, 2), codes, np.full_like(codes, 127)))
    np.testing.assert_array_equal(values, TRUTH["values of e2m1"][unpacked(codes)])
    values = tachy.dequantize(tachy.Quantized("mxfp8", (256, 1), np.full_like(codes, 0x38), codes))
    np.testing.assert_array_equal(values[:, 0], TRUTH["values of e8m0"])


@pytest.mark.parametrize(("rule", "axis"), [("max", 1), ("tensor", None)])
def test_int8_scales(rule, axis):
    scales = np.maximum(abs(MIXED).max(axis, keepdims=True) / np.float32(127), np.float32(1e-12))
    quantized = tachy.quantize(MIXED, "int8", rule=rule)
    np.testing.assert_array_equal(quantized.scales, np.broadcast_to(scales, (len(MIXED), 1)))
    np.testing.assert_array_equal(quantized.codes, np.rint(MIXED * (1 / scales)))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shape", [(1,), (3, 1), (2, 33), (2, 3, 47), (9001,), (5000, 2)])
def test_odd_sizes_are_as_if_padded_with_zeros(format, shape):
    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    whole = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -shape[-1] % 32)])
    values = tachy.dequantize(tachy.quantize(x, format))
    np.testing.assert_array_equal(values, tachy.dequantize(tachy.quantize(whole, format))[..., : shape[-1]])
    assert np.linalg.norm(values - x) < 0.25 * np.linalg.norm(x)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("rule", ["max", "tensor", "second", "search", "static", "clipped"])
def test_zeros_stay_and_nan_is_never_hidden(format, rule):
    options = {"rule": rule, "ranges": 2 if rule in ("static", "clipped") else None}
    x = np.zeros((2, 64), np.float32)
    assert not tachy.dequantize(tachy.quantize(x, format, **options)).any()
    for column in (0, 17, 63):
        x[:] = 1
        x[1, column] = np.nan
        assert np.isnan(tachy.dequantize(tachy.quantize(x, format, **options))[1, column])
        x[1, column] = -np.inf
        assert rule == "clipped" or not np.isfinite(tachy.dequantize(tachy.quantize(x, format, **options))[1, column])


@pytest.mark.parametrize("format", FORMATS)
def test_rules_give_their_ranges(format):
    x = MIXED[5:].copy()
    x[1, :2] = 1e4, -1e4  # A tie for the largest,
    x[2, 1:] = 0  # and a lone value.
    sizes = np.sort(abs(x).reshape(*tachy.quantize(x, format).scales.shape, -1))
    largest, second = np.maximum(sizes[..., -1], 1e-40), sizes[..., -2]

    def given(ranges):
        return tachy.quantize(x, format, rule="static", ranges=ranges)

    assert_same(tachy.quantize(x, format, rule="second"), given(np.where(second > 0, second, largest)))
    assert_same(tachy.quantize(x, format, rule="clipped", ranges=3), given(np.minimum(largest, 3)))
    multiples = np.float32([0.375, 0.5, 0.625, 0.75, 0.875, 1, 1.125, 1.25, 1.5])
    errors = [squared_errors(x, format, rule="static", ranges=largest * multiple) for multiple in multiples]
    np.testing.assert_allclose(squared_errors(x, format, rule="search"), np.min(errors, 0), rtol=1e-4)


def test_any_layout_and_type_of_array():
    assert_same(tachy.quantize(MIXED.T.astype(">f8"), "nvfp4"), tachy.quantize(MIXED.T.copy(), "nvfp4"))
    assert tachy.quantize([1, 2, -127], "int8").codes.tolist() == [1, 2, -127]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((MIXED, "fp4"), {}, "expected one of fp8"),
        ((MIXED, "int8"), {"rule": "best"}, "expected max"),
        ((MIXED, "nvfp4"), {"rule": "floor"}, "mxfp8 and mxfp4 alone"),
        ((MIXED, "int8"), {"rule": "static"}, "ranges"),
        ((MIXED, "int8"), {"ranges": 1}, "'static' and 'clipped'"),
        ((MIXED, "int8"), {"rule": "static", "ranges": [1, 2]}, r"fits \(131, 1\)"),
        ((MIXED, "int8"), {"rule": "clipped", "ranges": np.nan}, "above zero"),
        ((MIXED[:0], "int8"), {}, "one value"),
        (("text", "int8"), {}, "real numbers"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(tachy.Error, match=message):
        tachy.quantize(*arguments, **options)


def test_parts_that_do_not_fit_are_refused():
    quantized = tachy.quantize(MIXED, "nvfp4")
    with pytest.raises(tachy.Error, match=r"the scales are uint8 \(3, 10\)"):
        tachy.dequantize(dataclasses.replace(quantized, scales=quantized.scales[:3]))
