"""Bytes to text, with the encoding told from the content."""

import codecs
import re

from probekit.errors import ProbekitError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or zip archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Office file. Save it as CSV",
    b"\x1f\x8b": "gzip-compressed. Unpack it first",
    b"%PDF-": "a PDF. Give JSON Lines, JSON, CSV or Parquet",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}
_CONTROL_CODE = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1e]")


def decode(content: bytes, source: str) -> tuple[str, str]:
    """The text, with every line ending in `\\n`, and the name of its encoding."""
    for signature, what in _NOT_TEXT.items():
        if content.startswith(signature):
            raise ProbekitError(f"{source}: this is {what}.")

    declared = _evident_encoding(content)
    encoding = declared or ("UTF-8" if _is_meant_as_utf8(content) else "Windows-1252")
    text = content.decode(encoding, errors="replace").removesuffix("\x1a")  # DOS's end-of-file mark
    if len(_CONTROL_CODE.findall(text[:4096])) > max(1, len(text[:4096]) // 50):
        raise ProbekitError(f"{source}: this is binary, not text. Give JSON Lines, JSON, CSV or Parquet.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ProbekitError(f"{source}, line {line}: there is a NUL byte, so the file is binary or damaged.")
    try:
        content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, errors="replace").count("\n") + 1
        cause = (
            "the file is cut off in the middle of a character"
            if "end of data" in error.reason or "truncated" in error.reason
            else f"byte 0x{content[error.start]:02x} is not valid {encoding}. Save the whole file as UTF-8"
        )
        raise ProbekitError(f"{source}, line {line}: {cause}.") from error

    text = re.sub(r"\r\r\n|\r\n?", "\n", text)
    # Files joined end to end carry a byte-order mark at the start of each part.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n"), encoding


def _evident_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    # In UTF-16 without a mark, each ASCII character has a zero byte on the same side.
    start = content[:400]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 20:
        return "UTF-16LE" if odd > even else "UTF-16BE"
    return None


def _is_meant_as_utf8(content: bytes) -> bool:
    """UTF-8 with a few bad bytes must be refused: as Windows-1252, all its accents would be garbled."""
    text = content.decode("utf-8", errors="replace")
    bad = text.count("\ufffd") - content.count("\ufffd".encode())
    good = len(text) - len(text.encode("ascii", errors="ignore")) - bad
    # Windows-1252 text spells a valid UTF-8 character only by rare accident.
    return good * 20 >= bad
