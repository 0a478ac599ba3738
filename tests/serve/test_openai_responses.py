"""/v1/responses, with OpenAI's own client and a scripted model."""

import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter
from scripted_model import END, MODEL, call_of

RESPONSES = "/v1/responses"
WEATHER = {"type": "function", "name": "weather", "description": "Today's", "parameters": {"type": "object"}}
THOUGHT = "<think>\nHmm.\n</think>\n\n"


class City(BaseModel):
    city: str


@pytest.fixture(params=["whole", "streamed"])
def respond(request, scripted):
    """Gives the response, once it and each of its events have passed the client's own models."""

    def ask(says, then="fail", **fields):
        scripted.say(says, then)
        create = scripted.openai.responses.create
        fields = {"model": MODEL, "input": "Hello"} | fields
        if request.param == "whole":
            return Response.model_validate(create(**fields).to_dict())
        events = [EVENT.validate_python(event.to_dict()) for event in create(stream=True, **fields)]
        response = events[-1].response
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert (events[0].type, events[-1].type) == ("response.created", f"response.{response.status}")
        assert [event.item for event in events if event.type == "response.output_item.done"] == response.output
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert "".join(deltas) == response.output_text
        return response

    return ask


EVENT = TypeAdapter(ResponseStreamEvent)


def test_text(scripted, respond):
    text = 'Grüße, "世界" 🦀\n\ndata: [DONE]'
    response = respond(text + END, instructions="Be brief", temperature=0.5, metadata={"a": "b"}, store=False)
    assert (response.output_text, response.status, response.model) == (text, "completed", MODEL)
    assert (response.instructions, response.temperature, response.metadata) == ("Be brief", 0.5, {"a": "b"})
    heard = scripted.heard()
    assert heard["prompt"].startswith(f"<|im_start|>system\nBe brief{END}\n<|im_start|>user\nHello{END}\n")
    assert (heard["temperature"], heard["tokens"]) == (0.5, response.usage.input_tokens)
    assert [(item.type, item.content[0].text) for item in respond(END).output] == [("message", "")]


def test_a_reply_that_is_cut_is_incomplete(respond):
    response = respond("a", "repeat", max_output_tokens=3)
    assert (response.output_text, response.usage.output_tokens) == ("aaa", 3)
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


def test_output_items_go_back_as_the_prompt_of_a_chat_completion_would(scripted, respond):
    calls = f"{call_of('weather', city='Oslo')}\n{call_of('weather', city='東京')}"
    response = respond(f"{THOUGHT}Wait.\n{calls}{END}", tools=[WEATHER], reasoning={"effort": "low"})
    scripted.heard()
    thought, _, *calls = response.output
    assert (thought.type, thought.content[0].text, response.output_text) == ("reasoning", "Hmm.", "Wait.")
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    assert [(call.name, json.loads(call.arguments)["city"]) for call in calls] == [
        ("weather", "Oslo"),
        ("weather", "東京"),
    ]

    question = {"role": "user", "content": "Hello"}
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "7°"} for call in calls]
    respond(END, input=[question, *response.output, *results], tools=[WEATHER])
    prompt = scripted.heard()["prompt"]
    assert "Hmm." in prompt

    functions = [{"id": call.call_id, "function": {"name": call.name, "arguments": call.arguments}} for call in calls]
    turn = {"role": "assistant", "content": "Wait.", "reasoning_content": "Hmm.", "tool_calls": functions}
    results = [{"role": "tool", "tool_call_id": call.call_id, "content": "7°"} for call in calls]
    tool = {"type": "function", "function": {key: value for key, value in WEATHER.items() if key != "type"}}
    scripted.chat(END, messages=[question, turn, *results], tools=[tool])
    assert scripted.heard()["prompt"] == prompt


def test_the_clients_parsers(scripted):
    responses, fields = scripted.openai.responses, {"model": MODEL, "input": "Where?", "text_format": City}
    scripted.say('{"city": "Oslo"}')
    parsed = responses.parse(**fields)
    assert parsed.output_parsed == City(city="Oslo")
    scripted.say(call_of("City", city="Rome") + END)
    fields["input"] = [{"role": "user", "content": "Where?"}, *parsed.output, {"role": "user", "content": "Or?"}]
    with responses.stream(tools=[openai.pydantic_function_tool(City)], **fields) as stream:
        (call,) = stream.get_final_response().output
    assert call.parsed_arguments == City(city="Rome")
    fields["input"] += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "Yes"}]
    scripted.say('{"city": "Rome"}')
    with responses.stream(**fields) as stream:
        assert stream.get_final_response().output_parsed == City(city="Rome")


def test_a_failure_in_mid_reply_raises(respond):
    with pytest.raises(openai.APIError, match="the script has ended"):
        respond("abc")


REFUSED = [
    ("input", None, "input is missing"),
    ("input", [], "at least one"),
    ("input", [{"type": "item_reference", "id": "a"}], 'input[0].type is "item_reference"'),
    ("input", [{"role": "user", "content": [{"type": "input_image"}]}], 'content[0].type is "input_image"'),
    ("input", [{"type": "reasoning", "summary": [], "encrypted_content": "a"}], "encrypted_content"),
    ("input", [{"type": "function_call", "call_id": "1", "name": "f", "arguments": "["}], "the JSON of an object"),
    ("previous_response_id", "resp_1", "stores nothing"),
    ("conversation", "conv_1", "stores nothing"),
    ("store", True, "stores nothing"),
    ("background", True, "expected false"),
    ("truncation", "auto", '"disabled"'),
    ("include", ["message.output_text.logprobs"], "include[0]"),
    ("tools", [{"type": "web_search"}], "tools[0].type"),
    ("tools", [WEATHER | {"defer_loading": True}], "tools[0].defer_loading"),
    ("tool_choice", {"type": "web_search"}, "tool_choice.type"),
    ("text", {"verbosity": "low"}, "text.verbosity"),
    ("text", {"format": {"type": "json_schema", "name": "a"}}, "text.format.schema is missing"),
    ("reasoning", {"summary": "detailed"}, "reasoning.summary"),
    ("max_tokens", 5, "not supported"),
]


def test_what_cannot_be_heeded_is_refused_by_name(scripted):
    for param, value, words in REFUSED:
        status, body = scripted.post(json.dumps({"input": "a", param: value}).encode(), RESPONSES)
        assert (status, body["error"]["param"]) == (400, param)
        assert words in body["error"]["message"]
