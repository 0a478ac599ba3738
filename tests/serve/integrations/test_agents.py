"""Agent libraries, with their defaults, get tool calls and structured output from the server."""

import asyncio
from typing import Literal

import agents
import pydantic_ai
import pytest
from harness import HOST, Server
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field
from scripted_model import END, MODEL, call_of, write_folder

import replies

THOUGHT = "Hmm.\n</think>\n\n"
QUESTION = "What is the weather in Oslo?"


class Wind(BaseModel):
    speed: float


class Report(BaseModel):
    """The weather in one place."""

    city: str = Field(description="In English")
    sky: Literal["clear", "cloudy"]
    degrees: list[int]
    wind: Wind | None


REPORT = Report(city="Oslo", sky="clear", degrees=[7, -2], wind=Wind(speed=1.5))


def weather(city: str) -> str:
    """Looks up the weather."""
    return f"Sunny in {city}"


@pytest.fixture(scope="module")
def chat_folder(tmp_path_factory):
    """Its model always reasons, so the libraries send reasoning back."""
    folder = write_folder(tmp_path_factory.mktemp("thinker"))
    template = folder / "chat_template.jinja"
    template.write_bytes(b"{% set enable_thinking = true %}" + template.read_bytes() + b"<think>")
    return folder


def point_at(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://{HOST}:{server.port}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")


@pytest.fixture
def model(scripted, monkeypatch):
    point_at(scripted, monkeypatch)
    return scripted


@pytest.fixture
def tool_user(model):
    """It thinks and calls the tool. A test scripts its second reply, whose prompt must hold the call and its result."""
    call = call_of("weather", city="Oslo")
    model.say(THOUGHT + call + END)
    yield model
    assert model.count("answered") == 2
    first, second = model.heard()["prompt"], model.heard()["prompt"]
    assert QUESTION in first
    assert "Looks up the weather." in first
    assert f"{call}{END}\n<|im_start|>user\n<tool_response>\nSunny in Oslo\n</tool_response>" in second


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.mark.parametrize("provider", ["openai", "openai-chat"])
@pytest.mark.parametrize(
    ("output_type", "says"),
    [
        (Report, call_of("final_result", **REPORT.model_dump()) + END),
        (pydantic_ai.NativeOutput(Report), REPORT.model_dump_json()),
    ],
    ids=["default", "native"],
)
def test_pydantic_ai(tool_user, provider, output_type, says, stream):
    tool_user.say(THOUGHT + says)
    agent = pydantic_ai.Agent(f"{provider}:{MODEL}", instructions="Be brief.", tools=[weather], output_type=output_type)

    async def run():
        async with agent:
            if not stream:
                return (await agent.run(QUESTION)).output
            async with agent.run_stream(QUESTION) as result:
                return await result.get_output()

    assert asyncio.run(run()) == REPORT


@pytest.mark.parametrize("use_responses", [None, False], ids=["default", "chat"])
def test_openai_agents(tool_user, use_responses, stream):
    tool_user.say(THOUGHT + REPORT.model_dump_json())
    tools = [agents.function_tool(weather)]
    agent = agents.Agent(
        "Forecaster", instructions="Be brief.", model=f"openai/{MODEL}", tools=tools, output_type=Report
    )
    config = agents.RunConfig(model_provider=agents.MultiProvider(openai_use_responses=use_responses))

    async def run():
        if not stream:
            return await agents.Runner.run(agent, QUESTION, run_config=config)
        result = agents.Runner.run_streamed(agent, QUESTION, run_config=config)
        assert [event async for event in result.stream_events()]
        return result

    assert asyncio.run(run()).final_output == REPORT


@pytest.fixture(params=[None, True], ids=["default", "responses"])
def chat_openai(request, model):
    return ChatOpenAI(model=MODEL, use_responses_api=request.param)


@pytest.mark.parametrize(
    ("response_format", "says"),
    [(Report, call_of("Report", **REPORT.model_dump()) + END), (ProviderStrategy(Report), REPORT.model_dump_json())],
    ids=["default", "native"],
)
def test_langchains_agent(tool_user, chat_openai, response_format, says, stream):
    tool_user.say(THOUGHT + says)
    # Its name goes with its messages.
    agent = create_agent(chat_openai, [weather], response_format=response_format, name="forecaster")
    state = {"messages": [("user", QUESTION)]}
    if stream:
        *_, (_, state) = agent.stream(state, stream_mode=["messages", "values"])
    else:
        state = agent.invoke(state)
    assert state["structured_response"] == REPORT


def test_langchains_structured_output(model, chat_openai, stream):
    model.say(THOUGHT + REPORT.model_dump_json())
    structured = chat_openai.with_structured_output(Report)
    assert (list(structured.stream(QUESTION))[-1] if stream else structured.invoke(QUESTION)) == REPORT


class Verdict(BaseModel):
    sky: Literal["clear", "cloudy"]
    is_cold: bool


@pytest.mark.parametrize("family", ["gemma", "qwen", "llama"])
def test_tachy_serve_holds_random_weights_to_each_librarys_schema(family, tmp_path, monkeypatch):
    replies.write_tool_user(tmp_path, family)
    with Server(tmp_path, "--name", "tiny", "--context", 2048) as server:
        point_at(server, monkeypatch)
        forecaster = agents.Agent("Forecaster", model="tiny", output_type=Verdict)
        verdicts = [
            asyncio.run(pydantic_ai.Agent("openai:tiny", output_type=Verdict).run(QUESTION)).output,
            asyncio.run(agents.Runner.run(forecaster, QUESTION)).final_output,
            ChatOpenAI(model="tiny").with_structured_output(Verdict).invoke(QUESTION),
            ChatOpenAI(model="tiny").with_structured_output(Verdict, method="function_calling").invoke(QUESTION),
        ]
        assert [type(verdict) for verdict in verdicts] == [Verdict] * 4
        assert server.metrics()['tachy_requests_total{status="answered"}'] == 4
