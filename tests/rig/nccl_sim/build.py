"""Compiles the stand-in libraries into .cache, when first needed and when their source changes."""

import functools
import hashlib
import platform
import subprocess
import tempfile
from pathlib import Path

from ..machine import CACHE, Unavailable, program

HERE = Path(__file__).parent


@functools.cache
def library(source: str, *names: str) -> Path:
    """A folder for LD_LIBRARY_PATH in which the compiled source goes by each of these names."""
    if platform.machine() != "x86_64":
        raise Unavailable("the NCCL simulator patches x86-64 code")
    digest = hashlib.sha256((HERE / source).read_bytes() + repr(names).encode()).hexdigest()[:12]
    folder = CACHE / "simulator" / f"{Path(source).stem}-{digest}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Test processes build at the same time, so a folder appears whole or not at all.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            built = Path(scratch, "built")
            built.mkdir()
            compile_library(HERE / source, built / names[0])
            for alias in names[1:]:
                (built / alias).symlink_to(names[0])
            try:
                built.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return folder


def compile_library(source: Path, output: Path) -> None:
    command = [program("gcc"), "-O1", "-shared", "-fPIC", str(source), "-o", str(output)]
    if (versions := source.with_suffix(".map")).exists():
        command.append(f"-Wl,--version-script={versions}")
    done = subprocess.run(command, capture_output=True, text=True)
    if "infiniband/verbs.h: No such file" in done.stderr:
        raise Unavailable("libibverbs-dev is not installed")
    if done.returncode:
        raise RuntimeError(done.stderr)
