"""Where hooks/catch.py sends a launch: LAUNCHER, the length of its command, that command, its arguments."""

import functools
import os
from dataclasses import replace
from typing import NoReturn

from safe_torchrun.cli import safe_accelerate, safe_torchrun
from safe_torchrun.cli.entry import run_command
from safe_torchrun.launchers.program import program_in


def _caught(import_path: list[str], argv: list[str]) -> int:
    launcher, length, *rest = argv
    command, arguments = rest[: int(length)], rest[int(length) :]
    program = program_in(command, command[0], os.environ)
    if program.shares_our_python:
        program = replace(program, import_path=tuple(import_path))
    if launcher == "accelerate":
        return safe_accelerate.launch(arguments, program, caught=True)
    return safe_torchrun.torchrun(arguments, program)


def main(import_path: list[str]) -> NoReturn:
    """`import_path` is what this Python has under the job's PYTHONPATH."""
    run_command(functools.partial(_caught, import_path))
