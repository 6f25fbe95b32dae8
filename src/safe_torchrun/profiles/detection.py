"""Whether a profile fits this machine, from local files and variables alone."""

import glob
import os
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

# What we look at is a line in /sys or /proc, whose files hold at most a page.
_MAX_CHARACTERS = 4096


class Machine(NamedTuple):
    environ: Mapping[str, str]
    platform: str = sys.platform
    root: str = ""  # a directory that stands in for /


class Rule(NamedTuple):
    """One way to recognise a site. Every condition that it has must hold."""

    platform: str  # a value of sys.platform
    variable: str  # set, and not empty
    absent: str  # a glob that matches nothing
    path: str  # a glob that matches something
    files: Mapping[str, str]  # in one and the same match of `path`: file name -> regular expression

    def holds(self, machine: Machine) -> bool:
        if self.platform and self.platform != machine.platform:
            return False
        if self.variable and not machine.environ.get(self.variable):
            return False
        if not (self.path or self.absent):
            return True
        if machine.platform == "win32":  # /sys would be C:\sys, or a look-up on a network drive
            return False
        root = glob.escape(machine.root)
        if self.absent and any(glob.iglob(root + self.absent)):
            return False
        return not self.path or any(map(self._has_files, glob.iglob(root + self.path)))

    def _has_files(self, directory: str) -> bool:
        return all(_matches(os.path.join(directory, name), pattern) for name, pattern in self.files.items())


def _matches(path: str, pattern: str) -> bool:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return re.search(pattern, file.read(_MAX_CHARACTERS)) is not None
    except OSError:  # sysfs also fails reads of files that exist
        return False
