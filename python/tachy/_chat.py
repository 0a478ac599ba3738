"""A language model in this process."""

import atexit
import ctypes
import json
import os
import queue
import threading
import warnings
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from . import _native
from ._errors import Error
from ._handle import Handle, open_handle, parameters
from ._local import Precision

if TYPE_CHECKING:
    from typing_extensions import Unpack

Messages = str | Sequence[Mapping[str, Any]]


class Settings(TypedDict, total=False):
    """Of one request; docs/guides/chat.md gives their meanings."""

    tools: Sequence[Mapping[str, Any]] | None
    thinking: bool
    raw_prompt: str | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    max_tokens: int | None
    stop: list[str] | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    response_format: Mapping[str, Any] | None


@dataclass(frozen=True)
class Reply:
    message: dict[str, Any]
    """The assistant's, to append to the conversation: "content", and any "reasoning_content" and "tool_calls"."""
    end: Literal["stop", "length", "tool_calls"]
    prompt_tokens: int
    reused_tokens: int
    """Those of the prompt that were still in the cache."""
    reply_tokens: int

    @property
    def content(self) -> str:
        return str(self.message["content"])


@dataclass(frozen=True)
class Piece:
    """What a reply has grown by. The last piece has no text, and holds the whole reply."""

    content: str = ""
    reasoning: str = ""
    reply: Reply | None = None


_streams: dict[threading.Thread, threading.Event] = {}


@atexit.register
def _stop_streams() -> None:
    """Nobody will read the open ones, and their threads must not call into an interpreter that has ended."""
    left = _streams.copy()
    for has_left in left.values():
        has_left.set()
    for thread in left:
        thread.join()


class Chat(Handle):
    """Made by `tachy.load_chat`. Threads may share one; their requests take turns."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        super().__init__(handle, _native.library().tachy_chat_free, "chat")
        self.context: int = _native.library().tachy_chat_context(handle)
        """The most tokens that a prompt and its reply may have together."""

    def answer(self, messages: Messages = (), **settings: "Unpack[Settings]") -> Reply:
        """The reply to a conversation, or to one message of a user's."""
        (last,) = deque(self.stream(messages, **settings), maxlen=1)
        assert last.reply is not None
        return last.reply

    def stream(self, messages: Messages = (), **settings: "Unpack[Settings]") -> Generator[Piece, None, None]:
        """The same, as it comes. Closing or dropping the generator stops the model."""
        request = to_request(messages, settings)
        pieces: queue.SimpleQueue[Piece | None] = queue.SimpleQueue()
        has_left = threading.Event()
        reply: Future[Reply] = Future()

        def listen(_user: int, content: int, content_size: int, reasoning: int, reasoning_size: int) -> bool:
            if content_size or reasoning_size:
                pieces.put(Piece(text_at(content, content_size), text_at(reasoning, reasoning_size)))
            return not has_left.is_set()

        def ask() -> None:
            try:
                reply.set_result(self._ask(request, _native.Listener(listen)))
            except BaseException as error:
                reply.set_exception(error)
            pieces.put(None)

        # On this thread, Ctrl-C would be raised inside the listener, where ctypes drops exceptions.
        thread = threading.Thread(target=ask, name="tachy-chat", daemon=True)
        thread.start()
        try:
            _streams[thread] = has_left
            while (piece := pieces.get()) is not None:
                yield piece
        finally:
            has_left.set()
            thread.join()
            del _streams[thread]
        yield Piece(reply=reply.result())

    def _ask(self, request: bytes, listener: object) -> Reply:
        reply = ctypes.c_char_p()
        self._call(_native.library().tachy_chat_answer, request, listener, None, ctypes.byref(reply))
        assert reply.value is not None
        return Reply(**json.loads(reply.value))


def text_at(address: int, size: int) -> str:
    return ctypes.string_at(address, size).decode()


def to_request(messages: Messages, settings: Settings) -> bytes:
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    try:
        return json.dumps({"messages": listed, **settings}, allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"the request cannot be written as JSON: {error}") from error


def load_chat(
    model: str | os.PathLike[str],
    *,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Precision | None = None,
    overrides: Mapping[str, Precision] | None = None,
    kernels: Literal["best", "portable", "vendor"] = "best",
    context: int | None = None,
    kv_bits: float | None = None,
    **options: Any,
) -> Chat:
    """Loads a language model with its tokenizer and chat template.

    Args:
        model: A Hugging Face folder, or a hub id.
        device: "auto" takes the first visible GPU, or else the CPU.
        precision: Of the large matmuls; by default a quantised checkpoint's, or "bf16" on a GPU and "fp32" on the CPU.
        overrides: Other precisions for the weights whose names match these globs. The last match wins.
        kernels: Which GPU kernels to use.
        context: Tokens of prompt and reply together; by default the model's, up to 8,192.
        kv_bits: 2, 3, 3.5 or 4 quantise the cache of keys and values.
        options: Any other option of the model's family, as for `tachy.load_model`.
    """
    handle, texts = open_handle(_native.library().tachy_chat_load, model, parameters(locals()))
    chat = Chat(handle)
    for text in texts:
        warnings.warn(text, stacklevel=2)
    return chat
