"""The container of everything that streamdet stores: safetensors with a versioned JSON header."""

import hashlib
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from streamdet.errors import InputError

Arrays = dict[str, NDArray[Any]]
Pieces = list[memoryview]  # bytes, when joined
_H = TypeVar("_H")


class _Envelope(msgspec.Struct):
    format: str
    version: int
    header: msgspec.Raw


class Format(Generic[_H]):
    """One kind of stored thing. The header is the `header` tensor, as bytes of JSON."""

    def __init__(self, name: str, version: int, header: type[_H]) -> None:
        self.name, self.version, self._header = name, version, header

    def pack(self, header: _H, arrays: Arrays) -> bytes:
        return b"".join(self.pieces(header, arrays))

    def pieces(self, header: _H, arrays: Arrays) -> Pieces:
        """`pack` as views of the arrays. The library's writer would copy them all."""
        envelope = _Envelope(self.name, self.version, msgspec.Raw(msgspec.json.encode(header)))
        tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        tensors["header"] = np.frombuffer(msgspec.json.encode(envelope), np.uint8)
        index, views, end = {}, [], 0
        for name in sorted(tensors, key=lambda name: (-tensors[name].itemsize, name)):  # aligned
            array = tensors[name]
            start, end = end, end + array.nbytes
            kind = array.dtype.kind.upper()
            dtype = "BOOL" if kind == "B" else f"{kind}{8 * array.itemsize}"
            index[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": (start, end)}
            views.append(array.reshape(-1).view(np.uint8).data)
        text = msgspec.json.encode(index)
        text += b" " * (-len(text) % 8)
        return [memoryview(len(text).to_bytes(8, "little") + text), *views]

    def unpack(self, data: bytes) -> tuple[_H, Arrays]:
        try:
            arrays = safetensors.numpy.load(data)
            envelope = msgspec.json.decode(arrays.pop("header").tobytes(), type=_Envelope)
            if (envelope.format, envelope.version) != (self.name, self.version):
                raise InputError(
                    f"this is a {envelope.format} of version {envelope.version}, and this release "
                    f"reads a {self.name} of version {self.version}"
                )
            return msgspec.json.decode(envelope.header, type=self._header), arrays
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"not a {self.name}, or a damaged one ({error})") from None


def digest(header: Any, arrays: Arrays) -> str:
    """A short hash of the content, whatever the order of the arrays."""
    content = hashlib.blake2b(msgspec.json.encode(header), digest_size=8)
    for name, array in sorted(arrays.items()):
        content.update(f"{name}{array.shape}{array.dtype}".encode() + array.tobytes())
    return content.hexdigest()
