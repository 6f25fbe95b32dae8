"""Reading kernel files that may be absent or unreadable, as they often are in containers."""

from pathlib import Path


def read(path: Path | str) -> str:
    try:
        return Path(path).read_text("utf-8", "replace").strip()
    except OSError:
        return ""


def entries(folder: Path | str) -> list[Path]:
    try:
        return sorted(Path(folder).iterdir())
    except OSError:
        return []
