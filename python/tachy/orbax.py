"""Convert an openpi Orbax checkpoint, once, into a folder that the engine reads. Needs the `orbax` extra."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["convert", "is_orbax"]

_Array = NDArray[Any]
_Tensors = Iterator[tuple[str, _Array]]

_VERSION = 1  # Of what is written. Raising it makes every checkpoint convert again.
_HEADER_BYTES = 1 << 18  # Set aside before the tensors are known; the published models need half.
_DTYPES = {"float32": "F32", "bfloat16": "BF16"}
_PUBLISHED_RANKS = (
    16,
    32,
)  # Of the language model's LoRA and the expert's. Their alpha is the same, so they scale by 1.
_PALIGEMMA = "paligemma_with_expert.paligemma.model"


class _BadCheckpoint(ValueError):
    """Its message names the cause."""


def is_orbax(folder: Path) -> bool:
    """Whether this is a training step's folder with Orbax's `params` in it, or that `params` folder."""
    return (_params_of(folder) / "_METADATA").is_file() and not (folder / "model.safetensors").exists()


def convert(folder: Path, *, lora_scales: tuple[float, float] | None = None) -> Path:
    """Return a folder in tachy's cache with the same model, its LoRA merged in float32.

    A checkpoint does not record the `alpha / rank` of its attention's LoRA. `lora_scales` gives the language model's
    and the expert's; without it, the ranks must be openpi's own.
    """
    import fcntl  # Windows lacks it, and imports this module with the client.

    params = _params_of(Path(folder).resolve())  # If `params` is a link, the assets are still those beside it.
    if not (params / "_METADATA").is_file():
        raise _BadCheckpoint(f"{folder} has no params/_METADATA; expected an openpi checkpoint saved by Orbax")
    slot = _cache_folder() / "orbax" / _digest([_VERSION, str(params), lora_scales])
    slot.mkdir(0o700, parents=True, exist_ok=True)  # The weights may be private.
    with slot.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        converted = slot / _fingerprint(params)
        if (converted / "model.safetensors").is_file():
            return converted
        for stale in slot.iterdir():
            shutil.rmtree(stale)
        partial = slot / "partial"
        partial.mkdir()
        try:
            _write_safetensors(partial / "model.safetensors", _checked_model(_Parameters(params), lora_scales))
            if _fingerprint(params) != converted.name:
                raise _BadCheckpoint(f"{params} changed while it was read; wait until training has saved it")
            # Links, so that statistics and a tokenizer are always the checkpoint's present ones.
            for name in ("assets", "tokenizer.model"):
                (partial / name).symlink_to(params.parent / name)
            (partial / "original").symlink_to(params)  # So that no output of the program may overwrite it.
            return partial.rename(converted)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _params_of(folder: Path) -> Path:
    return folder if (folder / "_METADATA").exists() else folder / "params"


def _cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TACHY_CACHE") or shared / "tachy").absolute()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _fingerprint(params: Path) -> str:
    """Any write changes a file's ctime, which no program can set back. Small files count with their contents too."""
    files = []
    for file in sorted(file for file in params.rglob("*") if file.is_file()):
        status = file.stat()
        contents = hashlib.sha256(file.read_bytes()).hexdigest() if status.st_size <= 1 << 20 else None
        files.append([str(file), status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, contents])
    return _digest(files)


class _Parameters:
    """A checkpoint's arrays by path, such as `PaliGemma/llm/final_norm/scale`. Each can be taken once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stored_names: dict[str, str] = {}
        self.taken: list[str] = []
        try:
            self._metadata = json.loads((folder / "_METADATA").read_bytes())
            for entry in self._metadata["tree_metadata"].values():
                keys = [str(part["key"]) for part in entry["key_metadata"]]
                path = "/".join(keys).removeprefix("params/").removesuffix("/value")
                self.stored_names[path] = ".".join(keys)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _BadCheckpoint(f"{folder}/_METADATA is not Orbax's ({error!r}); download or copy it again") from error

    def __contains__(self, path: str) -> bool:
        return path in self.stored_names

    def take(self, path: str) -> _Array:
        try:
            import tensorstore
        except ImportError as error:
            raise ImportError(f"reading {self.folder} needs tachy's `orbax` extra: pip install tensorstore") from error
        if path not in self:
            raise _BadCheckpoint(f"{self.folder}: parameter {path} is missing; expected a whole π0.5, π0 or π0-FAST")
        name, files = self.stored_names.pop(path), {"driver": "file", "path": f"{self.folder}/"}
        ocdbt = (self.folder / "manifest.ocdbt").exists()
        spec = {
            "driver": "zarr3" if self._metadata.get("use_zarr3") else "zarr",
            "kvstore": {"driver": "ocdbt", "base": files} if ocdbt else files,
            "path": name,
            # Only early writers left chunks of zeros out. Otherwise an absent chunk is a lost one.
            "fill_missing_data_reads": not self._metadata.get("store_array_data_equal_to_fill_value", False),
        }
        try:
            array: _Array = tensorstore.open(spec, open=True, read=True).result().read().result()
        except ValueError as error:
            cause = str(error).partition(" [")[0]
            raise _BadCheckpoint(f"{self.folder}: cannot read {path} ({cause}); download or copy it again") from error
        if array.dtype.name not in _DTYPES:
            raise _BadCheckpoint(f"{self.folder}: parameter {path} is {array.dtype}; expected float32 or bfloat16")
        self.taken.append(f"{path} {list(array.shape)}")
        return array


def _write_safetensors(file: Path, tensors: Iterable[tuple[str, _Array]]) -> None:
    """One tensor at a time, so the header comes last."""
    header: dict[str, Any] = {}
    with file.open("wb") as stream:
        body, offset = 8 + _HEADER_BYTES, 0
        stream.seek(body)
        for name, tensor in tensors:
            offsets = [offset, offset := offset + tensor.nbytes]
            header[name] = {"dtype": _DTYPES[tensor.dtype.name], "shape": tensor.shape, "data_offsets": offsets}
            stream.write(np.ascontiguousarray(tensor).view(np.uint8).data)
        text = json.dumps(header, separators=(",", ":")).encode()
        if len(text) > _HEADER_BYTES:
            raise _BadCheckpoint(f"the checkpoint has {len(header)} tensors, far more than a π0.5 or a π0")
        stream.seek(0)
        stream.write(_HEADER_BYTES.to_bytes(8, "little") + text.ljust(_HEADER_BYTES))
        stream.flush()
        os.fsync(stream.fileno())


def _checked_model(parameters: _Parameters, lora_scales: tuple[float, float] | None) -> _Tensors:
    """The engine checks the shapes that come out. Those that cannot even be rearranged are named here."""
    try:
        yield from _model(parameters, lora_scales)
    except _BadCheckpoint:
        raise
    except (ValueError, TypeError) as error:
        last = " or ".join(parameters.taken[-2:])
        raise _BadCheckpoint(f"{parameters.folder}: {last} has a shape that no such model does ({error})") from error
    if unexplained := sorted(parameters.stored_names):
        raise _BadCheckpoint(
            f"{parameters.folder}: parameter {unexplained[0]} is not part of π0.5, π0 or π0-FAST "
            f"({len(unexplained)} such in all), and ignoring it could change the actions"
        )


def _model(parameters: _Parameters, lora_scales: tuple[float, float] | None) -> _Tensors:
    """Every tensor under PyTorch's name. Flax stacks layers on the first axis, and its kernels are [in, out]."""
    if "PaliGemma/llm/layers/mlp_1/linear" in parameters:  # π0-FAST has no expert.
        yield from _expert(parameters, lora_scales)
    yield from _gemma(parameters, 0, f"{_PALIGEMMA}.language_model", lora_scales)
    yield f"{_PALIGEMMA}.language_model.embed_tokens.weight", parameters.take("PaliGemma/llm/embedder/input_embedding")
    yield from _siglip(parameters, f"{_PALIGEMMA}.vision_tower.vision_model")
    yield from _dense(parameters, "PaliGemma/img/head", f"{_PALIGEMMA}.multi_modal_projector.linear")


def _expert(parameters: _Parameters, lora_scales: tuple[float, float] | None) -> _Tensors:
    yield from _dense(parameters, "action_in_proj", "action_in_proj")
    yield from _dense(parameters, "action_out_proj", "action_out_proj")
    for name in ("time_mlp_in", "time_mlp_out", "action_time_mlp_in", "action_time_mlp_out", "state_proj"):
        if f"{name}/kernel" in parameters:
            yield from _dense(parameters, name, name)
    yield from _gemma(parameters, 1, "paligemma_with_expert.gemma_expert.model", lora_scales)


def _layers(name: str, array: _Array) -> _Tensors:
    """A name with `{}` in it stands for one in each layer."""
    if "{}" in name:
        yield from ((name.format(index), layer) for index, layer in enumerate(array))
    else:
        yield name, array


def _dense(parameters: _Parameters, path: str, name: str) -> _Tensors:
    """Attention's kernels have an axis for the heads, on the side of the inputs or of the outputs."""
    layers = zip(
        _layers(f"{name}.weight", parameters.take(f"{path}/kernel")),
        _layers(f"{name}.bias", parameters.take(f"{path}/bias")),
        strict=True,
    )
    for (weight_name, kernel), (bias_name, bias) in layers:
        yield weight_name, kernel.reshape(-1, bias.size).T
        yield bias_name, bias.ravel()


def _layer_norm(parameters: _Parameters, path: str, name: str) -> _Tensors:
    yield from _layers(f"{name}.weight", parameters.take(f"{path}/scale"))
    yield from _layers(f"{name}.bias", parameters.take(f"{path}/bias"))


def _siglip(parameters: _Parameters, name: str) -> _Tensors:
    root, layer = "PaliGemma/img", name + ".encoder.layers.{}"
    block = f"{root}/Transformer/encoderblock"
    yield f"{name}.embeddings.patch_embedding.weight", parameters.take(f"{root}/embedding/kernel").transpose(3, 2, 0, 1)
    yield f"{name}.embeddings.patch_embedding.bias", parameters.take(f"{root}/embedding/bias")
    yield f"{name}.embeddings.position_embedding.weight", parameters.take(f"{root}/pos_embedding").squeeze(0)
    for index in range(2):
        yield from _layer_norm(parameters, f"{block}/LayerNorm_{index}", f"{layer}.layer_norm{index + 1}")
        yield from _dense(parameters, f"{block}/MlpBlock_0/Dense_{index}", f"{layer}.mlp.fc{index + 1}")
    for part, short in (("query", "q"), ("key", "k"), ("value", "v"), ("out", "out")):
        path = f"{block}/MultiHeadDotProductAttention_0/{part}"
        yield from _dense(parameters, path, f"{layer}.self_attn.{short}_proj")
    yield from _layer_norm(parameters, f"{root}/Transformer/encoder_norm", f"{name}.post_layernorm")


def _gemma(parameters: _Parameters, stack: int, name: str, lora_scales: tuple[float, float] | None) -> _Tensors:
    """Stack 0 is the language model, and 1 the expert."""
    root, suffix = "PaliGemma/llm", "_1" if stack else ""

    def attention(einsum: str) -> Iterator[tuple[int, _Array]]:
        path = f"{root}/layers/attn/{einsum}_einsum{suffix}/"
        scale = lora_scales[stack] if lora_scales else 1.0
        rank = None if lora_scales else _PUBLISHED_RANKS[stack]
        return enumerate(_merged(parameters, f"{path}w", path, scale, rank, sum_heads=einsum == "attn_vec"))

    def mlp(matrix: str) -> Iterator[tuple[int, _Array]]:
        path = f"{root}/layers/mlp{suffix}/{matrix}"
        return enumerate(_merged(parameters, path, f"{path}_"))  # openpi never scales these factors.

    for index, heads in attention("q"):
        yield f"{name}.layers.{index}.self_attn.q_proj.weight", np.concatenate(heads, axis=1).T
    for index, pair in attention("kv"):
        for part, heads in zip("kv", pair, strict=True):
            yield f"{name}.layers.{index}.self_attn.{part}_proj.weight", np.concatenate(heads, axis=1).T
    for index, heads in attention("attn_vec"):
        yield f"{name}.layers.{index}.self_attn.o_proj.weight", np.concatenate(heads).T
    for index, pair in mlp("gating_einsum"):
        for part, kernel in zip(("gate", "up"), pair, strict=True):
            yield f"{name}.layers.{index}.mlp.{part}_proj.weight", kernel.T
    for index, kernel in mlp("linear"):
        yield f"{name}.layers.{index}.mlp.down_proj.weight", kernel.T

    for norm, usual in (
        ("layers/pre_attention_norm", "layers.{}.input_layernorm"),
        ("layers/pre_ffw_norm", "layers.{}.post_attention_layernorm"),
        ("final_norm", "norm"),
    ):
        path = f"{root}/{norm}{suffix}"
        if f"{path}/Dense_0/kernel" in parameters:
            yield from _dense(parameters, f"{path}/Dense_0", f"{name}.{usual}.dense")
        else:
            yield from _layers(f"{name}.{usual}.weight", parameters.take(f"{path}/scale"))


def _merged(
    parameters: _Parameters,
    path: str,
    factors: str,
    scale: float = 1.0,
    rank: int | None = None,
    sum_heads: bool = False,
) -> Iterator[_Array]:
    """Each layer's kernel, with its LoRA if it has one. `rank` is the only one for which `scale` is known to hold."""
    if f"{factors}lora_a" not in parameters:
        yield from parameters.take(path)
        return
    downs, ups = (parameters.take(f"{factors}lora_{part}").astype(np.float32) for part in "ab")
    if rank not in (None, downs.shape[-1]):
        raise _BadCheckpoint(
            f"{parameters.folder}: {path} has a LoRA of rank {downs.shape[-1]}, not openpi's {rank}, and its alpha is "
            "not saved. Load the folder that tachy.orbax.convert(folder, lora_scales=(language, expert)) returns, "
            "giving each stack's alpha / rank"
        )
    kernels = parameters.take(path)
    if downs.shape[:-1] != kernels.shape[:-1] or ups.shape != (*kernels.shape[:-2], downs.shape[-1], kernels.shape[-1]):
        raise _BadCheckpoint(
            f"{parameters.folder}: {path} has shape {kernels.shape}, but LoRA factors {downs.shape} and {ups.shape}"
        )
    for kernel, down, up in zip(kernels, downs, ups, strict=True):
        # openpi's equation for the output projection has no head left to pair the second factor's with.
        yield kernel.astype(np.float32) + down @ (up.sum(axis=0) if sum_heads else up) * np.float32(scale)
