"""The OpenAI server over a model that says what a test tells it to: scripted/server.cpp."""

import http.client
import json
import socket
import subprocess
from contextlib import contextmanager

import openai
from harness import HOST, PATIENCE, PROGRAM, ROOT, Server

MODEL = "test/scripted"
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
END = "<|im_end|>"
LONG_TOKEN = "#" * 1000


def write_folder(folder):
    """A tiny tokenizer with one long token, and a template in the manner of Qwen3's."""
    tokenizer = json.loads((ROOT / "tests/fixtures/chat/qwen.json").read_bytes())
    added = tokenizer["added_tokens"]
    free = max(*tokenizer["model"]["vocab"].values(), *(token["id"] for token in added)) + 1
    added.append(added[-1] | {"id": free, "content": LONG_TOKEN, "special": False})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")
    (folder / "chat_template.jinja").write_bytes((ROOT / "tests/fixtures/chat/qwen.jinja").read_bytes())
    return folder


def client_of(server, api_key="unused"):
    return openai.OpenAI(base_url=f"http://{HOST}:{server.port}/v1", api_key=api_key, max_retries=0, timeout=PATIENCE)


def call_of(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def encoded(**fields):
    return json.dumps({"messages": HELLO, **fields}).encode()


def read_reply(raw):
    """The status and the JSON of the reply that arrives on a socket."""
    with http.client.HTTPResponse(raw) as response:
        response.begin()
        return response.status, json.loads(response.read())


class Scripted(Server):
    def __init__(self, folder, context=1_000_000_000, ready=True, **popen):
        command = [PROGRAM.with_name("scripted_server"), folder, context]
        self.start(command, False, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **popen)
        self.openai = client_of(self)
        if ready:
            self.load()

    def __exit__(self, *_):
        with self.process.stdout, self.openai:
            self.process.stdin.close()  # A model that still waits for its script then fails.
            super().__exit__()

    def load(self, **order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        self.wait_for("ready: |error: ")

    def say(self, text, then="fail"):
        """The script of the next request that reaches the model, which waits until there is one."""
        print(json.dumps({"says": text, "then": then}), file=self.process.stdin, flush=True)

    def heard(self):
        """The prompt and the sampling of the next request that reaches the model."""
        return json.loads(self.process.stdout.readline())

    def chat(self, says, then="fail", messages=HELLO, **fields):
        self.say(says, then)
        return self.openai.chat.completions.create(model=MODEL, messages=messages, **fields)

    def connect(self):
        return socket.create_connection((HOST, self.port), PATIENCE)

    @contextmanager
    def posted(self, body, path=CHAT, version="1.1"):
        """A socket on which a request has been sent."""
        with self.connect() as raw:
            raw.sendall(f"POST {path} HTTP/{version}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
            yield raw

    def post(self, body, path=CHAT):
        with self.posted(body, path) as raw:
            return read_reply(raw)

    def count(self, status):
        return self.metrics()[f'tachy_requests_total{{status="{status}"}}']

    def queued(self):
        return self.metrics()["tachy_queued_requests"]
