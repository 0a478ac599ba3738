"""Published chat templates, as they are and as edited, against the prompts that transformers gives with them."""

import json
import subprocess

import pytest

from chat_cases import ALL_CASES, ASK, FOLDER, LOOK, calls, cases_for, checksum, result, say, templates, write_folder

TEMPLATES = templates()
CHECKSUMS = json.loads((FOLDER / "prompts.json").read_bytes())
# These are of models that tachy does not run.
REFUSED = {
    **dict.fromkeys(["idefics2", "idefics3", "llava_next", "smolvlm"], "leaves the user's message out"),
    **dict.fromkeys(["deepseekv4_1_flash", "deepseekv4_1_flash_1017"], "unpacking arguments"),
    **dict.fromkeys(["muse_spark", "muse_spark_v2", "muse_spark_v3"], "the method `strftime`"),
}


@pytest.fixture
def write(program, tmp_path):
    def run(name, requests, added_tokens=()):
        folder = write_folder(tmp_path, *TEMPLATES[name])
        tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        tokenizer["added_tokens"] += added_tokens
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")
        order = {"folder": str(folder), "requests": requests}
        command = [program.with_name("write_prompts")]
        done = subprocess.run(command, input=json.dumps(order), capture_output=True, encoding="utf-8", check=False)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("name", [name for name in CHECKSUMS if name not in REFUSED])
def test_a_prompt_is_transformers(write, name):
    cases = cases_for(*TEMPLATES[name])
    prompts = write(name, [ALL_CASES[case] for case in cases])
    for case, prompt, expected in zip(cases, prompts, CHECKSUMS[name].split(), strict=True):
        got = "-" if "error" in prompt else checksum(case, prompt["text"], prompt["tokens"])
        assert got == expected, (case, prompt)


@pytest.mark.parametrize(("name", "message"), REFUSED.items())
def test_a_template_is_refused_by_name(write, name, message):
    with pytest.raises(RuntimeError, match=message):
        write(name, [])


@pytest.mark.parametrize("name", ["smollm2", "llama3", "qwen3_coder", "glm4moe"])
def test_tools_need_calls_that_can_be_read(write, name):
    assert "leave out the tools" in write(name, [ALL_CASES["declarations"]])[0]["error"]


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("qwen3", [False, False]),
        ("qwen3+always_thinks", [True, False]),
        ("qwen3_thinking_2507", [True, True]),
        ("gemma4_v10", [False, True]),
        ("gemma4_v8", [False, False]),
    ],
)
def test_a_reply_may_start_in_a_thought(write, name, opening):
    prompts = write(name, [ALL_CASES["question"], ALL_CASES["result"]])
    assert [prompt["opens_thought"] for prompt in prompts] == opening


@pytest.mark.parametrize("name", ["gemma4_v10", "qwen3", "llama3_1"])
def test_a_users_text_stays_text(write, name):
    added = json.loads((FOLDER / f"{TEMPLATES[name][0]}.json").read_bytes())["added_tokens"]
    controls = {token["id"]: token["content"] for token in added if token["content"] != "<b>"}

    def request(text):
        tool = {"type": "function", "function": {"name": text, "description": text}}
        call = calls((text, {text: [text]}), reasoning_content=text)
        return {"messages": [say("system", text), say("user", text), call, result(text, text)], "tools": [tool]}

    forged, plain = write(name, [request("".join(controls.values())), request("plain")])
    assert [id_ for id_ in forged["tokens"] if id_ in controls] == [id_ for id_ in plain["tokens"] if id_ in controls]


def test_a_result_that_gemma_would_drop_is_refused(write):
    request = {"messages": [ASK, result("look", "ok")]}
    assert "would drop messages[1]" in write("gemma4_v10", [request])[0]["error"]
    assert "ok" in write("qwen3", [request])[0]["text"]


def test_a_long_conversation_is_within_the_limits(write):
    """Gemma's template takes quadratic time."""
    turn = [ASK, calls(("look", {})), result("look", "ok " * 300), say("assistant", "Here.")]
    assert write("gemma4_v10", [{"messages": turn * 250, "tools": [LOOK]}])[0]["text"].count("Here.") == 250


def test_an_added_word_that_the_template_has_too_is_no_control_token(write):
    """transformers finds an added token wherever it stands."""
    word = {"id": 5000, "content": "Tools", "special": False, "normalized": False}
    assert word["content"] in TEMPLATES["qwen3"][1]
    assert word["id"] in write("qwen3", [{"messages": [say("user", "Tools")]}], [word])[0]["tokens"]
