"""Under `safe-launch run`: a Python that was started to be a launcher becomes our wrapper instead."""

from __future__ import annotations

import os
import sys

PYTHON_VARIABLE = "SAFE_TORCHRUN_PYTHON"  # one that has safe-torchrun installed

# By script or module: the launcher, and the words that must follow for it to be a launch.
_LAUNCHERS = {
    "torchrun": ("torchrun", []),
    "torch.distributed.run": ("torchrun", []),
    "torch.distributed.launch": ("torchrun", []),
    "accelerate": ("accelerate", ["launch"]),
    "accelerate.commands.accelerate_cli": ("accelerate", ["launch"]),
    "accelerate-launch": ("accelerate", []),
    "accelerate.commands.launch": ("accelerate", []),
}


def catch() -> None:
    # sys.argv has the script's arguments by now, but under -m not yet the module's name.
    whole, arguments = _command_line(), list(getattr(sys, "argv", [""]))[1:]
    head = whole[1 : len(whole) - len(arguments)]
    if not head:
        return
    if sys.argv[0] == "-m":
        name = head[-1].partition("m")[2] if head[-1].startswith("-") else head[-1]
    else:
        name = os.path.basename(sys.argv[0])
        for suffix in (".exe", "-script.py"):
            name = name[: -len(suffix)] if name.endswith(suffix) else name

    if name in ("llamafactory-cli", "lmf", "llamafactory.cli") and arguments[:1] == ["train"]:
        _make_llama_factory_launch()
    launcher, lead = _LAUNCHERS.get(name, ("", []))
    if launcher and arguments[: len(lead)] == lead:
        program = [sys.executable, *head, *lead]
        _become([launcher, str(len(program)), *program, *arguments[len(lead) :]])


def _command_line() -> list[str]:
    if hasattr(sys, "orig_argv"):
        return sys.orig_argv
    try:  # before Python 3.10
        with open("/proc/self/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
    except OSError:
        return []


def _make_llama_factory_launch() -> None:
    """With at most one GPU it skips torchrun, whatever NNODES says."""
    nnodes = os.environ.get("NNODES", "1")
    if nnodes.isdigit() and int(nnodes) > 1 and "FORCE_TORCHRUN" not in os.environ:
        os.environ["FORCE_TORCHRUN"] = "1"
        reason = f"otherwise each of the {nnodes} nodes could train alone"
        os.write(2, f'[safe-torchrun] FORCE_TORCHRUN -> "1": {reason}\n'.encode())


def _become(arguments: list[str]) -> None:
    python = os.environ.get(PYTHON_VARIABLE)
    if not python:
        return
    # Not -m, which would put the job's folder first on the wrapper's own import path.
    start = "import sys; sys.path[:1] = filter(None, sys.path[:1]); "
    start += "from safe_torchrun.cli.caught import main; main()"
    argv = [python, "-c", start, *arguments]
    try:
        if sys.platform == "win32":  # whose exec returns to the caller at once
            import signal
            import subprocess

            signal.signal(signal.SIGINT, lambda *_: None)
            os._exit(subprocess.call(argv))
        os.execv(python, argv)
    except OSError as error:
        os.write(
            2, f"[safe-torchrun] warning: launching without it, since {python} fails: {error}\n".encode()
        )
