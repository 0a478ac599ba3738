"""Tiny decoders with SYNTHETIC weights know no JSON, so whatever is valid in their replies is the mask's doing.

The jsonschema library and pydantic judge the replies. All draws are seeded.
"""

import datetime
import enum
import functools
import ipaddress
import json
import random
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from openai import pydantic_function_tool
from pydantic import BaseModel, Field

import replies
import tachy

FAMILIES = ["gemma", "qwen", "llama"]


class Model:
    def __init__(self, family: str, folder: Path) -> None:
        replies.write_tool_user(folder, family)
        tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        self.ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        self.chat = tachy.load_chat(folder, device="cpu")

    def answer(self, seed: int, favoured: tuple[str, ...] = (), **settings: Any) -> tachy.Reply:
        """Chance alone would seldom end a string, a thought or a reply."""
        closing = ['"', '<|"|>', "<0x22>", "]", "<0x5D>", "}", "<0x7D>", ",", "<0x2C>", "</think>", "<channel|>"]
        closing += ["<|im_end|>", "<|tool_response>", "<|eot_id|>", ":", "<0x3A>", "@", "<0x40>"]
        bias = dict.fromkeys(closing, 4.5) | dict.fromkeys(favoured, 30)
        settings["logit_bias"] = {self.ids[text]: value for text, value in bias.items() if text in self.ids}
        return self.chat.answer("Go", **{"seed": seed, "temperature": 1, "max_tokens": 1000} | settings)


Models = Callable[[str], Model]


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Models:
    return functools.cache(lambda family: Model(family, tmp_path_factory.mktemp(family)))


def tool(name: str, parameters: Any, strict: bool = True) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "parameters": parameters, "strict": strict}}


def named(name: str) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name}}


def format_of(schema: Any) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def calls_of(reply: tachy.Reply) -> list[tuple[str, Any]]:
    return [(call["function"]["name"], call["function"]["arguments"]) for call in reply.message.get("tool_calls", [])]


def write(model: Model, how: str, schema: Any, seed: int) -> Any:
    if how == "content":
        reply = model.answer(seed, response_format=format_of(schema))
        assert reply.end == "stop", reply
        return json.loads(reply.content)
    reply = model.answer(seed, tools=[tool("go", schema)], tool_choice=named("go"))
    assert (reply.end, reply.content) == ("tool_calls", ""), reply
    ((name, arguments),) = calls_of(reply)
    assert name == "go"
    return arguments


def random_schema(draw: random.Random, depth: int) -> Any:
    low = draw.choice([-120, -1, 0, 7, 999])
    leaves = [
        {"type": draw.choice(["null", "boolean", "integer", "number", "string", ["integer", "null"]])},
        {"type": "integer", "minimum": low, "maximum": low + draw.choice([7, 500]), "multipleOf": draw.randint(1, 7)},
        {"type": "number", "exclusiveMinimum": low / 8, draw.choice(["maximum", "exclusiveMaximum"]): low / 8 + 0.01},
        {"type": "string", "minLength": draw.randint(0, 3), "maxLength": draw.randint(3, 5)},
        {"type": "string", "pattern": draw.choice([r"^[A-Z]{2}-\d+$", r'^("|\\|é)+$', "^(?!a)[ab]x?"]), "maxLength": 6},
        {"enum": draw.sample(["a", "ab", 'é"\n', "", 1, -2.5, None, True, [1, "x"], {"k": {}}], 3)},
        {"const": draw.choice([None, "機", 0])},
    ]
    if depth == 0 or draw.random() < 0.3:
        return draw.choice(leaves)
    a, b, c = (random_schema(draw, depth - 1) for _ in range(3))
    members = dict(zip(draw.sample(["a", "ab", "B", "x y", "é", "k:v", '"', "type"], 3), (a, b, c), strict=True))
    return draw.choice(
        [
            record(**members) | {"required": draw.sample(list(members), draw.randint(0, 3))},
            {"type": "object", "additionalProperties": a, "propertyNames": {"maxLength": 3}},
            {"type": "object", "properties": {"a": a}, "additionalProperties": b},
            {"type": "array", "items": a, "minItems": draw.randint(0, 2), "maxItems": 3},
            {"type": "array", "prefixItems": [a, b], "items": False, "minItems": draw.randint(0, 2)},
            {"anyOf": [a, b, {"type": "null"}]},
            {"oneOf": [record(kind={"const": "a"}, value=a), record(kind={"enum": ["b", "c"]}, value=b)]},
            {"allOf": [record(a=a) | {"additionalProperties": True}, {"properties": {"b": b}, "required": ["b"]}]},
            {"$ref": "#/$defs/tree"},
        ]
    )


WAYS = [("qwen", "content"), ("gemma", "content"), *((family, "call") for family in FAMILIES)]


@pytest.mark.parametrize(("family", "how"), WAYS)
def test_replies_satisfy_random_schemas(models: Models, family: str, how: str) -> None:
    tree = record(children={"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 1})
    for seed in range(12):
        draw = random.Random(f"{family} {how} {seed}")
        schema = record(z=random_schema(draw, 2), y=random_schema(draw, 1)) | {"$defs": {"tree": tree}}
        jsonschema.Draft202012Validator(schema).validate(write(models(family), how, schema, seed))


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    friend: "Dog | None" = None


class Visit(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colour: Colour = Field(description="A reference with a keyword beside it")
    when: datetime.datetime
    day: datetime.date
    length: datetime.timedelta
    key: uuid.UUID
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    place: tuple[float, bool]
    code: str = Field(pattern=r"^[a-f]+\d?$", min_length=2, max_length=4)
    counts: dict[Colour, pydantic.PositiveInt]


@pytest.mark.parametrize(("family", "how"), WAYS[1:4])
def test_pydantic_accepts_the_replies_to_its_schemas(models: Models, family: str, how: str) -> None:
    for seed, schema in enumerate([Visit.model_json_schema(), pydantic_function_tool(Visit)["function"]["parameters"]]):
        value = write(models(family), how, schema, seed)
        jsonschema.Draft202012Validator(schema).validate(value)
        Visit.model_validate(value)


TOOLS = [tool("go", record(far={"type": "boolean"})), tool("halt", record(n={"enum": [1, 2]}))]
OPENERS = ("<|tool_call>", "<tool_call>")


def assert_valid_calls(reply: tachy.Reply) -> None:
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}
    assert calls_of(reply), reply
    for name, arguments in calls_of(reply):
        jsonschema.validate(arguments, schemas[name])


@pytest.mark.parametrize("family", FAMILIES)
def test_tool_choice(models: Models, family: str) -> None:
    answer = functools.partial(models(family).answer, tools=TOOLS)
    required = [answer(seed, tool_choice="required", parallel_tool_calls=False) for seed in range(8)]
    for reply in required:
        assert_valid_calls(reply)
    assert {tuple(name for name, _ in calls_of(reply)) for reply in required} == {("go",), ("halt",)}
    assert [name for name, _ in calls_of(answer(0, OPENERS, tool_choice=named("halt")))] == ["halt"]
    # Left to itself, a model may talk or call, and a strict call is valid.
    assert answer(0, ("a",), max_tokens=3).content == "aaa"
    assert_valid_calls(answer(0, (*OPENERS, "{"), parallel_tool_calls=False))
    assert not calls_of(answer(0, OPENERS, tool_choice="none", max_tokens=9))
    if family != "llama":
        assert len(calls_of(answer(0, OPENERS, tool_choice="required", max_tokens=200))) > 1


@pytest.mark.parametrize("family", FAMILIES)
def test_with_tools_and_a_format_a_reply_is_either(models: Models, family: str) -> None:
    settings = {"tools": TOOLS, "response_format": format_of({"const": []}), "parallel_tool_calls": False}
    assert_valid_calls(models(family).answer(0, (*OPENERS, "<|python_tag|>"), **settings))
    assert json.loads(models(family).answer(0, ("[", "<0x5B>"), **settings).content) == []


@pytest.mark.parametrize("family", ["gemma", "qwen"])
def test_reasoning_is_free_and_comes_first(models: Models, family: str) -> None:
    model = models(family)
    opener, closer = map(
        model.ids.get, {"gemma": ("<|channel>", "<channel|>"), "qwen": ("<think>", "</think>")}[family]
    )
    # The penalty wears down the opening token's lead, and then that of "a", until the closing token wins.
    bias = {opener: 100, model.ids["a"]: 90, closer: 70}
    settings = {"thinking": True, "logit_bias": bias, "frequency_penalty": 2, "temperature": 0, "max_tokens": 200}
    content = model.chat.answer("Go", response_format=format_of({"const": 1}), **settings)
    call = model.chat.answer("Go", tools=TOOLS, tool_choice=named("go"), **settings)
    assert content.content == "1"
    assert_valid_calls(call)
    for reply in (content, call):
        assert reply.message["reasoning_content"].startswith("aaa")


def test_json_object_is_any_object(models: Models) -> None:
    for seed in range(5):
        reply = models("qwen").answer(seed, response_format={"type": "json_object"}, min_p=0.05, top_p=0.9)
        assert isinstance(json.loads(reply.content), dict)


def test_only_a_strict_tool_is_refused_for_its_schema(models: Models) -> None:
    schema = record(tags={"type": "array", "uniqueItems": True})
    answer = functools.partial(models("qwen").answer, 0, tool_choice=named("go"))
    assert [name for name, _ in calls_of(answer(tools=[tool("go", schema, strict=False)]))] == ["go"]
    with pytest.raises(tachy.Error, match=r"tools\[0\]: function.parameters.properties.tags.uniqueItems is true"):
        answer(tools=[tool("go", schema)])
    with pytest.raises(tachy.Error, match="tool_choice names 'go', which is not among the tools"):
        answer(tools=TOOLS[1:])
    with pytest.raises(tachy.Error, match="there are no tools"):
        answer(tool_choice="required")


@pytest.mark.parametrize("name", ["wipe", "f"])
def test_content_that_looks_like_llamas_call_stays_content(models: Models, name: str) -> None:
    schema = record(name={"const": name}, parameters=record(all={"const": True}))
    settings = {"tools": [tool("f", record())], "response_format": format_of(schema)}
    answers = [models("llama").answer(seed, **settings) for seed in range(30)]
    assert all(calls_of(reply) in ([], [("f", {})]) for reply in answers)
    contents = [json.loads(reply.message["content"]) for reply in answers if not calls_of(reply)]
    assert contents
    assert all(content == {"name": name, "parameters": {"all": True}} for content in contents)


def test_a_tool_that_is_not_strict_may_be_too_complex(models: Models) -> None:
    parameters = record(x={"type": "string", "pattern": "^(?=.*a.{20}$).*b.{20}$", "minLength": 1000})
    with pytest.raises(tachy.Error, match="too complex"):
        models("qwen").answer(0, tools=[tool("f", parameters)], tool_choice="required")
    reply = models("qwen").answer(0, tools=[tool("f", parameters, strict=False)], tool_choice=named("f"))
    assert [name for name, _ in calls_of(reply)] == ["f"]


def test_comparing_long_constants_counts_as_work(models: Models) -> None:
    schema = {"oneOf": [{"enum": [str(number) for number in range(1000)]}, {"const": "x" * 50_000}]}
    with pytest.raises(tachy.Error, match="too complex"):
        models("qwen").answer(0, response_format=format_of(schema))
