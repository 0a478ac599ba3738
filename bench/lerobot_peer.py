"""Times LeRobot's π0.5, from its unmodified package, in its bfloat16 mode.

That mode sends all cameras through the vision tower as one batch, and casts the tower's float32 weights as it goes.
A request goes from uint8 frames, token ids and noise on the host to actions on the host. LeRobot's tokenizer and
normalisers are left out, and it is given no absent camera or unused token to compute; all of that favours it.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.pi05.modeling_pi05 import PI05Config, PI05Policy
from lerobot.utils.constants import OBS_IMAGES, OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS

from results import Shape

DEVICE = "cuda"
IMAGE_SIZE, VOCABULARY, ACTION_DIM = 224, 257152, 32
WARM_UPS, REQUESTS = 2, 11  # An eager request takes a third of a second.

Forward = Callable[[], torch.Tensor]


class Request(NamedTuple):
    frames: torch.Tensor
    tokens: torch.Tensor
    noise: torch.Tensor


def random_request(shape: Shape) -> Request:
    return Request(
        torch.randint(256, (shape.views, 1, IMAGE_SIZE, IMAGE_SIZE, 3), dtype=torch.uint8),
        torch.randint(VOCABULARY, (1, shape.tokens)),
        torch.randn(1, shape.chunk, ACTION_DIM),
    )


@cache
def random_policy() -> PI05Policy:
    """Made on the device: a CPU takes minutes to initialise 3.6 billion parameters."""
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = True  # As LeRobot's commands set it.
    config = PI05Config(dtype=torch.bfloat16, device=DEVICE)
    with torch.device(DEVICE):
        return PI05Policy(config)


def eager(inputs: Request) -> Forward:
    """The policy as a function of `inputs`, which are on the device."""
    policy = random_policy()
    cameras = [f"{OBS_IMAGES}.view_{view}" for view in range(len(inputs.frames))]
    policy.config.input_features = dict.fromkeys(
        cameras, PolicyFeature(FeatureType.VISUAL, (3, IMAGE_SIZE, IMAGE_SIZE))
    )
    policy.config.chunk_size = inputs.noise.shape[1]
    text = {OBS_LANGUAGE_TOKENS: inputs.tokens, OBS_LANGUAGE_ATTENTION_MASK: torch.ones_like(inputs.tokens).bool()}

    def forward() -> torch.Tensor:
        images = (inputs.frames.permute(0, 1, 4, 2, 3) / 255).contiguous()
        return policy.predict_action_chunk(dict(zip(cameras, images, strict=True)) | text, noise=inputs.noise)

    return forward


@contextmanager
def constants_made_once(constants: dict[str, torch.Tensor]) -> Iterator[None]:
    """LeRobot makes its masks and empty caches with `torch.tensor`, a synchronous copy that a graph cannot hold.

    They depend on the shape alone and are never written to, so the capture can reuse those of the run before it.
    """
    make = torch.tensor

    def make_once(*args: Any, **options: Any) -> torch.Tensor:
        key = repr((args, options))
        if key not in constants:
            constants[key] = make(*args, **options)
        return constants[key]

    with mock.patch.object(torch, "tensor", make_once):
        yield


class Graph:
    """`forward` as one CUDA graph. It owns the tensors that the graph reads."""

    def __init__(self, forward: Forward) -> None:
        self.forward = forward
        self.constants: dict[str, torch.Tensor] = {}
        self.graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with constants_made_once(self.constants):
            with torch.cuda.stream(stream):
                forward()
            with torch.cuda.graph(self.graph, stream=stream):
                self.actions = forward()

    def __call__(self) -> torch.Tensor:
        self.graph.replay()
        return self.actions


def p50_ms(shape: Shape, as_graph: bool) -> float:
    inputs = Request(*(tensor.to(DEVICE) for tensor in random_request(shape)))
    forward = eager(inputs)
    run = Graph(forward) if as_graph else forward
    times = []
    for _ in range(WARM_UPS + REQUESTS):
        request = random_request(shape)
        start = time.perf_counter()
        for on_device, on_host in zip(inputs, request, strict=True):
            on_device.copy_(on_host)
        actions = run().cpu()
        times.append(1000 * (time.perf_counter() - start))
    # Fails on NaN, and on a graph that still answers the request it was captured with.
    torch.testing.assert_close(actions, forward().cpu(), atol=0.02, rtol=0.02)
    return statistics.median(times[WARM_UPS:])
