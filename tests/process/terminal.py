"""A pseudo-terminal, and the person at it."""

import contextlib
import fcntl
import os
import struct
import sys
import termios

from .jobs import until

CTRL_C, CTRL_BACKSLASH, CTRL_Z = "\x03", "\x1c", "\x1a"

_TAKE_CONTROL = (
    f"import fcntl, os, sys; fcntl.ioctl(0, {termios.TIOCSCTTY}); os.execvp(sys.argv[1], sys.argv[1:])"
)


class Terminal:
    def __init__(self):
        self._keyboard, self.device = os.openpty()
        self._shown = b""
        os.set_blocking(self._keyboard, False)
        self.resize(80, 24)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.screen())  # pytest shows this only for a failed test
        self.hang_up()
        os.close(self.device)

    def start(self, host, command, **streams):
        """Start the command in the foreground, with this as its controlling terminal."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device) | streams
        return host.start([sys.executable, "-ISc", _TAKE_CONTROL, *command], **streams)

    def screen(self):
        with contextlib.suppress(BlockingIOError):
            while self._keyboard is not None:
                self._shown += os.read(self._keyboard, 1 << 16)
        return self._shown.decode(errors="backslashreplace")

    def wait_for(self, text):
        until(lambda: text in self.screen())

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def resize(self, columns, rows):
        fcntl.ioctl(self._keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def hang_up(self):
        keyboard, self._keyboard = self._keyboard, None
        if keyboard is not None:
            os.close(keyboard)
