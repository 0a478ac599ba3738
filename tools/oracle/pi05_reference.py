"""Run LeRobot's own π0.5 or π0 policy and processors on case folders, on the CPU.

No LeRobot function is replaced. Only loading differs from `from_pretrained`, which needs over 20 GB
and carries on with random weights when a file does not fit.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.policies.rtc import RTCConfig, reanchor_relative_rtc_prefix
from lerobot.policies.utils import prepare_observation_for_inference
from lerobot.processor import NormalizerProcessorStep, RelativeActionsProcessorStep
from numpy.typing import NDArray
from PIL import Image
from safetensors import safe_open
from torch import nn

VISION_HEAD_DIM = 72
Shapes = Mapping[str, Sequence[int]]


def resize_stack(config: Any, shapes: Shapes, stack: str, first_mlp: str) -> None:
    layers = [shape for name, shape in shapes.items() if stack in name and name.endswith(first_mlp)]
    config.num_hidden_layers = len(layers)
    config.intermediate_size, config.hidden_size = layers[0]


def resize(policy: PreTrainedPolicy, shapes: Shapes) -> None:
    """Rebuild the reference's own modules with the file's widths, depths and vocabulary.

    LeRobot hard-codes these sizes, so config.json cannot ask for the small model.
    """
    core, both = policy.model, policy.model.paligemma_with_expert
    vlm, expert = both.paligemma.config, both.gemma_expert.config
    resize_stack(vlm.vision_config, shapes, "vision_tower", "fc1.weight")
    resize_stack(vlm.text_config, shapes, "language_model", "up_proj.weight")
    resize_stack(expert, shapes, "gemma_expert", "up_proj.weight")
    vlm.vision_config.num_attention_heads = vlm.vision_config.hidden_size // VISION_HEAD_DIM
    vlm.vision_config.projection_dim = vlm.text_config.hidden_size
    for stack in (vlm.text_config, expert):
        stack.vocab_size = shapes["model.paligemma_with_expert.paligemma.lm_head.weight"][0]
        stack.head_dim = shapes["model.paligemma_with_expert.gemma_expert.model.layers.0.self_attn.k_proj.weight"][0]
    expert.adarms_cond_dim = expert.hidden_size if expert.use_adarms else None
    both.paligemma, both.gemma_expert = type(both.paligemma)(vlm), type(both.gemma_expert)(expert)
    both.gemma_expert.model.embed_tokens = None
    both.to_bfloat16_for_selected_params(policy.config.dtype)
    for name in [name for name, child in core.named_children() if isinstance(child, nn.Linear)]:
        rows, columns = shapes[f"model.{name}.weight"]
        setattr(core, name, nn.Linear(columns, rows))


def make_empty(config: PreTrainedConfig, shapes: Shapes) -> PreTrainedPolicy:
    """Parameters go to the meta device as they are made; buffers (RoPE tables) stay real."""
    device, config.device = config.device, "meta"
    with nn.modules.module.register_module_parameter_registration_hook(
        lambda _module, _name, value: value if value.is_meta else nn.Parameter(value.to("meta"))
    ):
        policy = get_policy_class(config.type)(config)
        resize(policy, shapes)
    config.device = device
    return policy


def assign_weights(policy: PreTrainedPolicy, file: Path, names: Sequence[str]) -> None:
    """Fill a meta-device policy one tensor at a time; any mismatch is an error."""
    both = policy.model.paligemma_with_expert
    vlm = both.paligemma.model
    del both.gemma_expert.lm_head  # Never evaluated; 1 GB in float32.
    for name in names:
        if "gemma_expert.lm_head" in name:
            continue
        path = name.replace(".vision_model", "")  # transformers 5.6 dropped this level.
        slot = policy.get_parameter(path)
        with safe_open(file, "pt") as stored:  # Reopened so that mapped pages do not pile up.
            value = stored.get_tensor(name).to(slot.dtype, copy=True)
        if value.shape != slot.shape:
            raise ValueError(f"{name}: file has {tuple(value.shape)}, model wants {tuple(slot.shape)}")
        owner, _, leaf = path.rpartition(".")
        setattr(policy.get_submodule(owner), leaf, nn.Parameter(value, requires_grad=False))
    if vlm.language_model.embed_tokens.weight.is_meta:
        vlm.language_model.embed_tokens.weight = both.paligemma.lm_head.weight
    if missing := [name for name, parameter in policy.named_parameters() if parameter.is_meta]:
        raise ValueError(f"{file} lacks {missing}")


def read_observation(folder: Path) -> Any:
    """A case, as LeRobot's preprocessor takes it."""
    case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    frame = {key: np.array(Image.open(folder / name).convert("RGB")) for key, name in case["images"].items()}
    frame["observation.state"] = np.array(case["state"], dtype=np.float32)
    return prepare_observation_for_inference(frame, torch.device("cpu"), case["prompt"])


class Reference:
    def __init__(self, checkpoint: Path, dtype: str = "float32") -> None:
        config = PreTrainedConfig.from_pretrained(checkpoint)
        config.dtype, config.device, config.compile_model = getattr(torch, dtype), "cpu", False
        config.rtc_config = config.rtc_config or RTCConfig()  # Without a previous chunk it changes nothing.
        file = checkpoint / "model.safetensors"
        with safe_open(file, "pt") as stored:
            shapes = {name: stored.get_slice(name).get_shape() for name in list(stored.keys())}

        self.policy = make_empty(config, shapes)
        assign_weights(self.policy, file, list(shapes))

        overrides = {"device_processor": {"device": "cpu"}}
        if (checkpoint / "tokenizer.model").exists():
            overrides["tokenizer_processor"] = {"tokenizer_name": str(checkpoint)}
        self.preprocess, self.postprocess = make_pre_post_processors(
            config, str(checkpoint), preprocessor_overrides=overrides
        )

    def batch(self, folder: Path) -> dict[str, Any]:
        case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
        if unknown := case["images"].keys() - self.policy.config.image_features.keys():
            raise ValueError(f"{folder}: the checkpoint has no camera {sorted(unknown)}")
        return dict(self.preprocess(read_observation(folder)))

    def continuation(self, folder: Path) -> dict[str, Any]:
        """The arguments of real-time chunking. Call it after `batch`, which gives the processors the state."""
        case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
        if "previous" not in case:
            return {}
        previous = torch.from_numpy(np.load(folder / case["previous"]))
        steps = {type(step): step for step in self.preprocess.steps}
        relative, normalizer = steps[RelativeActionsProcessorStep], steps[NormalizerProcessorStep]
        if relative.enabled:
            previous = reanchor_relative_rtc_prefix(previous, relative.get_cached_state(), relative, normalizer, "cpu")
        else:
            previous = normalizer._normalize_action(previous, inverse=False)
        return {
            "prev_chunk_left_over": previous,
            "inference_delay": case["delay"],
            "execution_horizon": case["horizon"],
        }

    def actions(self, folder: Path, batch: dict[str, Any] | None = None) -> NDArray[np.float32]:
        """Un-normalised actions, [chunk, action_dim]."""
        noise = torch.from_numpy(np.load(folder / "noise.npy"))[None]
        chunk = self.policy.predict_action_chunk(batch or self.batch(folder), noise=noise, **self.continuation(folder))
        return np.asarray(self.postprocess(chunk)[0])
