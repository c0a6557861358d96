"""The few protocol buffers of a snapshot. TensorFlow's own classes would cost its import: seconds, and 600 MB."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

# tensorflow/core/framework/types.proto
FLOAT32, UINT8, STRING, INT64 = 1, 4, 7, 9

SNAPSHOT_VERSION = 2
"""TFRecord files with one TensorProto for each component of an element."""

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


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
    content = b"".join([*(_varint(len(value)) for value in values), *values])
    return tensor(Spec(STRING, (len(values),)), content)


def dict_spec(specs: Mapping[str, Any]) -> bytes:
    """dataset_spec.pb, a StructuredValue, for elements that are a dict of tensors (each a `Spec`) and of such dicts."""

    def value(spec: Any) -> bytes:
        if isinstance(spec, Spec):
            return _delimited(33, _delimited(2, _shape(spec.shape)) + _number(3, spec.dtype))
        return dict_spec(spec)

    entries = (_delimited(1, name.encode()) + _delimited(2, value(specs[name])) for name in sorted(specs))
    return _delimited(53, b"".join(_delimited(1, entry) for entry in entries))


def metadata(run_id: str, dtypes: Sequence[int], rows: int) -> bytes:
    """snapshot.metadata, a SnapshotMetadataRecord. It has no creation time, so that equal data is equal bytes."""
    packed_dtypes = b"".join(map(_varint, dtypes))
    fields = _number(4, SNAPSHOT_VERSION) + _delimited(5, packed_dtypes) + _number(6, rows) + _number(1000, True)
    return _delimited(2, run_id.encode()) + fields


def parse_metadata(data: bytes) -> Metadata:
    """Raises ValueError for anything but a SnapshotMetadataRecord."""
    numbers: dict[int, int] = {}
    strings: dict[int, bytes] = {}
    stream = iter(data)
    try:
        for first in stream:
            field, kind = divmod(_read_varint(stream, first), 8)
            if kind == _VARINT:
                numbers[field] = _read_varint(stream, next(stream))
            else:
                size = _read_varint(stream, next(stream)) if kind == _DELIMITED else {_FIXED64: 8, _FIXED32: 4}[kind]
                strings[field] = bytes([next(stream) for _ in range(size)])
        packed = iter(strings.get(5, b""))
        dtypes = [_read_varint(packed, first) for first in packed]
        return Metadata(strings[2].decode(), numbers.get(4, 0), dtypes, numbers.get(6, 0), bool(numbers.get(1000)))
    except (StopIteration, KeyError) as error:
        raise ValueError("not a snapshot's metadata") from error


@lru_cache(maxsize=4096)
def _string_head(length: int) -> bytes:
    prefix = _varint(length)
    return _tensor_head(Spec(STRING), len(prefix) + length) + prefix


@lru_cache(maxsize=16)
def _tensor_head(spec: Spec, length: int) -> bytes:
    return _number(1, spec.dtype) + _delimited(2, _shape(spec.shape)) + _varint(4 << 3 | _DELIMITED) + _varint(length)


def _shape(dimensions: Sequence[int]) -> bytes:
    return b"".join(_delimited(2, _number(1, size % 2**64)) for size in dimensions)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3 | _VARINT) + _varint(value)


def _delimited(field: int, value: bytes) -> bytes:
    return _varint(field << 3 | _DELIMITED) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_varint(rest: Iterator[int], byte: int) -> int:
    value, shift = byte & 0x7F, 7
    while byte & 0x80:
        byte = next(rest)
        value |= (byte & 0x7F) << shift
        shift += 7
    return value
