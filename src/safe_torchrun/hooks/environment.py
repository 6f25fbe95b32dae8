"""The variables that switch the hooks on in a child's Python, or off again."""

import os
import site
from collections.abc import Collection, Mapping

from safe_torchrun.hooks.catch import PYTHON_VARIABLE
from safe_torchrun.hooks.session import SESSION_VARIABLE
from safe_torchrun.hooks.startup import VARIABLE

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def hook_variables(
    hooks: Collection[str], environ: Mapping[str, str], everywhere: bool
) -> dict[str, str | None]:
    """None unsets. Our own Python has the .pth file; for `everywhere`, PYTHONPATH must bring the hooks."""
    old = environ.get("PYTHONPATH")
    folders = [folder for folder in old.split(os.pathsep) if folder != _SITE] if old else []
    if hooks and (everywhere or not _has_pth()):
        folders.insert(0, _SITE)
    return {
        VARIABLE: ",".join(hooks) or None,
        "PYTHONPATH": os.pathsep.join(folders) if folders else None if old else old,
        PYTHON_VARIABLE: None,
        SESSION_VARIABLE: None,
    }


def _has_pth() -> bool:
    folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    return any(os.path.exists(os.path.join(folder, "safe_torchrun_hooks.pth")) for folder in folders)
