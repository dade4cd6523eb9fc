"""Reading the members of a zip file that may be damaged, or far larger inside than it looks."""

import io
import struct
import zipfile
import zlib
from pathlib import Path

from agents.tables.table import MAX_BYTES
from store import InputError

_MAX_MEMBER = MAX_BYTES // 4
_ZSTANDARD = 93  # a compression method that `zipfile` knows only from Python 3.14
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field, which follow it


class Archive:
    """A zip file in memory. Nothing is ever extracted to disk."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path, self._data = path, data
        self._left = MAX_BYTES
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError, OverflowError):
            raise self._damaged() from None
        self.names = list(dict.fromkeys(self._zip.namelist()))  # of a name that was written twice, the later counts

    def read(self, name: str) -> bytes:
        member = self._zip.getinfo(name)
        self._left -= member.file_size
        if member.file_size > _MAX_MEMBER or self._left < 0:
            raise InputError(
                f"{self._path} unpacks to more than {MAX_BYTES >> 30} GiB, or one part of it to more than "
                f"{_MAX_MEMBER >> 20} MiB. Save its ids and scores as a table, and import that."
            )
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD):
            raise InputError(f"{self._path} has a password, or an unusual compression. Give the log as it was written.")
        try:
            if member.compress_type == _ZSTANDARD:
                content = self._read_zstandard(member)
            else:
                with self._zip.open(member) as file:
                    content = file.read(member.file_size)  # never more than it declares
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError, struct.error):
            raise self._damaged() from None
        if zlib.crc32(content) != member.CRC:
            raise self._damaged()
        return content

    def _read_zstandard(self, member: zipfile.ZipInfo) -> bytes:
        import zstandard

        start = member.header_offset + _LOCAL_HEADER.size
        start += sum(_LOCAL_HEADER.unpack_from(self._data, member.header_offset))
        packed = self._data[start : start + member.compress_size]
        try:
            return zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read(member.file_size)
        except zstandard.ZstdError:
            raise self._damaged() from None

    def _damaged(self) -> InputError:
        return InputError(f"{self._path} is a damaged or half-finished zip file. Copy or download it again.")
