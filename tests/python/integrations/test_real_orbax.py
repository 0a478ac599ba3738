"""The other tests of Orbax checkpoints write them with TensorStore alone."""

from orbax.checkpoint import PyTreeCheckpointer

from tachy.orbax import convert


def test_saved_by_orbax_itself(step, arrays_of, assert_as_in_openpi, tmp_path, monkeypatch):
    monkeypatch.setenv("TACHY_CACHE", str(tmp_path / "cache"))
    tree = {}
    for path, array in arrays_of("pi05_lora").items():
        node = tree
        for key in path.split("/"):
            node = node.setdefault(key, {})
        node["value"] = array
    with PyTreeCheckpointer() as checkpointer:
        checkpointer.save(step / "params", {"params": tree})
    assert_as_in_openpi("pi05_lora", convert(step))
