"""Hub ids, shards, PEFT adapters and the folders of early LeRobot releases. All weights are synthetic."""

import json

import numpy as np
import pytest

from pi0_legacy import MODES, write_legacy
from pi05 import score
from pi05_adapters import ADAPTERS, write_adapter
from pi05_edit import POSTPROCESSOR, PREPROCESSOR, read_tensors, write_tensors

COMMIT = "0123456789abcdef0123456789abcdef01234567"
INDEX = "model.safetensors.index.json"
QUERY = "base_model.model.model.paligemma_with_expert.gemma_expert.model.layers.0.self_attn.q_proj"


def put_in_hub(cache, name, files, branch="main"):
    """As `hf download` leaves it: a snapshot of links, and a file that names its commit."""
    repository = cache / f"models--{name.replace('/', '--')}"
    snapshot = repository / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    for file in files:
        (snapshot / file.name).symlink_to(file)
    (repository / "refs").mkdir()
    (repository / "refs" / branch).write_text(COMMIT)
    return snapshot


class TestHub:
    @pytest.mark.parametrize(("branch", "suffix"), [("main", ""), ("v2.1", "@v2.1"), ("main", f"@{COMMIT}")])
    def test_id(self, act, small, hub_cache, usual_actions, branch, suffix):
        put_in_hub(hub_cache, "lab/arm", small.iterdir(), branch)
        act.model = f"lab/arm{suffix}"
        assert np.array_equal(act.actions(), usual_actions)

    @pytest.mark.parametrize(
        ("variable", "below"),
        [("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub"), ("HOME", ".cache/huggingface/hub")],
    )
    def test_place_of_the_cache(self, tachy, small, tmp_path, monkeypatch, variable, below):
        for other in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"):
            monkeypatch.delenv(other, raising=False)
        monkeypatch.setenv(variable, str(tmp_path))
        snapshot = put_in_hub(tmp_path / below, "lab/arm", small.iterdir())
        assert str(snapshot) in tachy("inspect", "lab/arm").stdout

    @pytest.mark.parametrize(
        ("name", "words"),
        [
            ("lab/leg", "`hf download lab/leg`"),
            ("lab/arm@v3", "`hf download lab/arm --revision v3`"),
            ("lab/arm; ls", "is not a folder; expected"),
            ("/absent/folder", "is not a folder; expected"),
        ],
    )
    def test_absent(self, act, small, hub_cache, name, words):
        put_in_hub(hub_cache, "lab/arm", small.iterdir())
        act.model = name
        act.assert_refused(words)

    def test_tokenizer(self, act, folder, small, hub_cache, usual_actions):
        (folder.path / "tokenizer.model").unlink()
        put_in_hub(hub_cache, "google/paligemma-3b-pt-224", [small / "tokenizer.model"])
        assert np.array_equal(act.actions(), usual_actions)
        with folder.step("tokenizer_processor") as step:
            step["config"]["tokenizer_name"] = "lab/words"
        act.assert_refused("tokenizer.model is missing")


class TestShards:
    @pytest.fixture(autouse=True)
    def shard(self, folder):
        tensors = read_tensors(folder.path / "model.safetensors")
        (folder.path / "model.safetensors").unlink()
        places = {name: f"part-{i % 3}.safetensors" for i, name in enumerate(tensors)}
        for file in set(places.values()):
            write_tensors(folder.path / file, {name: tensors[name] for name in places if places[name] == file})
        (folder.path / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))

    def test_same(self, act, usual_actions):
        assert np.array_equal(act.actions(), usual_actions)

    def test_lost_shard(self, act, folder):
        (folder.path / "part-1.safetensors").unlink()
        act.assert_refused("part-1.safetensors", "No such file")

    def test_unlisted_tensor(self, act, folder):
        with folder.json(INDEX) as index:
            del index["weight_map"]["model.time_mlp_in.bias"]
        act.assert_refused(INDEX, "does not list tensor model.time_mlp_in.bias")

    @pytest.mark.parametrize(
        ("place", "words"),
        [("part-0.safetensors", "a shard that holds"), ("../part-0.safetensors", "beside the index")],
    )
    def test_wrong_place(self, act, folder, place, words):
        with folder.json(INDEX) as index:
            index["weight_map"]["model.extra"] = place
        act.assert_refused(INDEX, words)


class TestAdapters:
    @pytest.fixture
    def saved(self, fixtures):
        return json.loads((fixtures / "lerobot/adapters.json").read_text(encoding="utf-8"))

    @pytest.fixture
    def adapter(self, act, saved, small, tmp_path):
        folder = write_adapter(saved["usual"], small, tmp_path / "adapter")
        act.model = folder.path
        return folder

    @pytest.mark.parametrize(
        ("name", "precision", "limit"), [*((name, "fp32", 1e-4) for name in ADAPTERS), ("elaborate", "bf16", 0.02)]
    )
    def test_as_in_peft(self, act, saved, small, small_pi0, fixtures, tmp_path, device, name, precision, limit):
        model = ADAPTERS[name][0]
        act.model = write_adapter(saved[name], small_pi0 if model == "pi0" else small, tmp_path / "adapter").path
        act.flags |= {"--device": device, "--precision": precision}
        expected = np.load(fixtures / "lerobot/adapters.npz")[name]
        assert score(act.actions(), expected, model)[1] <= limit
        base = np.load(fixtures / "pi05/two_cameras" / f"expected{'_pi0' if model == 'pi0' else ''}_small.npy")
        assert score(base, expected, model)[1] > 10 * limit, "the adapter changes too little to be tested"

    def test_base_on_the_hub(self, act, adapter, small, hub_cache):
        expected = act.actions()
        with adapter.json("adapter_config.json") as config:
            config |= {"base_model_name_or_path": "lerobot/pi05_base", "revision": "v2"}
        act.assert_refused("base_model_name_or_path", "`hf download lerobot/pi05_base --revision v2`")
        put_in_hub(hub_cache, "lerobot/pi05_base", [small / "model.safetensors"], "v2")
        assert np.array_equal(act.actions(), expected)

    @pytest.mark.parametrize(
        ("key", "value", "words"),
        [
            ("base_model_name_or_path", "/absent/base", "/absent/base is not a folder"),
            ("base_model_name_or_path", None, "base_model_name_or_path is missing"),
            ("peft_type", "IA3", '"LORA"'),
            ("use_dora", True, "merge_and_unload"),
            ("kasa_config", {"beta": 1}, "merge_and_unload"),
            ("init_lora_weights", "pissa", "merge_and_unload"),
            ("r", 8, "rank 8"),
            ("alpha_pattern", {"layers.[01].*": 2}, "regular expression"),
        ],
    )
    def test_setting(self, act, adapter, key, value, words):
        with adapter.json("adapter_config.json") as config:
            config[key] = value
        act.assert_refused("adapter_config.json", words)

    @pytest.mark.parametrize(
        ("changes", "words"),
        [
            ({f"{QUERY}.lora_B.weight": None}, "lora_B missing"),
            ({f"{QUERY}.lora_B.weight": (7, 4)}, "make a matrix [7, 128]; expected [2048, 128]"),
            ({f"{QUERY}.lora_magnitude_vector": (4,)}, "lora_magnitude_vector is not part of the model"),
            ({"head.lora_A.weight": (4, 2), "head.lora_B.weight": (2, 4)}, "LoRA factors for head.weight"),
        ],
    )
    def test_tensors(self, act, adapter, changes, words):
        with adapter.tensors("adapter_model.safetensors") as tensors:
            for name, shape in changes.items():
                tensors.pop(name, None)
                tensors |= {name: np.zeros(shape, "<f4")} if shape else {}
        act.assert_refused("adapter_model.safetensors", words)

    def test_beside_whole_weights(self, act, adapter, small):
        (adapter.path / "model.safetensors").symlink_to(small / "model.safetensors")
        with adapter.json() as config:
            config["use_peft"] = False
        act.assert_refused("both an adapter and whole weights")


class TestEarlyReleases:
    @pytest.mark.parametrize("mode", MODES)
    def test_as_in_0_3(self, make_request, small_pi0, fixtures, tmp_path, device, mode):
        folder = write_legacy(mode, small_pi0, tmp_path / "legacy").path
        request = make_request(folder, folder)
        request.flags |= {"--device": device, "--precision": "fp32"}
        assert score(request.actions(), np.load(fixtures / "lerobot/legacy.npz")[mode], "pi0")[1] <= 1e-4

    def test_0_3_without_statistics(self, make_request, small_pi0, tmp_path):
        folder = write_legacy("MEAN_STD", small_pi0, tmp_path / "legacy")
        request, name = make_request(folder.path, folder.path), "unnormalize_outputs.buffer_action.std"
        with folder.tensors() as tensors:
            tensors[name][:] = np.inf  # As that release starts them.
        request.assert_refused(name, "finite")
        with folder.tensors() as tensors:
            del tensors[name]
        request.assert_refused(name, "has only that feature's mean")

    def test_0_4_is_refused_until_a_robot_file_decides(self, act, folder, usual_actions):
        act.use_robot(border=-3, pad_state_text=True)
        as_in_0_4 = act.actions()
        for name in (PREPROCESSOR, POSTPROCESSOR):
            with folder.json(name) as pipeline:
                pipeline["steps"] = [step for step in pipeline["steps"] if "_actions_" not in step["registry_name"]]
        act.use_robot()
        act.assert_refused('"border": -3', '"border": -1')
        act.use_robot(border=-3)
        assert np.array_equal(act.actions(), as_in_0_4)
        act.use_robot(border=-1)
        assert np.array_equal(act.actions(), usual_actions)
