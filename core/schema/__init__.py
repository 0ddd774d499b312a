"""Protobuf messages from a private pool, so that scenebeam can be imported beside dgp, TensorFlow and Waymo's package.

The classes differ from those packages' own: exchange serialized bytes with them.
"""

from functools import cache
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString((files(__name__) / "descriptors.binpb").read_bytes()).file:
    POOL.Add(_file)


@cache
def message_class(full_name: str) -> Any:
    """The class of a message such as `dgp.proto.Scene`."""
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))


def enum_numbers(full_name: str) -> dict[str, int]:
    """An enum's value names and numbers."""
    return {value.name: value.number for value in POOL.FindEnumTypeByName(full_name).values}
