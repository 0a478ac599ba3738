"""`tachy.load_chat` on a tiny decoder, against transformers' replies."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import replies
import tachy

CASES = replies.read()
QUESTION = CASES["question"]


def load(folder, **options):
    return tachy.load_chat(folder, device="cpu", **options)


@pytest.fixture(scope="module")
def chat(language_model):
    with load(language_model) as loaded:
        yield loaded


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_greedy_text_is_transformers(chat, case):
    *pieces, last = chat.stream(**case.request)
    assert "".join(piece.content for piece in pieces) == last.reply.content == case.content
    assert (last.reply.prompt_tokens, last.reply.reply_tokens) == (case.prompt_tokens, replies.MAX_TOKENS)
    assert last.reply.end == "length"


def test_a_conversation_reuses_its_tokens(chat):
    question, _, follow_up = CASES["follow_up"].request["messages"]
    first = chat.answer(question["content"], max_tokens=replies.MAX_TOKENS)
    second = chat.answer([question, first.message, follow_up], max_tokens=replies.MAX_TOKENS)
    assert second.content == CASES["follow_up"].content
    assert second.reused_tokens >= first.prompt_tokens


def test_threads_take_turns(chat):
    with ThreadPoolExecutor(len(CASES)) as threads:
        said = threads.map(lambda case: chat.answer(**case.request).content, CASES.values())
    assert list(said) == [case.content for case in CASES.values()]


def test_a_stream_that_is_dropped_leaves_the_chat_usable(chat):
    assert QUESTION.content.startswith(next(chat.stream(QUESTION.request["messages"])).content)
    assert chat.answer(**QUESTION.request).content == QUESTION.content


def test_an_open_stream_does_not_hold_up_the_exit(language_model):
    """Left alone, the reply would fill the context."""
    script = """
import sys, tachy
chat = tachy.load_chat(sys.argv[1], device="cpu")
ask = chat._ask
chat._ask = lambda *request: print(ask(*request).end)
next(stream := chat.stream(sys.argv[2]))
"""
    command = [sys.executable, "-c", script, language_model, QUESTION.request["messages"][0]["content"]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output(command, env=environment, text=True, timeout=120) == "cancelled\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temprature": 1}, "temprature"),
        ({"temperature": -1}, "temperature is -1"),
        ({"temperature": float("nan")}, "cannot be written as JSON"),
        ({"top_p": 2}, "top_p is 2"),
        ({"stop": "."}, 'stop is "."; expected a list'),
        ({"messages": [{"role": "user", "content": 1}]}, r"messages\[0\].content is 1"),
        ({"messages": [{"role": "user"}]}, r"messages\[0\].content is missing"),
        ({"messages": "word " * 2048}, "tokens, which leaves no room in a context of 2048"),
        ({"messages": "word " * 60_000}, "bytes, which leaves no room"),
    ],
)
def test_bad_request(chat, settings, message):
    with pytest.raises(tachy.Error, match=message):
        chat.answer(**QUESTION.request | settings)


def test_options_and_closing(language_model):
    with load(language_model, context=QUESTION.prompt_tokens + 3, kv_bits=3.5) as chat:
        assert chat.context == QUESTION.prompt_tokens + 3
        assert chat.answer(**QUESTION.request).reply_tokens == 3
    with pytest.raises(tachy.Error, match="the chat is closed"):
        chat.answer("Hello")


@pytest.mark.parametrize(
    ("options", "message"), [({"context": 1.5}, "an integer from 2"), ({"kv_bits": 5}, "one of 2, 3, 3.5, 4")]
)
def test_bad_option(language_model, options, message):
    with pytest.raises(tachy.Error, match=message):
        tachy.load_chat(language_model, device="cpu", **options)
