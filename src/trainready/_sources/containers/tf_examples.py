"""Reads TFRecord files of `tf.train.Example`, without TensorFlow."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from trainready._formats.snapshot.records import HEADER_BYTES, is_header, masked_crc
from trainready._sources.containers.record_index import Blob, Record
from trainready._sources.containers.record_reader import RecordReader, Walk
from trainready._sources.containers.streams import Damage, Stream, Unusable, Window, codec_of, not_a
from trainready._sources.signatures import is_image

_LARGEST_RECORD = 2**31
"""A protocol buffer's own limit."""
_LONGEST_TEXT = 64 << 10
_OF_OBJECTS = re.compile(r"(^|/)(objects?|faces)/")
_FILE_NAMES = ("image/filename", "file_name", "filename", "image/file_name", "image_name")


class TFRecordReader(RecordReader):
    """Each feature is a column under its own name. A feature of one value is no list, unless it is of objects."""

    noun = "TFRecord file"
    holder = "feature"

    def codec(self, window: Window) -> str | None:
        if not window.size or is_header(window.at(0, HEADER_BYTES)):
            return None
        if codec := codec_of(window):
            return codec
        raise not_a("a TFRecord file", window)

    def walk(self, stream: Stream, walk: Walk) -> Iterator[Record]:
        from google.protobuf.message import DecodeError

        parse, start = _example_class().FromString, stream.position
        try:
            while header := stream.read(HEADER_BYTES):
                if not is_header(header) or (size := int.from_bytes(header[:8], "little")) >= _LARGEST_RECORD:
                    raise Damage("it is cut short" if len(header) < HEADER_BYTES else "a record's length is damaged")
                data = stream.exactly(size)
                if stream.exactly(4) != masked_crc(data):
                    yield Record(start, {}, "a record fails its checksum")
                else:
                    features = parse(data).features.feature
                    offset = start + HEADER_BYTES
                    yield Record(start, {name: _value(name, features[name], data, offset) for name in sorted(features)})
                start = stream.position
        except Damage as damage:
            yield Record(start, {}, str(damage))
        except DecodeError as error:
            raise Unusable(
                f"{stream.window.name} holds records that are no tf.train.Example. Export them as that, or as parquet."
            ) from error

    def path_of(self, values: dict[str, Any], column: str) -> str | None:
        return next((values[name] for name in _FILE_NAMES if isinstance(values.get(name), str)), None)


def _value(name: str, feature: Any, record: bytes, offset: int) -> Any:
    kind = feature.WhichOneof("kind")
    values = getattr(feature, kind).value[:] if kind else []
    is_lone = len(values) < 2 and not _OF_OBJECTS.search(name)
    if kind == "bytes_list":
        if is_lone and values and (text := _as_text(data := values[0])) is None:
            # Any place in the record that holds these bytes will do.
            place = record.find(data[:64])
            place = place if record.startswith(data, place) else record.find(data)
            return Blob(offset + place, len(data), data, is_image(data[:32]))
        texts = [text] if is_lone and values else [_as_text(value) for value in values]
        values = values if None in texts else texts
    return next(iter(values), None) if is_lone else values


def _as_text(data: bytes) -> str | None:
    if len(data) > _LONGEST_TEXT or b"\0" in data[:256]:
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


@cache
def _example_class() -> Any:
    """The message of tensorflow/core/example/example.proto, in a pool of its own."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    one, many, nested = field.LABEL_OPTIONAL, field.LABEL_REPEATED, field.TYPE_MESSAGE
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    lists = {"bytes": field.TYPE_BYTES, "float": field.TYPE_FLOAT, "int64": field.TYPE_INT64}
    for number, (name, kind) in enumerate(lists.items(), 1):
        file.message_type.add(name=name.title()).field.add(name="value", number=1, label=many, type=kind)
        feature.field.add(
            name=f"{name}_list", number=number, label=one, type=nested, type_name=f".{name.title()}", oneof_index=0
        )
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, label=one, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, label=one, type=nested, type_name=".Feature")
    features.field.add(name="feature", number=1, label=many, type=nested, type_name=".Features.FeatureEntry")
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, label=one, type=nested, type_name=".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
