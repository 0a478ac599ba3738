"""The sections of docs/benchmarks.md, by the names in their markers and in the page's order."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from . import checks, curves, demo, formats, models, policy
from .hardware import Device
from .session import Session, Table


class Section(NamedTuple):
    measure: Callable[[Session], Table]
    device: Device
    packages: tuple[str, ...] = ()  # Those that tachy is compared with. The hardware line gives their versions.


SECTIONS = {
    "latency": Section(policy.latency, "gpu"),
    "other-shapes": Section(policy.other_shapes, "gpu"),
    "curves": Section(curves.curves, "gpu"),
    "families": Section(policy.families, "gpu"),
    "floors": Section(policy.floors, None),
    "peers": Section(policy.peers, "gpu", ("lerobot", "torch", "transformers")),
    "stages": Section(policy.stages, "gpu"),
    "batches": Section(policy.batches, "gpu"),
    "portable": Section(checks.portable_policy, "gpu"),
    "portable-models": Section(checks.portable_models, "gpu"),
    "portable-matmuls": Section(formats.portable_matmuls, "gpu"),
    "server": Section(policy.server, "gpu"),
    "server-tail": Section(policy.server_tail, "cpu"),
    "python": Section(policy.python, "cpu"),
    "simulation": Section(policy.simulation, "cpu", ("lerobot", "torch")),
    "recordings": Section(demo.recordings, "cpu", ("lerobot",)),
    "tokenizer": Section(policy.tokenizer, "cpu", ("transformers",)),
    "cpu": Section(policy.cpu, "cpu", ("lerobot",)),
    "precisions": Section(formats.precisions, "gpu"),
    "static-scales": Section(formats.static_scales, "gpu"),
    "quantisers": Section(formats.quantisers, "gpu"),
    "matmuls": Section(formats.matmuls, "gpu"),
    "skill-act": Section(partial(demo.skill, "act"), "cpu", ("lerobot", "metaworld", "mujoco")),
    "skill-smolvla": Section(partial(demo.skill, "smolvla"), "cpu", ("lerobot", "metaworld", "mujoco")),
    "demo": Section(demo.success, "cpu"),
    "demo-calibration": Section(demo.calibration, "cpu"),
    "eight-bits": Section(formats.eight_bits, "cpu", ("transformers",)),
    "dinov2": Section(formats.dinov2, "cpu", ("transformers",)),
    "siglip": Section(formats.siglip, "cpu", ("transformers",)),
    "t5": Section(formats.t5, "cpu", ("transformers",)),
    "scale-rules": Section(formats.scale_rules, "cpu"),
    "language-speed": Section(models.language_speed, "gpu", ("transformers",)),
    "language-precisions": Section(models.language_precisions, "gpu"),
    "long-prompt": Section(models.long_prompt, "gpu"),
    "masking": Section(models.masking, "cpu"),
    "language-errors": Section(models.language_errors, "gpu", ("transformers",)),
    "language-quality": Section(models.language_quality, "cpu", ("transformers",)),
    "cosmos3": Section(models.cosmos3, "gpu", ("diffusers",)),
    "flux": Section(models.flux, "gpu", ("diffusers",)),
    "generation-precisions": Section(models.generation_precisions, "gpu"),
    "gpu-checks": Section(checks.gpu_checks, "gpu"),
    "reliability": Section(checks.reliability, "cpu"),
}
