"""On a torch without NCCL, whoever asks for NCCL gets Gloo."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from .imports import say

_ANNOUNCEMENT = (
    "backend nccl -> gloo: this torch has no NCCL.\n"
    "Gloo copies through host memory and is slower. DDP works on it; pipeline parallelism "
    "(send and recv on GPUs) does not, and FSDP and ZeRO may not. --safe-keep backend turns this off."
)


@functools.lru_cache(maxsize=1)
def _announce() -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        say(_ANNOUNCEMENT)


def _nothing_serves_nccl() -> bool:
    """Asked at each call: Ascend's transfer_to_npu and its kin take NCCL's name only after torch's import."""
    torch = sys.modules["torch"]
    c10d = torch.distributed.distributed_c10d
    if torch.distributed.is_nccl_available() or c10d.is_nccl_available():
        return False
    if "NCCL" in getattr(c10d.Backend, "_plugins", ()):
        return False
    # Gloo cannot carry these devices' tensors, so their own backend or torch's own error is of more use.
    out_of_tree = getattr(torch._C, "_get_privateuse1_backend_name", str)()
    devices = (getattr(torch, name, None) for name in ("xpu", "hpu", "npu", out_of_tree))
    return not any(getattr(device, "is_available", bool)() for device in devices)


def _gets_gloo(backend: object, is_world: bool = False) -> bool:
    """Given no backend for the world, torch leaves CUDA tensors to NCCL."""
    by_default = is_world and backend is None and sys.modules["torch"].cuda.is_available()
    if (by_default or re.search(r"\bnccl\b", str(backend), re.IGNORECASE)) and _nothing_serves_nccl():
        _announce()
        return True
    return False


def _editing(function: Callable[..., Any], edit: Callable[[dict[str, Any]], bool]) -> Callable[..., Any]:
    """`edit` gets the arguments by name, and returns whether it has changed them."""
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def patched(*args: Any, **kwargs: Any) -> Any:
        named = {**dict(zip(names, args)), **kwargs}  # noqa: B905 (Python 3.9 has no `strict`)
        if len(named) == len(args) + len(kwargs) and edit(named):
            return function(**named)
        return function(*args, **kwargs)

    return patched


def patch_torch(c10d: Any) -> None:
    if c10d.is_nccl_available():
        return

    def choose(is_world: bool, named: dict[str, Any]) -> bool:
        if not _gets_gloo(named.get("backend"), is_world):
            return False
        named["backend"] = "gloo"
        named.pop("pg_options", None)
        named.pop("device_id", None)
        return True

    def drop_devices(named: dict[str, Any]) -> bool:  # Gloo rejects them on torch 2.0
        return bool(_announce.cache_info().currsize) and named.pop("device_ids", None) is not None

    c10d.init_process_group = _editing(c10d.init_process_group, functools.partial(choose, True))
    c10d.new_group = _editing(c10d.new_group, functools.partial(choose, False))
    c10d.barrier = _editing(c10d.barrier, drop_devices)


def patch_accelerate(state: Any) -> None:
    """It picks its collectives by the backend that it believes it has."""
    create, choose = state.PartialState.__init__, getattr(state.PartialState, "_prepare_backend", None)
    if choose is None or not state.torch.distributed.is_available():
        return

    @functools.wraps(create)
    def create_on_gloo(*args: Any, **kwargs: Any) -> None:
        # It raises an error if a backend that was asked for, as by --ddp_backend, is not the one chosen.
        if _gets_gloo(kwargs.get("backend")):
            kwargs["backend"] = "gloo"
        create(*args, **kwargs)

    @functools.wraps(choose)
    def choose_gloo(*args: Any, **kwargs: Any) -> Any:
        backend, *rest = choose(*args, **kwargs)
        return ("gloo" if _gets_gloo(backend) else backend, *rest)

    state.PartialState.__init__ = create_on_gloo
    state.PartialState._prepare_backend = choose_gloo
