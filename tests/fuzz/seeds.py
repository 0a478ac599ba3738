"""Fill a folder with a good input or a few for each fuzzer, and with the checkpoints that they read. Usage: FOLDER"""

import base64
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
from harness import BASE, CHUNK, ROOT, STATE, WRIST, pack, write_tiny
from ml_dtypes import float8_e4m3fn
from PIL import Image

import cosmos3_checkpoint
import flux_checkpoint
import groot_cases
import music3_cases
import pi0_fast_cases
import replies
import sam3
from dinov2 import write_dinov2, write_dinov3
from pi05_checkpoint import TEMPLATES
from pi05_edit import Folder, read_tensors, write_tensors

PIXELS = np.arange(5 * 6 * 3, dtype=np.uint8).reshape(5, 6, 3)
JOINTS = [f"{letter}.pos" for letter in "abcdefgh"]
ROBOT = {
    "version": 1,
    "default_prompt": "go",
    "executed_steps": 2,
    "rtc_config": {"mode": "guided", "prefix_attention_schedule": "EXP", "execution_horizon": 2},
    "action_names": JOINTS[:7],
    "limits": {"lowest": {"b.pos": -1}, "highest": [1] * 7, "step": [0.5] * 7},
    "metadata": {"reset_pose": [0, 1.5]},
}
CALLS = [  # As Gemma, Qwen and Llama write them.
    'call:go{to:<|"|>杯<|"|>,by:[1.5,{fast:true}],via:null,at:"9:30"}',
    '{"name": "go", "arguments": {"by": [1.5]}}',
    '{"name": "go", "parameters": {"to": "杯"}}',
]


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def messages():
    image, tags = Image.fromarray(PIXELS), Image.Exif()
    tags[0x0112] = 6  # The orientation.
    kinds = ("PNG", "JPEG", "WEBP", "BMP")
    png, jpeg, webp, bmp = (saved(lambda file, kind=kind: image.save(file, kind, exif=tags)) for kind in kinds)
    yield {BASE: webp, WRIST: bmp, "state": STATE, "prompt": "go"}
    chunking = {"previous_actions": [np.zeros(7)] * 2, "inference_delay": np.int8(1), "execution_horizon": 2}
    yield {BASE: PIXELS, "observation.state": np.float16(STATE), "prompt": np.array("go 杯"), "request_id": "a"}
    yield {"image": png, "prompt": "fox", "box": ["[1, 2.5, 30, 4e1]", [1, 2, 3, 4]], "negative_box": "5,6,70,80"}
    yield {"observation": {"images": {"base_0_rgb": png}, "state": STATE}, "task": ["go"], "seed": 3, **chunking}
    yield {WRIST: jpeg, "state": np.arange(8, dtype=">i2"), "prompt": b"go", "noise": np.zeros((CHUNK, 32), "<f2")}
    yield {BASE: PIXELS.transpose(2, 0, 1)[None] / np.float32(255), WRIST: PIXELS.tolist(), "state": STATE, "task": ""}
    named = dict(zip(JOINTS, STATE, strict=True))
    yield {BASE: PIXELS, **named, "i.pos": 1, "state_names": JOINTS, "action_names": "a, b", "task": "go"}
    yield {BASE: PIXELS, "state": named, "observation.state": STATE, "state_names": np.array(JOINTS), "task": "go"}
    seen = {BASE: PIXELS, "state": STATE, "environment_state": [1]}
    yield seen | {"task": "go", "tick": 2, "history": {"0": seen, "1": seen | {"actions": np.zeros((CHUNK, 7))}}}


def completions():
    shared = {"model": "m", "stream": True, "stream_options": {"include_usage": True}, "stop": ["\n"], "seed": -1}
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"x": [1.5, "杯"]}'}}
    tool = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}, "strict": False}}
    conversation = [
        {"role": "developer", "content": [{"type": "text", "text": "a"}]},
        {"role": "assistant", "content": None, "reasoning_content": "b", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "c"},
    ]
    thinking = {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": True}}
    yield {"messages": conversation, "tools": [tool], "tool_choice": "auto", "parallel_tool_calls": False, **shared}
    yield {"messages": [{"role": "user", "content": "a"}], "max_completion_tokens": 3, "logit_bias": {}, **thinking}
    yield {"prompt": ["a"], "max_tokens": 2, "temperature": 0.5, "top_p": 1, "top_k": -1, "n": 1, "user": "", **shared}
    schema = {"name": "s", "schema": {"type": "object", "properties": {"a": {"enum": [1]}}}, "strict": True}
    penalties = {"min_p": 0.1, "repetition_penalty": 1.1, "presence_penalty": 1, "logit_bias": {"5": -100}}
    named = {"messages": [{"role": "user", "name": "Ann", "content": "a"}], "tool_choice": tool}
    yield {**named, "response_format": {"type": "json_schema", "json_schema": schema}, **penalties}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "reasoning", "id": "r", "summary": [], "content": [{"type": "reasoning_text", "text": "b"}]},
        {"type": "message", "role": "assistant", "status": "completed", "content": "c"},
        {"type": "function_call", "call_id": "1", **call["function"]},
        {"type": "function_call_output", "call_id": "1", "output": "d"},
    ]
    flat = {"type": "function", **tool["function"]}
    yield {"input": items, "tools": [flat], "tool_choice": flat, "text": {"format": {"type": "json_schema", **schema}}}
    yield {"input": "a", "instructions": "b", "reasoning": {"effort": "low"}, "include": [], "store": False}
    yield {"prompt": "a", "n": 2, "size": "64x32", "num_inference_steps": 3, "compute_steps": [0, 2], "seed": 1}


def schemas():
    tagged = [{"type": "object", "properties": {"k": {"const": tag}}} for tag in ("a", 1)]
    node = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/a"}, {"type": "null"}]}, "minItems": 1}
    yield {"$ref": "#/$defs/a", "maxItems": 2, "$defs": {"a": node}}
    yield {"oneOf": tagged, "discriminator": {"propertyName": "k"}, "nullable": True}
    yield {"properties": {"a": {"format": "ipv6"}}, "required": ["b"], "additionalProperties": {"enum": [[{"é": 1}]]}}
    yield {"type": ["string"], "pattern": r"^(?!^[-+.]*$)(?:\d{0,3}|(?=[^\sa-é]+?$)\u0041.)$", "maxLength": 5}
    yield {"prefixItems": [{"minimum": -1.5, "exclusiveMaximum": 20}, {"multipleOf": 3}], "items": False}
    yield {"allOf": [{"type": "object"}, True], "propertyNames": {"minLength": 2, "format": "date"}}


def full_head():
    """A recording's, with its optional keys. The fuzzer mends the checksum."""
    head = dict.fromkeys(("version", "model", "device", "precision", "kernels", "recording", "policy"), "a")
    head |= {"max_batch": 1, "stopped_at": 10**10, "rtc_mode": "guided", "rtc_schedule": "exp"}
    block = pack(head | {"rtc_max_guidance": np.array(5, np.float32)})
    return b"tachy recording, version 1\n" + len(block).to_bytes(24, "little") + block


def with_history():
    """A recording of one record."""
    seen = {"images": {"top": PIXELS}, "state": np.float32(STATE), "environment_state": np.float32([1])}
    seen["actions"] = np.zeros((2, 1), np.float32)
    record = {"time_ns": 0, "connection": 1, "batch": 1, "prompt": "", "tick": 1, "history": {"0": seen}}
    block = pack(seen | record)
    return full_head() + len(block).to_bytes(24, "little") + block


def run_requests():
    png = {"base64": base64.b64encode(saved(lambda file: Image.fromarray(PIXELS).save(file, "PNG"))).decode()}
    array = {"dtype": "|u1", "base64": base64.b64encode(PIXELS).decode(), "shape": PIXELS.shape}
    yield {"image": [png, array, PIXELS.tolist()], "all_tokens": True, "request_id": "a"}
    yield {"video": array | {"shape": [1, *PIXELS.shape]}, "prompt": "杯", "noise": [[0.5, -1]], "plot": False}
    yield {"prompt": "a", "seed": 2**64 - 1, "guidance": 2.5, "steps": None, "request_id": -1}
    yield {"observation": {"images": {"top": png}, "state": STATE}, "task": ["go"]}


def write_json(file, contents):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(contents), encoding="utf-8")


def write_checkpoints(root):
    lerobot = write_tiny(root / "lerobot")
    write_json(
        lerobot / "robot.json",
        ROBOT | {"cameras": [{"key": BASE, "names": ["top"], "bgr": True, "width": 4, "height": 3}]},
    )
    write_json(root.with_name("named.json"), {"version": 1, "state_names": JOINTS})
    shutil.copytree(TEMPLATES["pi0"], root / "pi0")
    write_json(root / "pi0/robot.json", {"version": 1, "border": -3, "truncate_prompts": True})
    for name in ("act/pre_norm", "diffusion/resized"):
        folder = shutil.copytree(ROOT / "tests/fixtures" / name / "saved", root / Path(name).parent)
        write_json(folder / "robot.json", {"version": 1})

    statistics = {name: [value] * 14 for name, value in (("mean", 0), ("std", 1), ("q01", -1), ("q99", 1))}
    write_json(
        root / "openpi/assets/trossen/norm_stats.json", {"norm_stats": dict.fromkeys(["state", "actions"], statistics)}
    )
    write_json(root / "openpi/config.json", {"action_horizon": CHUNK})
    widths = {"chunk": CHUNK, "state_width": 14, "action_width": 14, "relative_dimensions": [0, 13], "token_limit": 99}
    write_json(root / "openpi/robot.json", {"version": 1, "preset": "aloha", **widths})
    write_tensors(root / "openpi/model.safetensors", read_tensors(lerobot / "model.safetensors"))

    factor = np.ones((2, 2), np.float32)
    adapter = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "rank_pattern": {"q": 2}, "use_rslora": True}
    write_json(root / "adapter/adapter_config.json", adapter | {"base_model_name_or_path": str(lerobot)})
    write_tensors(root / "adapter/adapter_model.safetensors", {f"q.lora_{side}.weight": factor for side in "AB"})
    write_json(root / "sharded/model.safetensors.index.json", {"weight_map": {"a": "1.safetensors"}})
    write_tensors(root / "sharded/1.safetensors", {"a": factor})

    weights = {"type": "int", "num_bits": 8, "symmetric": True, "strategy": "block", "block_structure": [2, 3]}
    scheme = {"quant_method": "compressed-tensors", "format": "int-quantized"}
    groups = {"config_groups": {"0": {"weights": weights}}}
    write_json(root / "quantized/config.json", {"quantization_config": scheme | groups})
    write_tensors(root / "quantized/model.safetensors", {"a.weight": np.ones((3, 5), "i1"), "a.weight_scale": factor})

    codes = np.ones((2, 3, 5), "u1").view("V1")
    blocks = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [2, 3]}
    write_json(root / "quantized_fp8/config.json", {"quantization_config": blocks})
    write_tensors(root / "quantized_fp8/model.safetensors", {"a": codes, "a_scale_inv": np.stack([factor] * 2)})
    mixed = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "FP8"}}}
    write_json(root / "quantized_modelopt/hf_quant_config.json", {"quantization": mixed})
    write_tensors(root / "quantized_modelopt/model.safetensors", {"a.weight": codes[0], "a.weight_scale": factor[0, 0]})


def replacements(root, files):
    """What a Replacer of fuzz.h needs, and an input for each file."""
    originals = root.with_suffix(".originals")
    shutil.rmtree(originals, ignore_errors=True)
    shutil.copytree(root, originals, ignore=shutil.ignore_patterns("model.safetensors"))
    (root / "files.txt").write_text("".join(f"{file.relative_to(root)}\n" for file in files), encoding="utf-8")
    return [bytes([index]) + file.read_bytes() for index, file in enumerate(files)]


def encoders(root):
    for name in ("clip", "clip_older", "t5", "t5_older"):
        shutil.copytree(ROOT / "tests/fixtures/tokenizers" / name, root / name, dirs_exist_ok=True)
    return replacements(root, sorted(root.glob("*/*")))


def models(root):
    shutil.rmtree(root, ignore_errors=True)
    for name in ("like_26b", "like_e2b", "qwen3", "llama"):
        replies.write_model(folder := root / "decoder" / name)
        shutil.copy(ROOT / "tests/fixtures/decoder" / name / "config.json", folder)
    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.1}
    rules = {"bad_words_ids": [[3, 4]], "sequence_bias": [[[5], 1.5]], "stop_strings": ["a"], "num_beams": 1}
    write_json(folder / "generation_config.json", sampling | rules | {"eos_token_id": [1, 2]})
    (folder / "chat_template.jinja").unlink()
    write_json(folder / "tokenizer_config.json", {"chat_template": [{"name": "default", "template": replies.CHATML}]})
    for name in ("dev", "klein", "flux2-thin"):
        flux_checkpoint.write_checkpoint(root / "flux" / name, name)
    cosmos3_checkpoint.write_checkpoint(root / "cosmos3/edge")
    music3_cases.write_checkpoint(root / "music3/usual")
    for name, write in (("dinov2", write_dinov2), ("dinov3", write_dinov3), ("sam3", sam3.write_checkpoint)):
        (folder := root / name / "tiny").mkdir(parents=True)
        write(folder)
    with Folder(pi0_fast_cases.write_checkpoint(root / "written"), root / "pi0_fast/usual").json() as config:
        config["validate_action_token_prefix"] = False
    shutil.rmtree(root / "written")
    for name in ("droid", "lerobot_libero"):
        groot_cases.write_checkpoint(root / "groot" / name, name)
    patterns = ("*config.json", "model_index.json", "*.jinja", "bpe_tokenizer/tokenizer.json")
    patterns += ("groot/*/statistics.json", "groot/*/policy_*.json")
    return replacements(root, sorted(file for pattern in patterns for file in root.rglob(pattern)))


def chat_templates():
    yield from (file.read_bytes() for file in sorted(ROOT.glob("tests/fixtures/chat/*.jinja")))
    for source in json.loads((ROOT / "tests/fixtures/chat/jinja.json").read_bytes())["texts"]:
        yield source.encode()


def reply_tokens(folder):
    """For each family, its added tokens with text between them."""
    shutil.copytree(ROOT / "tests/fixtures/chat", folder, dirs_exist_ok=True)
    for index, name in enumerate(("gemma", "qwen", "llama")):
        added = json.loads((folder / f"{name}.json").read_bytes())["added_tokens"]
        yield bytes([4 * index + 1]) + np.array([[token["id"], 300, 90] for token in added], "<u2").tobytes()


def loras(folder):
    square, wide, tall = (np.ones(shape, np.float32) for shape in ((2, 2), (1, 2), (6, 1)))
    modules = [*(f"transformer_blocks.0.attn.to_{part}" for part in "qkv"), "norm_out.linear"]
    write_tensors(folder / "flux.safetensors", {f"transformer.{name}.weight": square for name in modules})
    fused, last = "lora_unet_double_blocks_0_img_attn_qkv", "diffusion_model.final_layer.adaLN_modulation.1"
    for tensors in (
        {f"{fused}.lora_down.weight": wide, f"{fused}.lora_up.weight": tall, f"{fused}.alpha": wide[0, :1]},
        {f"{name}.lora_{side}.weight": square for name in (modules[0], last) for side in "AB"},
        {
            f"{fused}.lokr_w1": square,
            f"{fused}.lokr_w2_a": tall[:3],
            f"{fused}.lokr_w2_b": tall[:1],
            f"{last}.diff": square,
        },
    ):
        write_tensors(folder / "lora.safetensors", tensors)
        yield (folder / "lora.safetensors").read_bytes()


def single_files():
    codes, fused = np.ones((6, 2), float8_e4m3fn), "model.diffusion_model.double_blocks.0.img_attn.qkv"
    tensors = {"img_in.weight": codes, f"{fused}.weight": codes, f"{fused}.weight_scale": np.ones((), np.float32)}
    yield safetensors.numpy.save(
        tensors | {"final_layer.adaLN_modulation.1.bias": codes[0], "vae.decoder.mid.attn_1.q.weight": codes}
    )


def listings(folder):
    ffprobe = folder / "bin/ffprobe"
    ffprobe.parent.mkdir(exist_ok=True)
    ffprobe.write_text('#!/bin/sh\nexec /bin/cat "$TACHY_FUZZ/video"\n', encoding="utf-8")
    ffprobe.chmod(0o755)
    packets = "".join(f"pts={time} dts={time} flags=K_ " for time in range(3))
    stream = "width=8 height=6 sample_aspect_ratio=4:3 rotation=-90 time_base=1/10 r_frame_rate=10/1 nb_frames=3"
    for container in ("avi", "mov,mp4", "matroska,webm"):
        yield f"{packets}{stream} avg_frame_rate=9/1 format_name={container} duration=0.3 ".replace(" ", "\n").encode()


def main(folder):
    root = folder / "checkpoints"
    shutil.rmtree(root, ignore_errors=True)
    write_checkpoints(root)
    statistics = sorted(root.glob("*/*normalizer*"))
    files = statistics + sorted(file for file in root.rglob("*.json") if file.name != "tokenizer_config.json")
    (folder / "tuning").mkdir(exist_ok=True)

    arrays = (np.zeros((2, 3), np.float32), np.zeros((1, 2, 3)), np.zeros((3, 2)).T)
    corpora = {
        "calibration": [file.read_bytes() for file in sorted(ROOT.glob("tests/fixtures/calibration/*.json"))],
        "checkpoint": replacements(root, files),
        "encoder_tokenizer": encoders(folder / "encoders"),
        "frame_names": [b"0.95.png\n1.png\n1.05.webp", b"cam0.9.jpg\ncam0.10.jpg\ncam0.11.jpg"],
        "groot_call": [file.read_bytes() for file in sorted(ROOT.glob("tests/fixtures/groot_client/*/*.msgpack"))],
        "jinja": chat_templates(),
        "lora": loras(folder),
        "lyrics": ["[verse]\r\n Cafe\u0301\u00a0 la\n\n\nla".encode(form) for form in ("utf-8-sig", "utf-16")],
        "message": map(pack, messages()),
        "model_settings": models(folder / "models"),
        "music_prompt": [text.encode() for text in (music3_cases.MARKDOWN, music3_cases.CASES["markdown"].lyrics)],
        "npy": [saved(lambda file, array=array: np.save(file, array)) for array in arrays],
        "openai_request": [json.dumps(body).encode() for body in completions()],
        "recording": [
            (ROOT / "tests/fixtures/recording/000001.tachy").read_bytes(),
            full_head(),
            with_history(),
            b"1.5 GiB",
        ],
        "reply": reply_tokens(folder / "chat"),
        "run_request": [json.dumps(body).encode() for body in run_requests()],
        "safetensors": [file.read_bytes() for file in (statistics[0], root / "sharded/1.safetensors")],
        "single_file": single_files(),
        "schema": [json.dumps(schema).encode() for schema in schemas()],
        "tokenizer": [file.read_bytes() for file in sorted(ROOT.glob("tests/fixtures/tokenizers/*.json"))],
        "tool_call": [bytes([index]) + call.encode() for index, call in enumerate(CALLS)],
        "tuning_table": [file.read_bytes()[:600] for file in ROOT.glob("src/backends/cuda/tuning/*.txt")],
        "video_probe": listings(folder),
    }
    for name, inputs in corpora.items():
        (folder / name).mkdir(exist_ok=True)
        for index, contents in enumerate(inputs):
            (folder / name / f"seed-{index}").write_bytes(contents)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
