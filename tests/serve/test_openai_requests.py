"""What OpenAI's own client sends and gets back, from a scripted model."""

import json

import openai
import pytest
from scripted_model import CHAT, END, HELLO, MODEL, Scripted, call_of, encoded

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
CALLS = "\n".join(call_of("weather", city=city) for city in ("Oslo", "東京"))
CITY = {
    "type": "object",
    "properties": {"city": {"const": "Rome"}},
    "required": ["city"],
    "additionalProperties": False,
}


def streamed(server, says, **fields):
    """The completion that the client puts together from a stream."""
    server.say(says)
    with server.openai.chat.completions.stream(model=MODEL, messages=HELLO, **fields) as stream:
        return stream.get_final_completion()


@pytest.fixture(params=["whole", "streamed"])
def chat(request, scripted):
    if request.param == "whole":
        return scripted.chat
    return lambda says, **fields: streamed(scripted, says, stream_options={"include_usage": True}, **fields)


def test_a_chat_completion(scripted, chat):
    text = 'Grüße, "世界" 🦀\n\ndata: [DONE]'
    reply = chat(text + END)
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", text, "stop")
    assert (reply.object, reply.model) == ("chat.completion", MODEL)
    heard = scripted.heard()
    assert heard["prompt"].startswith(f"<|im_start|>user\nHello{END}\n<|im_start|>assistant\n")
    assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (heard["tokens"], 0)

    again = chat("a" + END)
    assert again.id != reply.id
    assert (again.usage.completion_tokens, again.usage.total_tokens) == (2, heard["tokens"] + 2)
    assert again.usage.prompt_tokens_details.cached_tokens == heard["tokens"]


@pytest.mark.parametrize("include_usage", [False, True])
def test_the_events_of_a_stream(scripted, include_usage):
    chunks = list(scripted.chat("a" + END, stream=True, stream_options={"include_usage": include_usage}))
    assert {(chunk.id, chunk.object) for chunk in chunks} == {(chunks[0].id, "chat.completion.chunk")}
    if include_usage:
        last = chunks.pop()
        assert (last.choices, last.usage.completion_tokens) == ([], 2)
    events = [(chunk.choices[0].delta.to_dict(), chunk.choices[0].finish_reason, chunk.usage) for chunk in chunks]
    opening = {"role": "assistant", "content": ""}
    assert events == [(opening, None, None), ({"content": "a"}, None, None), ({}, "stop", None)]


@pytest.mark.parametrize("stop", ["o, t", ["never", "o, t"]])
def test_stop_strings(chat, stop):
    (choice,) = chat("one, two, three" + END, stop=stop).choices
    assert (choice.message.content, choice.finish_reason) == ("one, tw", "stop")


@pytest.mark.parametrize(
    "limits", [{"max_tokens": 3}, {"max_completion_tokens": 3}, {"max_tokens": 9, "max_completion_tokens": 3}]
)
def test_token_limits(scripted, limits):
    (choice,) = scripted.chat("a", "repeat", **limits).choices
    assert (choice.message.content, choice.finish_reason) == ("aaa", "length")


def test_the_context_ends_a_reply_and_refuses_a_prompt(chat_folder):
    with Scripted(chat_folder, context=40) as server:
        reply = server.chat("a", "repeat", max_tokens=1000)
        assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (40, "length")
        for stream in (False, True):
            with pytest.raises(openai.BadRequestError, match=r"has \d+ tokens.* context of 40") as refused:
                server.openai.chat.completions.create(model=MODEL, messages=HELLO * 20, stream=stream)
            assert refused.value.code == "context_length_exceeded"


def test_sampling_reaches_the_model(scripted):
    scripted.chat(END, temperature=0.5, top_p=0.25, seed=-2, extra_body={"top_k": 7})
    assert scripted.heard().items() >= {"temperature": 0.5, "top_p": 0.25, "top_k": 7, "seed": 2**64 - 2}.items()
    scripted.chat(END, top_p=0, extra_body={"top_k": -1})
    assert scripted.heard().items() >= {"top_p": 0, "top_k": 0}.items()


def test_roles_and_text_parts(scripted):
    parts = [{"type": "text", "text": text} for text in ("Hel", "lo")]
    scripted.chat(END, messages=[{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts}])
    assert scripted.heard()["prompt"].startswith(f"<|im_start|>system\nBe brief{END}\n<|im_start|>user\nHello{END}")


@pytest.mark.parametrize(
    "switch", [{"reasoning_effort": "low"}, {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}]
)
def test_reasoning(scripted, chat, switch):
    message = chat(f"<think>\nHmm.\n</think>\n\nYes.{END}", **switch).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hmm.", "Yes.")
    assert "</think>" not in scripted.heard()["prompt"]
    chat(END, reasoning_effort="none")
    assert "</think>" in scripted.heard()["prompt"]


def test_tools_are_called_and_answered(scripted, chat):
    (choice,) = chat(f"<think>\nAsk.\n</think>\n\n{CALLS}{END}", tools=[WEATHER], reasoning_effort="low").choices
    assert json.dumps(WEATHER) in scripted.heard()["prompt"]
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content or None) == ("tool_calls", None)
    assert [(call.function.name, json.loads(call.function.arguments)) for call in calls] == [
        ("weather", {"city": "Oslo"}),
        ("weather", {"city": "東京"}),
    ]
    assert calls[0].id != calls[1].id

    results = [{"role": "tool", "tool_call_id": call.id, "content": f"{i}°"} for i, call in enumerate(calls)]
    for echo in (choice.message, choice.message.model_dump()):
        scripted.chat(END, messages=[*HELLO, echo, *results], tools=[WEATHER])
        prompt = scripted.heard()["prompt"]
        assert f"Ask.\n</think>\n\n{CALLS}" in prompt
        assert "<tool_response>\n1°\n</tool_response>" in prompt


def test_one_tool_call_or_none(scripted, chat):
    (call,) = chat(CALLS + END, tools=[WEATHER], parallel_tool_calls=False).choices[0].message.tool_calls
    assert "Oslo" in call.function.arguments
    scripted.heard()
    (choice,) = chat(CALLS + END, tools=[WEATHER], tool_choice="none").choices
    assert (choice.message.tool_calls, choice.finish_reason) == (None, "stop")
    assert "weather" not in scripted.heard()["prompt"]


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_a_model_that_would_only_talk_must_make_a_strict_call(scripted, choice):
    tool = {"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}
    reply = scripted.chat("a", "repeat", tools=[tool], tool_choice=choice, parallel_tool_calls=False, max_tokens=200)
    (call,) = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Rome"})


def test_a_model_that_would_only_talk_must_follow_the_response_format(scripted):
    form = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
    reply = scripted.chat("a", "repeat", response_format=form, max_tokens=200)
    assert json.loads(reply.choices[0].message.content) == {"city": "Rome"}
    form["json_schema"]["schema"] = {"not": CITY}
    with pytest.raises(openai.BadRequestError, match="not is"):
        scripted.openai.chat.completions.create(model=MODEL, messages=HELLO, response_format=form, stream=True)


def test_penalties_reach_the_model(scripted):
    def reply(**fields):
        return scripted.chat("a", "repeat", max_tokens=30, extra_body=fields).choices[0].message.content

    # The scripted token leads by 50.
    assert reply() == "a" * 30
    assert reply(frequency_penalty=2) != "a" * 30
    assert reply(frequency_penalty=1.7) == "a" * 30
    assert reply(frequency_penalty=1.7, presence_penalty=2) != "a" * 30
    assert reply(frequency_penalty=1.7, repetition_penalty=1.1) != "a" * 30


def test_a_messages_name_reaches_the_template(scripted):
    scripted.chat(END, messages=[{"role": role, "name": "Ann", "content": "a"} for role in ("user", "assistant")])
    assert scripted.heard()["prompt"].count(" name=Ann") == 2


def test_a_text_completion(scripted):
    scripted.say("a", "repeat")
    reply = scripted.openai.completions.create(model=MODEL, prompt="Once")
    assert (reply.object, reply.choices[0].text, reply.choices[0].finish_reason) == (
        "text_completion",
        "a" * 16,
        "length",
    )
    assert scripted.heard()["prompt"] == "Once"

    scripted.say(" upon a time.")
    chunks = list(
        scripted.openai.completions.create(model=MODEL, prompt=["Once"], stop=".", max_tokens=99, stream=True)
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == " upon a time"
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_models(scripted):
    (listed,) = scripted.openai.models.list()
    assert listed.id == MODEL
    assert scripted.openai.models.retrieve(MODEL) == listed
    with pytest.raises(openai.NotFoundError, match=MODEL):
        scripted.openai.models.retrieve("other")
    with pytest.raises(openai.NotFoundError, match=MODEL) as refused:
        scripted.openai.chat.completions.create(model="other", messages=HELLO)
    assert (refused.value.param, refused.value.code) == ("model", "model_not_found")


def test_what_changes_nothing_is_accepted(scripted):
    off = {"n": 1, "logprobs": False, "presence_penalty": 0.0, "frequency_penalty": 0, "logit_bias": {}, "audio": None}
    reply = scripted.chat("a" + END, response_format={"type": "text"}, user="me", metadata={"a": "b"}, **off)
    assert reply.choices[0].message.content == "a"


def calling(arguments):
    return [{"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": arguments}}]}]


REFUSED = [
    ("n", 2, "n is 2; expected 1"),
    ("logprobs", True, "logprobs is true"),
    ("presence_penalty", 2.5, "expected -2 to 2"),
    ("min_p", 2, "expected 0 to 1"),
    ("logit_bias", {"a": 1}, "logit_bias.a is"),
    ("response_format", {"type": "grammar"}, "response_format.type"),
    ("functions", [], "not supported"),
    ("temprature", 1, "temprature is 1"),
    ("prompt", "a", "not supported"),
    ("temperature", 2.5, "expected 0 to 2"),
    ("top_p", "1", "expected a number"),
    ("max_tokens", 0, "from 1 to"),
    ("stream", 1, "true or false"),
    ("stop", [""], "1 to 256 bytes"),
    ("stop", "a" * 257, "1 to 256 bytes"),
    ("stop", ["a"] * 17, "at most 16"),
    ("tool_choice", "any", "one of required"),
    ("tool_choice", {"type": "allowed_tools"}, "tool_choice.type"),
    ("tools", [{"type": "custom"}], "tools[0].type"),
    ("tools", [{"type": "function", "function": {"name": 'f"'}}], "letters, digits"),
    ("chat_template_kwargs", {"date": "today"}, "chat_template_kwargs.date"),
    ("messages", None, "messages is missing"),
    ("messages", [], "at least one"),
    ("messages", [{"role": "function", "content": "a"}], "messages[0].role"),
    ("messages", [{"role": "user"}], "messages[0].content is missing"),
    ("messages", [{"role": "user", "content": 1}], "a string, or a list"),
    ("messages", [{"role": "user", "content": "a", "nmae": "Ann"}], "messages[0].nmae"),
    ("messages", [{"role": "user", "content": [{"type": "image_url"}]}], 'content[0].type is "image_url"'),
    ("messages", [{"role": "tool", "content": "a"}], "tool_call_id is missing"),
    ("messages", calling("[1]"), "the JSON of an object"),
    ("messages", calling('{"a":' * 99 + "1" + "}" * 99), "64 levels"),
    ("messages", calling(json.dumps({"a": [{}] * 20_000})), "32768 JSON values"),
]


def test_what_cannot_be_heeded_is_refused_by_name(scripted):
    for param, value, words in REFUSED:
        status, body = scripted.post(encoded(**{param: value}))
        assert (status, body["error"]["type"], body["error"]["param"]) == (400, "invalid_request_error", param)
        assert words in body["error"]["message"]
    assert scripted.count("refused") == len(REFUSED)


def test_other_bad_bodies(scripted):
    for path, body, words in (
        (CHAT, b"", "not valid JSON"),
        (CHAT, b'{"messages": "\xff"}', "UTF-8"),
        (CHAT, b'{"messages": "\\ud83d"}', "surrogate"),
        (CHAT, b"[]", "expected an object"),
        (CHAT, b"[" * 1000, "64 levels"),
        (CHAT, b"[" + b"{}," * 2_000_000, "32768 JSON values"),
        (CHAT, encoded(**{f"key{i}": 0 for i in range(30_000)}), "key0 is 0"),
        (CHAT, encoded(reasoning_effort="low", chat_template_kwargs={"enable_thinking": False}), "disagree"),
        ("/v1/completions", b"{}", "prompt is missing"),
        ("/v1/completions", b'{"prompt": ""}', "empty"),
        ("/v1/completions", b'{"prompt": [1]}', "token ids"),
        ("/v1/completions", b'{"prompt": ["a", "b"]}', "several prompts"),
        ("/v1/completions", b'{"prompt": "a", "echo": true}', "echo is true"),
        ("/v1/completions", encoded(prompt="a"), "messages is"),
    ):
        status, reply = scripted.post(body, path)
        assert status == 400
        assert words in reply["error"]["message"]


def test_punctuation_in_a_string_is_no_json_value(scripted):
    scripted.say(END)
    assert scripted.post(encoded(user='\\",[{' * 40_000))[0] == 200
