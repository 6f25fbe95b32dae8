"""Runs as a Python starts, but only where SAFE_TORCHRUN_HOOKS names some hooks."""

import os
import sys

VARIABLE = "SAFE_TORCHRUN_HOOKS"


def install() -> None:
    # Both the .pth file and sitecustomize may lead here, each with a copy of this module.
    if hasattr(sys, "_safe_torchrun_hooked"):
        return
    vars(sys)["_safe_torchrun_hooked"] = True
    wanted = os.environ.get(VARIABLE, "").split(",")
    if "catch" in wanted:
        from . import catch

        catch.catch()
    if "gloo" in wanted or "libuv" in wanted:
        from . import patches

        patches.install(wanted)
