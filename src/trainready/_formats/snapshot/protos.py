"""The few protocol buffers of a snapshot. TensorFlow's own classes would cost its import: seconds, and 600 MB."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

# tensorflow/core/framework/types.proto
FLOAT32, UINT8, STRING, INT64 = 1, 4, 7, 9

SNAPSHOT_VERSION = 2
"""TFRecord files with one TensorProto for each component of an element."""

# The fields that are used, with the numbers that TensorFlow's .proto files give them. A list marks a repeated one.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Dim": {"size": (1, "int64")},
    "Shape": {"dim": (2, ["Dim"])},
    "Tensor": {"dtype": (1, "int32"), "shape": (2, "Shape"), "content": (4, "bytes")},
    "TensorSpec": {"shape": (2, "Shape"), "dtype": (3, "int32")},
    "Entry": {"key": (1, "string"), "value": (2, "Structure")},
    "Dict": {"fields": (1, ["Entry"])},
    "Structure": {"tensor_spec": (33, "TensorSpec"), "dict": (53, "Dict")},
    "Metadata": {
        "run_id": (2, "string"),
        "version": (4, "int64"),
        "dtypes": (5, ["int32"]),
        "rows": (6, "int64"),
        "finalized": (1000, "bool"),
    },
    "Numbers": {"values": (1, ["uint64"])},
    "Packed": {"values": (1, "bytes")},
}


class Spec(NamedTuple):
    dtype: int
    shape: tuple[int, ...] = ()
    """-1 for a length that differs from row to row."""


class Metadata(NamedTuple):
    run_id: str
    version: int
    dtypes: list[int]
    rows: int
    finalized: bool


def tensor(spec: Spec, content: bytes) -> bytes:
    """A TensorProto of numbers, given as their little-endian bytes."""
    return _tensor_head(spec, len(content)) + content


def string_tensor(value: bytes) -> bytes:
    """A TensorProto of one string."""
    return _string_head(len(value)) + value


def strings_tensor(values: Sequence[bytes]) -> bytes:
    """A TensorProto of a list of strings."""
    return tensor(Spec(STRING, (len(values),)), b"".join([_varints(list(map(len, values))), *values]))


def dict_spec(specs: Mapping[str, Any]) -> bytes:
    """dataset_spec.pb, a StructuredValue, for elements that are a dict of tensors (each a `Spec`) and of such dicts."""

    def structure(spec: Any) -> dict[str, Any]:
        if isinstance(spec, Spec):
            return {"tensor_spec": _typed_shape(spec)}
        return {"dict": {"fields": [{"key": name, "value": structure(spec[name])} for name in sorted(spec)]}}

    return _serialised(_classes().Structure(**structure(specs)))


def metadata(run_id: str, dtypes: Sequence[int], rows: int) -> bytes:
    """snapshot.metadata, a SnapshotMetadataRecord. It has no creation time, so that equal data is equal bytes."""
    return _serialised(_classes().Metadata(**Metadata(run_id, SNAPSHOT_VERSION, list(dtypes), rows, True)._asdict()))


def parse_metadata(data: bytes) -> Metadata:
    """Raises ValueError for anything but a SnapshotMetadataRecord."""
    from google.protobuf.message import DecodeError

    with suppress(DecodeError):
        if (stored := _classes().Metadata.FromString(data)).run_id:
            return Metadata(stored.run_id, stored.version, list(stored.dtypes), stored.rows, stored.finalized)
    raise ValueError("not a snapshot's metadata")


@lru_cache(maxsize=4096)
def _string_head(length: int) -> bytes:
    prefix = _varints([length])
    return _tensor_head(Spec(STRING), len(prefix) + length) + prefix


@lru_cache(maxsize=256)
def _tensor_head(spec: Spec, length: int) -> bytes:
    """All that comes before the content, the last field. Building a message for each row takes four times as long."""
    message = _serialised(_classes().Tensor(**_typed_shape(spec), content=bytes(length)))
    return message[: len(message) - length]


def _typed_shape(spec: Spec) -> dict[str, Any]:
    return {"dtype": spec.dtype, "shape": {"dim": [{"size": size} for size in spec.shape]}}


def _varints(numbers: list[int]) -> bytes:
    """A tensor of strings starts with their lengths, encoded as a packed field's values are."""
    return bytes(_classes().Packed.FromString(_serialised(_classes().Numbers(values=numbers))).values)


def _serialised(message: Any) -> bytes:
    return bytes(message.SerializeToString())


@cache
def _classes() -> SimpleNamespace:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="snapshot.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, (number, declared) in fields.items():
            kind, label = (declared[0], "REPEATED") if isinstance(declared, list) else (declared, "OPTIONAL")
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            )
            message.field.add(name=field, number=number, label=f"LABEL_{label}", **typed)
    return SimpleNamespace(**message_factory.GetMessages([file]))
