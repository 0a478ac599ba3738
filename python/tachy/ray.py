"""A Ray Serve application that speaks openpi's protocol: `serve run tachy.ray:application model=MODEL replicas=4`.

Connections end in a front deployment that holds no engine. So an engine's death breaks none of them, and the request
that it had is given to another.
"""

import asyncio
import logging
import os
import time
from collections.abc import Mapping
from typing import Any

from ray import serve
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError
from starlette.applications import Starlette
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from . import _access, _wire
from ._errors import DeviceError, Error
from ._local import load

MAX_WAITING = 64  # Requests; more are refused.
DEADLINE_S = 30  # For a request, all its attempts together.
ATTEMPTS = 3  # So that a request which kills engines cannot kill them all.
LOAD_OPTIONS = {
    "device",
    "precision",
    "overrides",
    "calibration",
    "robot",
    "tokenizer",
    "kernels",
    "rtc_mode",
    "rtc_schedule",
    "rtc_max_guidance",
}


class Engine:
    def __init__(self, model: str, options: dict[str, Any]) -> None:
        self._policy = load(model, **options)
        self._fault: DeviceError | None = None

    async def metadata(self) -> dict[str, Any]:
        return self._policy.metadata

    async def answer(self, message: bytes, identity: str) -> dict[str, Any] | str:
        """The reply, or what was wrong. `identity` is that of the policy that greeted the client."""
        echo = {}
        try:
            request = _wire.unpack(message)
            if (request_id := request.get("request_id")) is not None:
                if not isinstance(request_id, int | str):
                    raise Error("'request_id' is neither an integer nor a string; expected one of them")
                echo["request_id"] = request_id
            if identity != self._policy.metadata["tachy"]["identity"]:  # A new replica may have read other files.
                raise Error("this replica has another policy than the connection began with; restart the application")
            return await asyncio.to_thread(self._policy.infer, request, batched=False) | echo
        except Error as error:
            if isinstance(error, DeviceError):
                self._fault = error
            return f"request_id {echo['request_id']}: {error}" if echo else str(error)

    async def check_health(self) -> None:
        """Ray replaces a replica that raises here."""
        if self._fault is not None:
            raise self._fault


class Front:
    def __init__(self, engines: Any, access: _access.Access) -> None:
        self._engines = engines
        self._access = access

    def __serve_build_asgi_app__(self) -> Starlette:
        return Starlette(routes=[WebSocketRoute("/", self._converse), Route("/healthz", self._health)])

    def _refusal(self, request: HTTPConnection, *, needs_key: bool) -> str | None:
        address, _port = request.scope.get("server") or ("", None)
        return self._access.refusal(request.headers, address, needs_key=needs_key)

    async def _health(self, request: HTTPConnection) -> PlainTextResponse:
        if refusal := self._refusal(request, needs_key=False):
            return PlainTextResponse(f"{refusal}\n", 403)
        metadata = await self._ask(self._engines.metadata)
        return PlainTextResponse(f"{metadata}\n", 503) if isinstance(metadata, str) else PlainTextResponse("OK\n")

    async def _converse(self, socket: WebSocket) -> None:
        if refusal := self._refusal(socket, needs_key=True):
            logging.getLogger("ray.serve").warning("refused: %s", refusal)  # The client sees only the status.
            await socket.close()  # Before it is accepted, this answers 403.
            return
        try:
            await socket.accept()
            greeting = await self._ask(self._engines.metadata)
            await deliver(socket, greeting)
            if isinstance(greeting, str):
                await socket.close()
                return
            before: dict[str, float] = {}
            while (message := await socket.receive())["type"] == "websocket.receive":
                if message.get("bytes") is None:
                    await socket.send_text("the message is text; expected a binary msgpack map")
                    continue
                start = time.perf_counter()
                reply = await self._ask(self._engines.answer, message["bytes"], greeting["tachy"]["identity"])
                if not isinstance(reply, str):
                    reply["server_timing"] = {"infer_ms": 1000 * (time.perf_counter() - start), **before}
                await deliver(socket, reply)
                before = {"prev_total_ms": 1000 * (time.perf_counter() - start)}
        except WebSocketDisconnect:
            pass

    async def _ask(self, method: Any, *arguments: bytes | str) -> dict[str, Any] | str:
        """No request changes an engine, so asking again is safe."""
        deadline = time.monotonic() + DEADLINE_S
        for _ in range(ATTEMPTS):
            response = method.remote(*arguments)
            try:
                reply: dict[str, Any] | str = await asyncio.wait_for(response, deadline - time.monotonic())
                return reply
            except RayActorError:
                continue
            except BackPressureError:
                return f"the server is overloaded: {MAX_WAITING} requests are waiting. Try again, or add replicas"
            except asyncio.TimeoutError:
                response.cancel()
                return f"no engine answered within {DEADLINE_S} s"
        return f"{ATTEMPTS} engines died while they had this request"


async def deliver(socket: WebSocket, reply: dict[str, Any] | str) -> None:
    await (socket.send_text(reply) if isinstance(reply, str) else socket.send_bytes(_wire.pack(reply)))


def application(arguments: Mapping[str, Any]) -> Any:
    """Takes `model`, `replicas`, `api_key`, `api_key_file`, `no_api_key`, `allow_origin` and `tachy.load`'s options.

    The key's default is $TACHY_API_KEY. Each replica takes a GPU, or with device=cpu a core.
    """
    options = {"device": "cuda", **arguments}
    model, replicas = options.pop("model", None), str(options.pop("replicas", 1))
    access = _access.Access({name: options.pop(name, None) for name in _access.OPTIONS})
    if model is None or not replicas.isdecimal() or int(replicas) < 1 or not options.keys() <= LOAD_OPTIONS:
        raise Error(
            f"the arguments are {sorted(arguments)}; expected model, and optionally a positive number of replicas, "
            f"and {', '.join(sorted(_access.OPTIONS | LOAD_OPTIONS))}"
        )
    engines = serve.deployment(
        Engine,
        num_replicas=int(replicas),
        ray_actor_options={"num_gpus": 0 if options["device"] == "cpu" else 1},
        max_ongoing_requests=1,
        max_queued_requests=MAX_WAITING,
        health_check_period_s=1,
    )
    # Every open connection counts as an ongoing request.
    front = serve.deployment(serve.ingress()(Front), ray_actor_options={"num_cpus": 0}, max_ongoing_requests=1024)
    return front.bind(engines.bind(os.fspath(model), options), access)
