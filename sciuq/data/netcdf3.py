"""Tells whether a classic netCDF file is whole. The netCDF library reads zeros past its end.

The header is read as the netCDF User's Guide lays out CDF-1, CDF-2 (64-bit offsets) and CDF-5.
"""

import math
from pathlib import Path
from typing import BinaryIO, NamedTuple

_MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_WORD = 4
"""The bytes of a tag or a type. Names and values are padded to a multiple of it."""
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}
"""The size of one value, by the number of its type."""


def check_whole(path: str, label: str) -> None:
    """Raises if a classic file ends before its header says. Files of other kinds pass."""
    size = Path(path).stat().st_size
    with Path(path).open("rb") as file:
        magic = file.read(_WORD)
        if magic not in _MAGICS:
            return
        try:
            needed = _Header(file, size, version=magic[-1]).end_of_values()
        except (EOFError, LookupError):
            raise ValueError(
                f"{label} is cut short or damaged within its header. Download it again."
            ) from None
    if size < needed:
        raise ValueError(
            f"{label} is cut short: it has {size:,} bytes, and its values need {needed:,}. "
            "Download it again."
        )


class _Variable(NamedTuple):
    begin: int
    size: int
    """Its bytes, without padding. For a record variable, those in one record."""
    has_records: bool


class _Header:
    """Reads the fields of a header in turn, from just after its first four bytes."""

    def __init__(self, file: BinaryIO, size: int, version: int) -> None:
        self._file = file
        self._size = size
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def end_of_values(self) -> int:
        """The offset just past the last value."""
        records = self._count()
        if records == 256**self._count_bytes - 1:  # A streamed file does not state the number.
            records = 0
        lengths = [self._dimension() for _ in self._items()]
        self._skip_attributes()
        variables = [self._variable(lengths) for _ in self._items()]

        ends = [one.begin + one.size for one in variables if not one.has_records]
        in_record = [one for one in variables if one.has_records]
        record_size = sum(_padded(one.size) for one in in_record)
        if len(in_record) == 1:  # A lone record variable is not padded.
            record_size = in_record[0].size
        if records:
            ends += [one.begin + (records - 1) * record_size + one.size for one in in_record]
        return max(ends, default=0)

    def _dimension(self) -> int:
        """Its length, which is 0 for the record dimension."""
        self._skip(self._count())  # its name
        return self._count()

    def _variable(self, lengths: list[int]) -> _Variable:
        self._skip(self._count())  # its name
        shape = [lengths[self._count()] for _ in range(self._count())]
        self._skip_attributes()
        value_bytes = _TYPE_BYTES[self._number(_WORD)]
        self._count()  # The stated size overflows for a large variable.
        begin = self._number(self._offset_bytes)
        has_records = shape[:1] == [0]
        values = math.prod(shape[1:] if has_records else shape)
        return _Variable(begin, values * value_bytes, has_records)

    def _skip_attributes(self) -> None:
        for _ in self._items():
            self._skip(self._count())  # its name
            value_bytes = _TYPE_BYTES[self._number(_WORD)]
            self._skip(self._count() * value_bytes)

    def _items(self) -> range:
        """Those of the list that begins here."""
        self._number(_WORD)  # its tag
        return range(self._count())

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _number(self, size: int) -> int:
        field = self._file.read(size)
        if len(field) < size:
            raise EOFError
        return int.from_bytes(field, "big")

    def _skip(self, size: int) -> None:
        self._file.seek(min(self._size, self._file.tell() + _padded(size)))


def _padded(size: int) -> int:
    return size + -size % _WORD
