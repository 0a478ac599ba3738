"""Low-latency inference for robot policies.

policy = tachy.load("outputs/train/checkpoints/last")
actions = policy.act(images={"top": frame}, state=joints, prompt="pick up the block")
"""

from ._chat import Chat, Piece, Reply, load_chat
from ._check import check
from ._control import ControlLoop
from ._episode import Episode
from ._errors import DeviceError, Error, LateError, PolicyWarning
from ._export import export
from ._local import load
from ._model import Model, load_model
from ._painter import Painter, load_painter
from ._policy import Policy
from ._quantize import Quantized, dequantize, quantize
from ._remote import connect
from ._video import VideoModel, load_video_model

__all__ = [
    "Chat",
    "ControlLoop",
    "DeviceError",
    "Episode",
    "Error",
    "LateError",
    "Model",
    "Painter",
    "Piece",
    "Policy",
    "PolicyWarning",
    "Quantized",
    "Reply",
    "VideoModel",
    "check",
    "connect",
    "dequantize",
    "export",
    "load",
    "load_chat",
    "load_model",
    "load_painter",
    "load_video_model",
    "quantize",
]
