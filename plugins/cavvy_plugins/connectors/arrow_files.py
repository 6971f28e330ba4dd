"""Arrow and Parquet files as tables. One that would unpack past the limit is refused first."""

import struct
from pathlib import Path
from typing import Any

import pyarrow as pa

from cavvy.inputs import require_memory
from cavvy_plugins.connectors.damage import reading

_END = b"\xff\xff\xff\xff\0\0\0\0"
_MAGIC = b"ARROW1"
_BYTES_PER_VALUE = 8
_ROWS_AT_ONCE = 256


def read_arrow(paths: list[Path], where: object) -> Any:
    """Streams, or files in Arrow's random-access format, whose index is not needed."""
    streams = [_stream(path) for path in paths]
    require_memory(sum(map(_unpacked_size, streams)), where)
    table = pa.concat_tables(pa.ipc.open_stream(stream).read_all() for stream in streams)
    table.validate(full=True)
    return table


def read_parquet(paths: list[Path], where: object) -> Any:
    import pyarrow.parquet as pq

    batches, size = [], 0
    for path in paths:
        with pq.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            columns = [own.column(place) for own in groups for place in range(own.num_columns)]
            claimed = sum(
                max(own.total_uncompressed_size, own.num_values * _width(own)) for own in columns
            )
            require_memory(size + claimed, where)
            # A long text that is repeated is stored once, so only reading shows its size.
            for batch in file.iter_batches(_ROWS_AT_ONCE):
                require_memory(size := size + batch.nbytes, where)
                batches.append(batch)
    return pa.Table.from_batches(batches)


def _width(column: Any) -> int:
    """The fewest bytes that a value takes. Parquet stores a byte as a 32-bit integer."""
    return _BYTES_PER_VALUE if column.physical_type in ("INT64", "DOUBLE") else 1


def _stream(path: Path) -> Any:
    with reading(path):
        data = pa.memory_map(str(path)).read_buffer()
    is_file = data[: len(_MAGIC)].to_pybytes() == _MAGIC
    ending = _MAGIC if is_file else _END
    # A stream that is cut between two batches reads without complaint.
    if data[max(0, data.size - len(ending)) :].to_pybytes() != ending:
        raise ValueError(f"the end marker of {path.name} is missing")
    return data[8:] if is_file else data


def _unpacked_size(stream: Any) -> int:
    """What reading a stream allocates. Buffers that are not compressed stay in the file.

    pyarrow does not tell, so this follows the tables of Arrow's Message.fbs.
    """
    size = 0
    for message in pa.ipc.MessageReader.open_stream(stream):
        if message.type not in ("record batch", "dictionary"):
            continue
        data, body = message.metadata.to_pybytes(), message.body
        batch = _follow(data, struct.unpack_from("<I", data)[0], 2)
        batch = _follow(data, batch, 1) if message.type == "dictionary" else batch
        held = body.size
        if _follow(data, batch, 3):  # Each compressed buffer begins with its full length.
            starts = [start for start, length in _pairs(data, batch, 2) if length]
            size += (held := held + sum(max(0, *struct.unpack_from("<q", body, s)) for s in starts))
        # A column of nulls has a length and no buffer.
        lengths = [length for length, _ in _pairs(data, batch, 1) if length > 8 * held]
        size += _BYTES_PER_VALUE * sum(lengths)
    return size


def _follow(data: bytes, table: int, field: int) -> int:
    """Where a field of a FlatBuffers table points, or 0 if the table lacks it."""
    layout = table - struct.unpack_from("<i", data, table)[0]
    slot = 4 + 2 * field
    if slot >= struct.unpack_from("<H", data, layout)[0]:
        return 0
    offset: int = struct.unpack_from("<H", data, layout + slot)[0]
    return offset and table + offset + int(struct.unpack_from("<I", data, table + offset)[0])


def _pairs(data: bytes, table: int, field: int) -> list[tuple[int, ...]]:
    """A field that is a vector of pairs of 64-bit integers."""
    start = _follow(data, table, field)
    count = struct.unpack_from("<I", data, start)[0] if start else 0
    return list(struct.iter_unpack("<qq", data[start + 4 : start + 4 + 16 * count]))
