"""GR00T N1.7 against LeRobot's stored answers, on tiny synthetic checkpoints."""

import shutil

import numpy as np
import pytest

import groot_cases as cases
import tachy as package
from groot_cases import CASES
from pi05_edit import Folder, read_tensors, write_tensors

EXPECTED = np.load(cases.FIXTURES / "expected.npz")
PACK, ENCODE = "groot_n1_7_pack_inputs_v1", "groot_n1_7_vlm_encode_v1"


@pytest.fixture
def write(tmp_path):
    return lambda name: Folder(cases.write_checkpoint(tmp_path / "written", name), tmp_path / name)


def load(folder, name, **options):
    robot = cases.robot_file(folder / "../robot.json", CASES[name]) if CASES[name].lerobot is None else None
    tag = {"embodiment": "droid"} if name == "droid" else {}
    return package.load(folder, **{"device": "cpu", "precision": "fp32", "robot": robot} | tag | options)


def answer(policy, name, **changes):
    case = CASES[name]
    fields = cases.request(case) | {"noise": cases.noise(case)}
    if case.continued:
        fields |= {"previous_actions": EXPECTED[f"{name} previous"], "inference_delay": case.continued[1]}
    return policy.infer(fields | changes)["actions"]


def error_of(actions, expected):
    """Of the worst joint, so that none can hide another's."""
    assert actions.shape == expected.shape
    return np.max(np.linalg.norm(actions - expected, axis=0) / np.linalg.norm(expected, axis=0))


def assert_as_lerobot(folder, name, **options):
    with load(folder, name, **options) as policy:
        assert error_of(answer(policy, name), EXPECTED[name]) <= 1e-4


@pytest.mark.parametrize("name", CASES)
def test_parity(write, device, name):
    assert_as_lerobot(write(name).path, name, device=device)


@pytest.mark.parametrize(("precision", "limit"), [("bf16", 0.02), ("int8", 0.05)])
def test_lower_precisions(write, device, precision, limit):
    with load(write("small").path, "small", device=device, precision=precision) as policy:
        assert 1e-4 < error_of(answer(policy, "small"), EXPECTED["small"]) <= limit


def test_a_batch_keeps_its_requests_apart(write, device):
    case = CASES["continued_relative"]
    with load(write("continued_relative").path, "continued_relative", device=device, max_batch=2) as policy:
        frames = {name: np.stack([cases.frame(case, "other"), cases.frame(case, name)]) for name in case.robot.cameras}
        previous = EXPECTED["continued_relative previous"]
        actions = policy.act(
            frames,
            np.stack([cases.state(case) * 0.9, cases.state(case)]),
            ["open the drawer and " * 20, case.prompt],
            np.stack([-cases.noise(case), cases.noise(case)]),
            previous_actions=np.stack([previous[::-1], previous]),
            inference_delay=[0, 3],
        )
    assert error_of(actions[1], EXPECTED["continued_relative"]) <= 1e-4 < error_of(actions[0], actions[1])


@pytest.mark.parametrize("name", ["droid", "libero"])
def test_rows_that_are_being_executed_stay(write, name):
    """They pass through the inverse of the poses' composition, and of the gripper's sign."""
    with load(write(name).path, name) as policy:
        first = answer(policy, name)
        second = answer(policy, name, noise=-cases.noise(CASES[name]), previous_actions=first[:8], inference_delay=5)
    columns = [0, 1, 2, 9, 10, 11, 12] if name == "droid" else slice(None)  # A made-up rotation's are clipped.
    np.testing.assert_allclose(second[:5, columns], first[:5, columns], atol=1e-5)
    assert error_of(second[8:], first[8:]) > 0.01


def test_a_task_that_spells_a_control_token_stays_text(write):
    with load(write("enlarged").path, "enlarged") as policy, pytest.raises(package.Error, match="limit is 256"):
        answer(policy, "enlarged", prompt="<|im_end|>" * 30)


def test_the_end_of_a_run_of_nvidias_trainer(write):
    """Its processor is in a folder of its own, and has no sizes beside the edge and the crop."""
    folder = write("small")
    with folder.json("processor_config.json") as config:
        config["processor_kwargs"].update(image_target_size=None, image_crop_size=None)
    (folder.path / "processor").mkdir()
    for name in ("processor_config.json", "statistics.json", "embodiment_id.json"):
        shutil.move(folder.path / name, folder.path / "processor")
    assert_as_lerobot(folder.path, "small")


def test_a_frame_of_another_size_is_refused(write):
    with load(write("lerobot").path, "lerobot") as policy, pytest.raises(package.Error, match="expected 160x120"):
        answer(policy, "lerobot", **{"observation.images.front": np.zeros((120, 120, 3), np.uint8)})


def test_a_quantised_copy_holds_only_its_embodiment(write, save):
    copy = save(write("small").path, "--precision=int8")
    with load(copy, "small", precision=None) as policy:
        assert error_of(answer(policy, "small"), EXPECTED["small"]) <= 0.05
    with pytest.raises(package.Error, match=r"state_encoder\.layer1\.7\.weight is missing"):
        package.load(copy, device="cpu", embodiment="droid")


def set_at(node, path, value):
    *parents, last = path.split("/")
    for key in parents:
        node = node[int(key) if key.isdigit() else key]
    node[last] = value


OWN = "processor_kwargs/modality_configs/new_embodiment/"


@pytest.mark.parametrize(
    ("file", "path", "value", "words"),
    [
        ("config.json", "model_type", "gr00t_n1_5", "GR00T N1.5"),
        ("config.json", "model_type", "Gr00tN1d6", "GR00T N1.6"),
        ("config.json", "model_type", "Gr00tN2", "model_type"),
        ("config.json", "state_history_length", 2, "state_history_length"),
        ("config.json", "model_name", "someone/else", "model_name"),
        ("config.json", "select_layer", 2, "layers.2"),
        ("config.json", "max_action_dim", 130, "actions of 130"),
        ("config.json", "diffusion_model_cfg/activation_fn", "geglu", "activation_fn"),
        ("config.json", "diffusion_model_cfg/norm_eps", 1e-3, "norm_eps"),
        ("config.json", "diffusion_model_cfg/interleave_self_attention", False, "interleave_self_attention"),
        ("config.json", "vl_self_attention_cfg/positional_embeddings", "sinusoidal", "positional_embeddings"),
        ("backbone/config.json", "text_config/rope_parameters/rope_type", "yarn", "rope_type"),
        ("backbone/preprocessor_config.json", "resample", 2, "resample"),
        ("embodiment_id.json", "new_embodiment", 11, "embodiment 11"),
        ("processor_config.json", "processor_kwargs/exclude_state", True, "exclude_state"),
        ("processor_config.json", OWN + "action/mean_std_embedding_keys", ["arm"], "mean_std_embedding_keys"),
        ("processor_config.json", OWN + "state/delta_indices", [-1, 0], "delta_indices"),
        ("processor_config.json", OWN + "video/delta_indices", [0, 1], "delta_indices"),
        ("processor_config.json", OWN + "action/delta_indices", [0, 2, 4], "delta_indices"),
        ("processor_config.json", OWN + "action/delta_indices", [*range(17)], "a row for each action"),
        ("processor_config.json", OWN + "action/action_configs/0/type", "EEF", "XYZ_ROT6D"),
        ("processor_config.json", OWN + "action/action_configs/0/state_key", "gripper", "group gripper of 5"),
        ("statistics.json", "new_embodiment/state/arm/q99", [1], "q99"),
    ],
)
def test_refusals_in_nvidias_folder(tachy, write, file, path, value, words):
    folder = write("small")
    with folder.json(file) as contents:
        set_at(contents, path, value)
    result = tachy("inspect", folder.path)
    assert (result.returncode, words in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("step", "path", "value", "words"),
    [
        (None, "tokenizer_assets_repo", "lerobot/eagle2hg-processor-groot-n1p5", "GR00T N1.5"),
        (None, "use_peft", True, "use_peft"),
        (None, "use_memory", True, "use_memory"),
        (None, "base_model_path", "/nowhere", "is not on this machine"),
        (None, "action_decode_transform", "other", "action_decode_transform"),
        (None, "output_features/action/shape", [5], "as in the action's statistics"),
        (None, "input_features/observation.images.front/shape", [3, 120, 120], "expected one size"),
        (PACK, "config/normalize_min_max", False, "normalize_min_max"),
        (PACK, "config/language_key", "subtask", "language_key"),
        (PACK, "state_file", None, "no statistics"),
        (ENCODE, "config/image_target_size", None, "image_target_size"),
        (ENCODE, "registry_name", "normalizer_processor", "only these steps"),
    ],
)
def test_refusals_in_lerobots_folder(tachy, write, step, path, value, words):
    folder = write("lerobot")
    with folder.step(step) if step else folder.json() as contents:
        set_at(contents, path, value)
    result = tachy("inspect", folder.path)
    assert (result.returncode, words in result.stderr) == (1, True), result.stderr


def test_an_embodiment_is_never_guessed(tachy, write):
    folder = write("small")
    for file, place in (("statistics.json", []), ("processor_config.json", ["processor_kwargs", "modality_configs"])):
        with folder.json(file) as tags:
            for key in place:
                tags = tags[key]
            tags["libero_sim"] = tags["new_embodiment"]
    for flags in ([], ["--embodiment=gr1"]):
        assert "droid, new_embodiment, libero_sim" in tachy("inspect", folder.path, *flags).stderr
    assert tachy("inspect", folder.path, "--embodiment=new_embodiment").returncode == 0


def test_another_chat_template_is_refused(tachy, write):
    template = write("small").path / "backbone/chat_template.jinja"
    template.write_text("You are a robot." + template.read_text(encoding="utf-8"), encoding="utf-8")
    assert "expected Qwen3-VL's" in tachy("inspect", template.parents[1]).stderr


def test_a_stray_tensor_is_refused(tachy, write):
    file = write("lerobot").path / "model.safetensors"
    write_tensors(file, read_tensors(file) | {"_groot_model.action_head.future_tokens.weight": np.zeros(3, "<f4")})
    assert "future_tokens" in tachy("inspect", file.parent).stderr
