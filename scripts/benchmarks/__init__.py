"""Each benchmark takes the number of runs, and yields lines of results."""

import os
import statistics
from collections.abc import Sequence

from tests.rig import Host


def spread(values: Sequence[float], unit: str = "s", digits: int = 2) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} {unit} ({low:.{digits}f} to {high:.{digits}f})"


def stand_in_for_torchrun(host: Host, script: str) -> None:
    """Where only the wrapper is measured, torchrun's seconds of importing would be noise."""
    host.write("~/bin/torchrun", f"#!/bin/sh\n{script}\n")
    host.path("~/bin/torchrun").chmod(0o755)
    host.env["PATH"] = f"{host.home / 'bin'}{os.pathsep}{host.env['PATH']}"
