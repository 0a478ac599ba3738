"""`tachy check` on a language model. tests/test_conformance.py has what all families share."""

import replies


def test_a_quantised_cache_is_compared_with_an_exact_one(as_json, tmp_path):
    model, prompts = tmp_path / "model", tmp_path / "prompts.txt"
    model.mkdir()
    replies.write_model(model, "like_26b")
    prompts.write_text("Put the red block in the purple zone", encoding="utf-8")
    flags = ["--data", prompts, "--context=128", "--precision=fp32", "--max-error=9", "--device=cpu"]
    four, two = (as_json("check", model, *flags, "--kv-bits", bits) for bits in (4, 2))
    assert four["precision"] == "fp32 with a 4-bit cache"
    assert 1e-3 < four["error"] < two["error"]
