"""Reads the topics of ROS bags and of MCAP files, through those formats' own libraries."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from simshift.formats.logs.table import Table, table_of_records
from simshift.spec.errors import ShiftError, import_extra, unknown

TIME = "time"
# A message: when it was recorded, in nanoseconds, and its content.
Message = tuple[int, Any]


def is_bag(path: Path) -> bool:
    """Return whether a path is a bag of ROS 1 or ROS 2, or an MCAP file."""
    return path.suffix.lower() in (".bag", ".db3", ".mcap") or (path / "metadata.yaml").is_file()


def read_topics(path: Path, topics: Sequence[str]) -> dict[str, Table]:
    """Return a table for each topic. Its column `time` is in seconds.

    The time is the messages' own stamp if all topics have one. Otherwise it is the time of the recording, because
    the two clocks may differ.
    """
    read = _mcap_messages if path.suffix.lower() == ".mcap" else _ros_messages
    tables = {}
    for topic in dict.fromkeys(topics):
        with _as_shift_error():
            records = ({**_plain(content), "recorded": at / 1e9} for at, content in read(path, topic))
            tables[topic] = table_of_records(f"{path} ({topic})", records)
    stamps = [_stamps(table.columns) for table in tables.values()]
    has_stamps = all(own is not None and (own > 0).all() for own in stamps)
    for table, own in zip(tables.values(), stamps, strict=True):
        table.columns[TIME] = own if has_stamps and own is not None else table.columns.get("recorded", np.zeros(0))
        table.dates.add(TIME)
    return tables


def _stamps(columns: dict[str, np.ndarray]) -> np.ndarray | None:
    seconds, rest = columns.get("header.stamp.sec"), columns.get("header.stamp.nanosec")
    return None if seconds is None or rest is None else seconds + rest / 1e9


@contextmanager
def _as_shift_error() -> Iterator[None]:
    try:
        yield
    except ShiftError:
        raise
    # The libraries' errors for a damaged file have no common class.
    except Exception as error:
        raise ShiftError(f"cannot read the bag: {error or type(error).__name__}") from error


def _plain(value: Any) -> Any:
    """Return a message as mappings and lists."""
    if isinstance(value, int | float | str | bytes | dict):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    keys = getattr(value, "__dataclass_fields__", None) or getattr(value, "__slots__", ())
    return {key: _plain(getattr(value, key)) for key in keys if not key.startswith("_")}


def _check_topic(topic: str, topics: Sequence[str]) -> str:
    found = [own for own in topics if own.strip("/") == topic.strip("/")]
    if not found:
        raise ShiftError(f"{unknown('topic', topic, topics)} Name the topics with state_from and ctrl_from")
    return found[0]


def _ros_messages(path: Path, topic: str) -> Iterator[Message]:
    readers, types = (import_extra(f"rosbags.{name}", "ros") for name in ("highlevel", "typesys"))
    with readers.AnyReader([path], default_typestore=types.get_typestore(types.Stores.LATEST)) as reader:
        connections = reader.topics[_check_topic(topic, list(reader.topics))].connections
        for connection, recorded, content in reader.messages(connections):
            yield recorded, reader.deserialize(content, connection.msgtype)


def _mcap_messages(path: Path, topic: str) -> Iterator[Message]:
    mcap, ros = import_extra("mcap.reader", "ros"), import_extra("mcap_ros2.decoder", "ros").DecoderFactory()
    with path.open("rb") as file:
        reader = mcap.make_reader(file)
        if summary := reader.get_summary():
            topic = _check_topic(topic, [channel.topic for channel in summary.channels.values()])
        for schema, channel, message in reader.iter_messages([topic]):
            encoding = channel.message_encoding
            decode = json.loads if encoding == "json" else ros.decoder_for(encoding, schema)
            if decode is None:
                raise ShiftError(f"{topic} is encoded as {encoding!r}, and simshift reads only ROS 2 and JSON in MCAP")
            yield message.log_time, decode(message.data)
