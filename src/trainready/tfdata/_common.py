"""What `save` and `load` share: their errors, and element specs with their flat components.

Every use of TensorFlow's private modules is here.
"""

from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import struct_pb2
from tensorflow.python.data.util import structure
from tensorflow.python.saved_model import nested_structure_coder

from trainready._errors import DataError, TrainreadyError


class DatasetNotFoundError(DataError, FileNotFoundError):
    """No saved dataset is at the path."""


class DatasetExistsError(DataError, FileExistsError):
    """Something is already at the path."""


class SpecNotFoundError(DataError):
    """The dataset has no readable element spec, and none was given."""


class ShardSelectionError(TrainreadyError, ValueError):
    """The shards or the worker's share that were asked for don't exist."""


def flat_specs(element_spec: Any) -> list[tf.TensorSpec]:
    """One spec for each stored tensor. A ragged or sparse tensor is stored as one variant."""
    return structure.get_flat_tensor_specs(element_spec)


def flat_tensors(element_spec: Any, element: Any) -> list[tf.Tensor]:
    return structure.to_tensor_list(element_spec, element)


def encode_spec(element_spec: Any) -> bytes:
    return nested_structure_coder.encode_structure(element_spec).SerializeToString(deterministic=True)


def read_spec(path: Path) -> Any:
    way_out = "Restore it from a copy, or pass element_spec."
    try:
        return nested_structure_coder.decode_proto(struct_pb2.StructuredValue.FromString(path.read_bytes()))
    except FileNotFoundError:
        raise SpecNotFoundError(f"{path}, which holds the element spec, is missing. {way_out}") from None
    except (DecodeError, nested_structure_coder.NotEncodableError, ValueError, TypeError, KeyError) as error:
        raise SpecNotFoundError(f"{path} does not hold an element spec that can be read. {way_out}") from error
