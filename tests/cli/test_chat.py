"""`tachy chat` on a tiny decoder, against transformers' replies."""

import os
import pty
import select
import signal
import subprocess

import pytest

import replies

CASES = replies.read()
QUESTION, _, FOLLOW_UP = (message["content"] for message in CASES["follow_up"].request["messages"])
SHORT = ("--max-tokens", replies.MAX_TOKENS)
PATIENCE = 120


def lines(*names):
    return "".join(CASES[name].content + "\n" for name in names).encode()


@pytest.fixture
def command(program, language_model):
    return lambda *flags, device="cpu": [program, "chat", language_model, "--device", device, *map(str, flags)]


@pytest.fixture
def chat(command):
    def run(*flags, stdin=b"", status=0, **options):
        result = subprocess.run(command(*flags, **options), input=stdin, capture_output=True, timeout=PATIENCE)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("question", ["--prompt", QUESTION]),
        ("system", ["--prompt", QUESTION, "--system", "Be brief."]),
        ("unicode", ["--prompt", CASES["unicode"].request["messages"][0]["content"]]),
        ("raw", ["--prompt", CASES["raw"].request["raw_prompt"], "--raw"]),
    ],
)
def test_greedy_text_is_transformers(chat, device, name, flags):
    assert chat(*flags, *SHORT, "--greedy", "--precision", "fp32", device=device).stdout == lines(name)


@pytest.mark.parametrize(("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_lines_of_stdin_are_a_conversation(chat, end, encoding):
    said = end.join([QUESTION, "", " ", FOLLOW_UP, "/clear ", QUESTION])
    assert chat(*SHORT, stdin=said.encode(encoding)).stdout == lines("question", "follow_up", "question")


def test_a_seed_repeats_a_reply(chat):
    def draw(*flags):
        return chat("--prompt", QUESTION, *SHORT, "--temperature", 1, *flags).stdout

    assert draw("--seed", 1) == draw("--seed", 1) != draw("--seed", 2)
    assert draw("--top-k", 1) == draw("--top-p", 0) == lines("question")


def test_the_context_ends_a_reply_and_refuses_a_prompt(chat):
    length = CASES["question"].prompt_tokens
    result = chat("--prompt", QUESTION, "--context", length + replies.MAX_TOKENS)
    assert result.stdout == lines("question")
    assert b"warning: the reply filled the context" in result.stderr
    result = chat("--prompt", QUESTION, "--context", length, status=1)
    assert result.stdout == b""
    assert f"the prompt has {length} tokens".encode() in result.stderr


@pytest.mark.parametrize(
    "flags", [("--greedy", "--top-k", 5), ("--raw", "--think"), ("--max-tokens", 0), ("--top-p", 2), ("--kv-bits", 5)]
)
def test_bad_flags_are_named(chat, flags):
    assert flags[0].encode() in chat(*flags, status=2).stderr


def test_a_policy_is_refused(tachy, small):
    result = tachy("chat", small, "--prompt", QUESTION)
    assert result.returncode == 1
    assert "is a robot policy, and this takes a language model" in result.stderr


def test_a_terminal_outlives_a_refusal_and_ctrl_c(command):
    keyboard, terminal = pty.openpty()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command(), stdin=terminal, **pipes) as process, os.fdopen(keyboard, "wb", 0) as keys:
        os.close(terminal)

        def read_until(stream, end):
            text = b""
            while not text.endswith(end):
                assert select.select([stream], [], [], PATIENCE)[0], text
                assert (byte := stream.read(1)), text
                text += byte
            return text

        read_until(process.stderr, b"\n> ")
        keys.write(b"caf\xe9\n")
        assert b"is not UTF-8" in read_until(process.stderr, b"\n> ")
        keys.write(QUESTION.encode() + b"\n")
        read_until(process.stdout, CASES["question"].content.encode())
        process.send_signal(signal.SIGINT)
        assert read_until(process.stderr, b"> ") == b"> "  # Left alone, the reply fills the context, which warns.
        keys.write(b"\x04")
        assert process.wait(PATIENCE) == 0
