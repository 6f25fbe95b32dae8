"""For torch builds without NCCL or libuv: patches applied to torch and accelerate as they are imported."""

from __future__ import annotations

from .imports import after_import

TYPE_CHECKING = False  # as in imports.py
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any


def install(wanted: Sequence[str]) -> None:
    patches: dict[str, Callable[[Any], None]] = {}
    if "gloo" in wanted:
        patches["torch.distributed.distributed_c10d"] = _gloo_in_torch
        patches["accelerate.state"] = _gloo_in_accelerate
    if "libuv" in wanted:
        patches["torch.distributed.rendezvous"] = _no_libuv
    after_import(patches)


def _gloo_in_torch(c10d: Any) -> None:
    from . import gloo

    gloo.patch_torch(c10d)


def _gloo_in_accelerate(state: Any) -> None:
    from . import gloo

    gloo.patch_accelerate(state)


def _no_libuv(rendezvous: Any) -> None:
    """USE_LIBUV=0 does not reach torchrun's own store, so the default has to change in the class."""
    create = rendezvous.TCPStore.__init__

    def patched(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **{**kwargs, "use_libuv": False})

    rendezvous.TCPStore.__init__ = patched
