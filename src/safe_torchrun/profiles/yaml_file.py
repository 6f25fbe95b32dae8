"""Reading a YAML file's text, however an editor or a shell saved it."""

import codecs
from pathlib import Path

from safe_torchrun.records.errors import UsageError

# Far above any configuration; it stops us reading a checkpoint that was named by mistake.
_MAX_BYTES = 1 << 20

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),  # what `>` writes in Windows PowerShell
)


def read_text(path: Path) -> str:
    """The file's text, without a byte order mark and with Unix line ends."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except (OSError, ValueError) as error:  # ValueError: a name that no file can have
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is over 1 MiB, too large for a configuration file")
    return _decode(data, path).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes, path: Path) -> str:
    encoding = _encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise UsageError(f"{path} is not valid {encoding.upper()}: save it as UTF-8") from None
    # A legacy code page, such as GBK. We cannot tell which, but in a comment it does not matter.
    lines = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            lines.append(line.decode())
        except UnicodeDecodeError as error:
            readable = line[: error.start].decode()
            if not _ends_in_comment(readable):
                raise UsageError(f"{path}:{number}: this line is not UTF-8: save the file as UTF-8") from None
            lines.append(readable)
    return "\n".join(lines) + "\n"


def _encoding(data: bytes) -> str:
    for marks, encoding in _MARKS:
        if data.startswith(marks):
            return encoding
    # YAML's own rule for UTF-16 without a mark: the first character is ASCII.
    if data[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if data[1:2] == b"\0" else "utf-8"


def _ends_in_comment(text: str) -> bool:
    code, mark, _ = f" {text}".replace("\t", " ").partition(" #")
    return bool(mark) and code.count('"') % 2 == code.count("'") % 2 == 0
