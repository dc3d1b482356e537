"""A file's bytes as text, a chunk at a time, so that a row past the limit stops the read."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from probekit.data.readers.entries import shown
from probekit.errors import ProbekitError

_CHUNK = 1 << 20
# What editors and spreadsheets save. Left to choose among every code page, short files are often misread.
_ENCODINGS = (
    "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be "
    "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp932 cp949 gb18030 big5"
)
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or zip archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Office file. Save it as CSV",
    b"\x1f\x8b": "gzip-compressed. Unpack it first",
    b"%PDF-": "a PDF. Give JSON Lines, JSON, CSV or Parquet",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}


class TextFile:
    """Yields a file's text in chunks, with every line ending in `\\n`."""

    def __init__(self, file: BinaryIO, source: str, encoding: str | None = None) -> None:
        self.encoding = encoding
        """As given, or else found at the first chunk that is not ASCII."""
        self.notes: list[str] = []
        self._file, self._source, self._line = file, source, 1

    def __iter__(self) -> Iterator[str]:
        held = ""
        for text in self._decoded():
            text = held + text
            end = max(len(text.rstrip("\r\x1a")), len(text) - 2)  # A line ending may straddle two chunks.
            # Files joined end to end carry a byte-order mark at the start of each part.
            text, held = re.sub(r"\r\r\n|\r\n?", "\n", text[:end]).replace("\n\ufeff", "\n"), text[end:]
            if "\0" in text:
                raise self._error(
                    text.partition("\0")[0], "there is a NUL byte, so the file is binary or damaged"
                )
            self._line += text.count("\n")
            yield text.lstrip("\ufeff")

    def _decoded(self) -> Iterator[str]:
        decoder, first = None, True
        while True:
            chunk = self._file.read(_CHUNK) + self._file.readline(_CHUNK)
            for signature, what in _NOT_TEXT.items():
                if first and chunk.startswith(signature):
                    raise ProbekitError(f"{self._source}: this is {what}.")
            if decoder is None and (self.encoding or not chunk.isascii() or b"\0" in chunk):
                self.encoding = self.encoding or self._detected(chunk)
                decoder = codecs.getincrementaldecoder(self.encoding)()
            try:
                yield decoder.decode(chunk, final=not chunk) if decoder else chunk.decode("ascii")
            except UnicodeDecodeError as error:
                cause = f"byte 0x{error.object[error.start]:02x} is not valid {self.encoding}. Save the file as UTF-8"
                before = error.object[: error.start].decode(error.encoding, errors="replace")
                raise self._error(
                    before, cause if chunk else "the file is cut off within a character"
                ) from error
            except UnicodeError as error:
                raise self._error("", f"this is not {self.encoding}: {error}") from error
            if not chunk:
                return
            first = False

    def _detected(self, chunk: bytes) -> str:
        import chardet

        name = chardet.detect(chunk, max_bytes=len(chunk), include_encodings=_ENCODINGS.split())["encoding"]
        if name is None:
            raise ProbekitError(
                f"{self._source}: this is binary, not text. Give JSON Lines, JSON, CSV or Parquet."
            )
        if name.lower().startswith("utf"):
            return name.upper()
        if sample := re.search(r"[ -~]{0,15}[^\x00-\x7f].{0,30}", chunk.decode(name, errors="replace")):
            self.notes.append(
                f"the file is not valid UTF-8, so its encoding is a guess; if {shown(sample[0])} is garbled, "
                "mend the file or give --encoding"
            )
        return name

    def _error(self, before: str, cause: str) -> ProbekitError:
        line = self._line + before.count("\n")
        return ProbekitError(f"{self._source}, line {line}: {cause}.")
