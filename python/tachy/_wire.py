"""openpi's messages: msgpack, with NumPy's arrays as maps."""

from typing import Any

import msgpack
import numpy as np

from ._errors import Error


def pack(message: Any) -> bytes:
    packed: bytes = msgpack.packb(message, default=pack_array, unicode_errors="surrogatepass")
    return packed


def pack_array(array: Any) -> dict[bytes, Any]:
    # Objects travel as no bytes of no type, which is an error only under a key that the policy reads.
    if array.dtype.hasobject:
        array = np.zeros((), "V1")
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def unpack(message: bytes) -> dict[str, Any]:
    try:
        unpacked = msgpack.unpackb(message, object_hook=unpack_array, strict_map_key=False)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise Error(f"the message is not msgpack as openpi writes it: {error!r}") from error
    if not isinstance(unpacked, dict):
        raise Error(f"the message is a {type(unpacked).__name__}; expected a map")
    return unpacked


def unpack_array(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" in fields:
        # Unlike the constructor of arrays, `frombuffer` refuses to read bytes as pointers to objects.
        return np.frombuffer(fields[b"data"], np.dtype(fields[b"dtype"])).reshape(fields[b"shape"])
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    return fields
