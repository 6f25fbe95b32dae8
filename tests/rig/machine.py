"""What the rig needs from the real machine, and the error for when it is not there."""

import functools
import os
import shutil
import sys
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
CACHE = REPO / ".cache"

# An ordinary user's PATH lacks the sbin folders, where ip and nft live.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Unavailable(Exception):
    """This machine cannot host what was asked for. Tests skip with the message as the reason."""


@functools.cache
def program(name: str) -> str:
    """The full path of a system program."""
    path = shutil.which(name, path=f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}")
    if path is None:
        raise Unavailable(f"{name} is not installed")
    return path


def cached(name: str) -> Path:
    """A download of scripts/fetch, such as nccl-2.20.5 or torch-2.3."""
    if not (CACHE / name).is_dir():
        raise Unavailable(f".cache/{name} is missing: scripts/fetch {name} downloads it")
    return CACHE / name


def search_path(torch: str | None) -> str:
    """A host's PATH: the chosen torch, or RIG_TORCH's, then this interpreter's programs."""
    torch = torch or os.environ.get("RIG_TORCH")
    first = [str(cached(f"torch-{torch}") / "bin")] if torch else []
    return ":".join([*first, os.path.dirname(sys.executable), SYSTEM_PATH])
