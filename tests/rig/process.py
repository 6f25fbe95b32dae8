"""A command running on a test host."""

import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

# Only a hang should reach this: importing torch can take tens of seconds on a busy machine.
HANG_LIMIT = 120.0


class Process:
    """Output goes to files, so a command never blocks on it and an orphan cannot delay `wait`."""

    def __init__(
        self, label: str, argv: Sequence[str], env: Mapping[str, str], logs: Path, **streams: Any
    ) -> None:
        self.label = label
        self._stdout, self._stderr = logs.with_suffix(".out"), logs.with_suffix(".err")
        self.started = time.monotonic()
        self.ended: float | None = None
        with self._stdout.open("ab") as out, self._stderr.open("ab") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **streams}
            self.popen = subprocess.Popen(argv, env=env, start_new_session=True, **streams)
        self.pid = self.popen.pid
        self._kept: dict[Path, bytes] = {}
        self._reaper = threading.Thread(target=self._reap, daemon=True)
        self._reaper.start()

    def _reap(self) -> None:
        self.popen.wait()
        self.ended = time.monotonic()

    def _read(self, path: Path) -> str:
        data = self._kept[path] if self._kept else path.read_bytes()
        return data.decode(errors="surrogateescape")

    @property
    def stdout(self) -> str:
        return self._read(self._stdout)

    @property
    def stderr(self) -> str:
        return self._read(self._stderr)

    @property
    def status(self) -> int | None:
        """The exit status, minus the signal's number if one ended it, or None while it runs."""
        return None if self.ended is None else self.popen.returncode

    @property
    def seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.started

    def signal(self, number: int) -> None:
        if self.status is None:
            os.kill(self.pid, number)

    def wait(self, timeout: float = HANG_LIMIT) -> int:
        self._reaper.join(timeout)
        if self.status is None:
            raise TimeoutError(f"no exit within {timeout:g} s\n{self}")
        return self.status

    def wait_for(self, text: str, timeout: float = HANG_LIMIT) -> None:
        """Wait until the text shows on either stream."""
        deadline = time.monotonic() + timeout
        while True:
            hopeless = self.status is not None or time.monotonic() > deadline
            if text in self.stdout or text in self.stderr:
                return
            if hopeless:
                raise TimeoutError(f"never printed {text!r}\n{self}")
            time.sleep(0.02)

    def keep_output(self) -> None:
        """Keep the output readable after the cluster's folder has gone."""
        self._kept = {path: path.read_bytes() for path in (self._stdout, self._stderr)}

    def __str__(self) -> str:
        state = "running" if self.status is None else f"status {self.status}"
        text = f"=== {self.label} ({state}, {self.seconds:.1f} s)\n{self.stdout}--- stderr\n{self.stderr}"
        return text.encode(errors="backslashreplace").decode()
