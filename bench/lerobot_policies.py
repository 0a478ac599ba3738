"""LeRobot's policies at their published sizes, from its unmodified package, with SYNTHETIC weights and tokenizers.

Each is built in the current folder. `tiny` makes one small enough to try the benchmark on a CPU.
"""

import contextlib
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).parents[1] / "tools/oracle"))

CAMERAS, STATE, JOINTS = ("observation.images.top", "observation.images.wrist"), "observation.state", 7
TASK = "Put the red block in the purple zone, then pick up the bowl"

Request = dict[str, Any]  # As tachy takes it.


def statistics(shape: tuple[int, ...]) -> dict[str, torch.Tensor]:
    values = {"mean": 0.45, "std": 0.25} if len(shape) == 3 else {"mean": 0, "std": 1, "min": -1, "max": 1}
    return {name: torch.full(shape[:1] + (1,) * len(shape[1:]), float(value)) for name, value in values.items()}


class Peer:
    """A policy in float32, whose weights are exact in bfloat16."""

    type: str
    has_text = True
    noise_shape: tuple[int, int] | None = None

    def __init__(self, device: str, tiny: bool) -> None:
        self.device, self.tiny = torch.device(device), tiny
        self.frame_size = (48, 64) if tiny else (480, 640)
        self.precision: Any = contextlib.nullcontext
        features = {key: PolicyFeature(FeatureType.VISUAL, (3, *self.frame_size)) for key in CAMERAS}
        features[STATE] = PolicyFeature(FeatureType.STATE, (JOINTS,))
        action = {"action": PolicyFeature(FeatureType.ACTION, (JOINTS,))}
        self.config = make_policy_config(
            self.type, input_features=features, output_features=action, device=device, **self.settings()
        )
        torch.manual_seed(0)
        with self.device:  # A CPU takes minutes to initialise billions of parameters.
            self.policy = self.build().to(self.device, torch.float32).eval().requires_grad_(False)
        for parameter in self.policy.parameters():
            # Biases and the norms' weights start as constants.
            parameter.copy_((parameter + 0.05 * (parameter.ndim == 1) * torch.randn_like(parameter)).bfloat16())
        stats = {key: statistics(feature.shape) for key, feature in (features | action).items()}
        self.before, self.after = make_pre_post_processors(self.config, dataset_stats=stats)

    def settings(self) -> dict[str, Any]:
        """Those that are not LeRobot's defaults. It also writes the files that they name."""
        raise NotImplementedError

    def build(self) -> Any:
        return get_policy_class(self.type)(self.config)

    def save(self) -> None:
        for part in (self.policy, self.before, self.after):
            part.save_pretrained(".")

    def use_bfloat16(self) -> None:
        """As LeRobot runs it in that precision."""
        self.precision = lambda: torch.autocast(self.device.type, torch.bfloat16)

    def request(self, seed: int) -> Request:
        random = np.random.default_rng(seed)
        height, width = self.frame_size
        blocks = random.integers(200, size=(len(CAMERAS), height // 16, width // 16, 3), dtype=np.uint8)
        frames = blocks.repeat(16, 1).repeat(16, 2) + random.integers(56, size=(height, width, 3), dtype=np.uint8)
        request: Request = dict(zip(CAMERAS, frames, strict=True))
        request[STATE] = random.uniform(-1, 1, JOINTS).astype(np.float32)
        if self.noise_shape:
            request["noise"] = random.standard_normal(self.noise_shape, np.float32)
        return request | ({"task": TASK} if self.has_text else {})

    def answer(self, request: Request) -> NDArray[np.float32]:
        """From frames on the host to actions on the host, through the policy's processors."""
        arrays = {key: request[key] for key in (*CAMERAS, STATE)}
        noise = {"noise": torch.from_numpy(request["noise"])[None].to(self.device)} if self.noise_shape else {}
        with torch.inference_mode():
            batch = self.before(prepare_observation_for_inference(arrays, self.device, request.get("task")))
            with self.precision():
                chunk = self.predict(batch, **noise)
            return np.asarray(self.after(chunk.float())[0].cpu())

    def predict(self, batch: Any, **noise: torch.Tensor) -> Any:
        return self.policy.predict_action_chunk(batch, **noise)


class Act(Peer):
    type, has_text = "act", False

    def settings(self) -> dict[str, Any]:
        small = {"dim_model": 128, "n_heads": 2, "dim_feedforward": 128, "n_encoder_layers": 1, "use_vae": False}
        return {"pretrained_backbone_weights": None} | (small if self.tiny else {})


class Diffusion(Peer):
    type, has_text = "diffusion", False

    def settings(self) -> dict[str, Any]:
        steps = 5 if self.tiny else 100
        self.noise_shape = (steps * 64, JOINTS)
        small = {"down_dims": (80, 96), "num_inference_steps": steps}
        return {"pretrained_backbone_weights": None} | (small if self.tiny else {})

    def build(self) -> Any:
        with torch.device("cpu"):  # Where LeRobot keeps the scheduler's tables.
            return super().build()

    def request(self, seed: int) -> Request:
        return super().request(seed) | {"tick": 0}

    def predict(self, batch: Any, **noise: torch.Tensor) -> Any:
        """At an episode's start, both ticks are the same. The scheduler gets the request's later draws."""
        ticks = {key: torch.stack([batch[key]] * 2, dim=1) for key in (*CAMERAS, STATE)}
        first, *later = noise["noise"].split(self.config.horizon, dim=1)
        with mock.patch("diffusers.schedulers.scheduling_ddpm.randn_tensor", side_effect=later):
            return self.policy.predict_action_chunk(ticks, noise=first)


class SmolVla(Peer):
    type, noise_shape = "smolvla", (50, 32)

    def settings(self) -> dict[str, Any]:
        from vlas_reference import BACKBONE, BACKBONES, write_smolvlm

        parts = BACKBONES["smolvla"]
        write_smolvlm(parts)
        if self.tiny:
            return {"vlm_model_name": BACKBONE, "num_vlm_layers": 4, "resize_imgs_with_padding": (64, 64)}
        vision = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
        text = {"hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 16, "vocab_size": 49280}
        transformers.SmolVLMConfig(
            vision_config=parts["vision_config"] | vision | {"image_size": 512},
            text_config=parts["text_config"] | text | {"num_attention_heads": 15, "num_key_value_heads": 5},
            scale_factor=4,
            pad_token_id=0,
        ).save_pretrained(BACKBONE)
        return {"vlm_model_name": BACKBONE}

    def use_bfloat16(self) -> None:
        """As when it starts from SmolVLM2's weights: the layers that LeRobot adds stay in float32."""
        both = self.policy.model.vlm_with_expert
        both.bfloat16()
        for layer in both.lm_expert.layers[1::2]:
            layer.self_attn.k_proj.float()
            layer.self_attn.v_proj.float()


class XVla(Peer):
    type, noise_shape = "xvla", (30, 20)

    def settings(self) -> dict[str, Any]:
        from vlas_reference import BACKBONE, BACKBONES, SETTINGS, write_bart_tokenizer

        write_bart_tokenizer()
        base = {"chunk_size": 30, "n_action_steps": 30, "num_image_views": 3, "action_mode": "auto"}
        if self.tiny:
            return base | SETTINGS["xvla"] | {"florence_config": BACKBONES["xvla"]}
        vision = {"embed_dim": [256, 512, 1024, 2048], "depths": [1, 1, 9, 1], "projection_dim": 1024}
        vision |= dict.fromkeys(("num_heads", "num_groups"), [8, 16, 32, 64])
        text = {"vocab_size": 51289, "max_position_embeddings": 4096, "decoder_layers": 1}
        sizes = {"florence_config": {"vision_config": vision, "text_config": text}, "tokenizer_max_length": 50}
        return base | sizes | {"tokenizer_name": BACKBONE, "resize_imgs_with_padding": (224, 224)}

    def use_bfloat16(self) -> None:
        self.config.dtype = torch.bfloat16
        self.policy.bfloat16()


class Groot(Peer):
    type, noise_shape = "groot", (40, 132)

    def settings(self) -> dict[str, Any]:
        from lerobot.policies.groot import groot_n1_7, processor_groot

        from groot_cases import MODEL
        from groot_reference import save_backbone

        save_backbone(Path("backbone"))
        processor_groot.GROOT_N1_7_BACKBONE_MODEL = "backbone"
        if not self.tiny:
            small, full = (
                transformers.AutoConfig.from_pretrained("backbone"),
                groot_n1_7._cosmos_reason2_qwen3_vl_config(),
            )
            full.update({key: value for key, value in small.to_dict().items() if key.endswith("_token_id")})
            full.save_pretrained("backbone")
            pixels, half = {"shortest_edge": 256 * 256, "longest_edge": 4096 * 4096}, [0.5] * 3
            images = transformers.Qwen2VLImageProcessor(patch_size=16, size=pixels, image_mean=half, image_std=half)
            images.save_pretrained("backbone")
        self.base = groot_n1_7.GR00TN17Config(**MODEL if self.tiny else {"model_name": "backbone"})
        self.base.save_pretrained("base")
        return {"base_model_path": "./base", "use_bf16": False}

    def build(self) -> Any:
        """Its base model is made in place, and not saved and loaded."""
        from lerobot.policies.groot.groot_n1_7 import GR00TN17

        with mock.patch.object(
            GR00TN17, "from_pretrained", return_value=GR00TN17(self.base, load_backbone_weights=False)
        ):
            return super().build()

    def use_bfloat16(self) -> None:
        self.config.use_bf16 = True


class Pi0Fast(Peer):
    """Random weights write nothing that can be decoded. So it is made to write one reply, and gives its logits."""

    type, skipped, tokens = "pi0_fast", 128, 50

    def settings(self) -> dict[str, Any]:
        import pi0_fast_cases as cases
        import pi0_fast_lerobot as small
        from fast_processor import save_processor, stand_in_for_lerobot

        stand_in_for_lerobot()
        if self.tiny:
            small.shrink()
        vocabulary, kinds = (cases.VOCABULARY, 128) if self.tiny else (3072, 2048)
        small.write_text_tokenizer(vocabulary)
        coefficients = np.random.default_rng(0).integers(-9, 10, (kinds, 8)) - cases.MIN_TOKEN
        pieces = ["".join(map(chr, row)).encode() for row in coefficients]
        save_processor(Path("fast"), pieces, cases.SCALE, cases.MIN_TOKEN)
        actions = (vocabulary - 1 - self.skipped - np.arange(kinds)).tolist()
        self.scored = sorted([*cases.OPENING, cases.BAR, *actions])
        self.reply = [*cases.OPENING, *actions[: self.tokens - len(cases.OPENING) - 1], cases.BAR]
        names = {"text_tokenizer_name": "paligemma", "action_tokenizer_name": "fast"}
        return names | {"max_decoding_steps": self.tokens} | ({"image_resolution": (56, 56)} if self.tiny else {})

    def use_bfloat16(self) -> None:
        """Without rounding the rotary frequencies, which would count against LeRobot."""
        both = self.policy.model.paligemma_with_expert
        rotary = both.paligemma.model.language_model.rotary_emb
        exact = rotary.inv_freq
        both.to_bfloat16_for_selected_params(torch.bfloat16)
        rotary.inv_freq = exact

    def answer(self, request: Request) -> NDArray[np.float32]:
        steps: list[torch.Tensor] = []

        def dictate(_module: Any, _inputs: Any, logits: torch.Tensor) -> torch.Tensor:
            steps.append(logits[0, -1])
            chosen = torch.zeros_like(logits)
            chosen[..., self.reply[len(steps) - 1]] = 1
            return chosen

        with self.policy.model.paligemma_with_expert.paligemma.lm_head.register_forward_hook(dictate):
            super().answer(request)
        return np.asarray(torch.stack(steps)[:, self.scored].float().cpu())


PEERS: dict[str, type[Peer]] = {peer.type: peer for peer in (SmolVla, Groot, Pi0Fast, Act, Diffusion, XVla)}
