"""A policy behind a server."""

import contextlib
import itertools
import logging
import socket
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import Error
from ._policy import Policy
from ._values import Observation, plain

if TYPE_CHECKING:
    from websockets.sync.connection import Connection

STOPPING = "the server is shutting down"
# What a state and an action mean. A policy that differs in one of these is for another robot.
ROBOT_KEYS = ("state_width", "action_width", "state_names", "action_names")


class RemotePolicy(Policy):
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self._url, self._timeout = url, timeout
        self._headers = {"Authorization": f"Api-Key {api_key}"} if api_key else {}
        self._turn = threading.Lock()
        self._ids = itertools.count()
        self._connection: Connection | None = None
        self._closed = False
        self._between_episodes = False
        self._newer: str | None = None  # The latest waiting policy that has been logged.
        super().__init__(self._connect())
        self._identity = identity_of(self.metadata)

    def reset(self) -> None:
        """Ends an episode. If the server has loaded another checkpoint, this moves to it, and updates `metadata`."""
        with self._turn:
            if self._closed or not self.metadata.get("tachy", {}).get("replaceable"):
                return
            self._disconnect()
            self._between_episodes = True
            self._begin_episode()

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._disconnect()

    def _answer(self, observation: Observation) -> dict[str, Any]:
        from . import _wire

        request = plain(observation)
        with self._turn:
            if self._closed:
                raise Error("the policy is closed; connect again")
            if self._between_episodes:  # The server could not be reached in `reset`.
                self._begin_episode()
            elif self._connection is None:
                self._resume_episode()
            request_id = next(self._ids)
            message = self._exchange(_wire.pack(request | {"request_id": request_id}))
            if isinstance(message, str) and message.endswith(STOPPING):
                self._disconnect()
                raise ConnectionError(f"{self._url}: {STOPPING}")
            if isinstance(message, str):
                raise Error(message.removeprefix(f"request_id {request_id}: "))
            reply = _wire.unpack(message)
            if reply.pop("request_id", request_id) != request_id:  # openpi's own server echoes none.
                self._disconnect()
                raise ConnectionError(f"{self._url} answered another request")
            if (newer := reply.get("newer_policy")) and newer != self._newer:
                self._newer = newer
                logging.getLogger("tachy").warning(
                    "%s has a newer policy; reconnect or reset() to move to it", self._url
                )
        if "actions" not in reply:
            raise Error(f"{self._url} answered without actions; is it a policy's server?")
        return {**reply, "actions": np.array(reply["actions"], np.float32)}

    def _begin_episode(self) -> None:
        metadata = self._connect()
        old, new = self.metadata["tachy"], metadata.get("tachy")
        if not new or any(old.get(key) and new.get(key) and old[key] != new[key] for key in ROBOT_KEYS):
            self._disconnect()
            raise Error(f"{self._url} now serves a policy for another robot; connect again to accept it")
        if identity_of(metadata) != self._identity:
            logging.getLogger("tachy").warning("using the new policy %s: %s", new["identity"], new["summary"])
        self.metadata, self._identity, self._between_episodes = metadata, identity_of(metadata), False

    def _resume_episode(self) -> None:
        described = self.metadata.get("tachy", {})
        if identity_of(self._connect(described.get("identity"))) != self._identity:
            self._disconnect()
            remedy = "stop the robot and call reset()" if described.get("replaceable") else "connect again"
            raise Error(f"{self._url} now serves another policy, or has other settings; {remedy} to accept it")

    def _connect(self, identity: str | None = None) -> dict[str, Any]:
        """Asks for the policy with that identity, or for the newest. Returns the metadata of the one that it got."""
        from websockets.exceptions import InvalidStatus, InvalidURI, WebSocketException
        from websockets.sync.client import connect

        from . import _wire

        try:
            self._connection = connect(
                self._url,
                additional_headers=self._headers | ({"Tachy-Policy": identity} if identity else {}),
                compression=None,
                max_size=None,
                open_timeout=self._timeout,
                close_timeout=self._timeout,
                proxy=None,
            ).__enter__()
        except (InvalidURI, ValueError) as error:
            raise Error(f"{error}; expected an address such as ws://127.0.0.1:8000") from error
        except (OSError, WebSocketException) as error:
            if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
                raise Error(f"{self._url} refused the connection; pass its api_key") from error
            raise ConnectionError(f"cannot connect to {self._url}: {error}") from error
        message = self._exchange(None)
        try:
            if isinstance(message, str):
                raise ConnectionError(f"{self._url} refused the connection: {message}")
            return _wire.unpack(message)
        except (ConnectionError, Error):
            self._disconnect()
            raise

    def _exchange(self, request: bytes | None) -> bytes | str:
        """Any interruption ends the connection, so that a late reply can never pass for the next request's."""
        from websockets.exceptions import WebSocketException

        connection, expired = self._connection, threading.Event()
        assert connection is not None

        def cut() -> None:
            expired.set()
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

        watchdog = threading.Timer(self._timeout, cut)  # `send` has no time-out of its own.
        watchdog.start()
        try:
            if request is not None:
                connection.send(request)
            return connection.recv()
        except BaseException as error:
            failure = TimeoutError(f"{self._url} did not answer within {self._timeout} s") if expired.is_set() else None
            cut()
            self._disconnect()
            if isinstance(error, OSError | WebSocketException):
                raise failure or ConnectionError(f"lost the connection to {self._url}: {error}") from error
            raise
        finally:
            watchdog.cancel()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


def identity_of(metadata: dict[str, Any]) -> object:
    """What must stay the same when a server starts again. Of another server than tachy's, that is all that it says."""
    from . import _wire

    return metadata.get("tachy", {}).get("identity") or _wire.pack(metadata)


def connect(url: str, *, api_key: str | None = None, timeout: float = 5.0) -> Policy:
    """The policy of a server that speaks openpi's protocol, such as `tachy serve`.

    A request raises TimeoutError if it is not answered in time, and ConnectionError if the connection breaks. The next
    one connects again, to the same policy. Only `reset()` moves to a checkpoint that the server has loaded since.

    Args:
        url: Such as "ws://127.0.0.1:8000".
        api_key: If the server has one.
        timeout: Seconds to wait for a connection, and for each reply.
    """
    if not 0 < timeout <= threading.TIMEOUT_MAX:
        raise Error(f"timeout is {timeout}; expected a positive number of seconds")
    try:
        return RemotePolicy(url, api_key, timeout)
    except ModuleNotFoundError as error:
        raise Error(f"tachy.connect needs {error.name}; install tachy with its `client` extra") from error
