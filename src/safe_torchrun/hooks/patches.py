"""For torch builds without NCCL or libuv: patches applied to torch and accelerate as they are imported."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ANNOUNCEMENT = (
    "[safe-torchrun] backend nccl -> gloo: this torch has no NCCL.\n"
    "[safe-torchrun] Gloo copies through host memory and is slower. DDP works on it; pipeline parallelism "
    "(send and recv on GPUs) does not, and FSDP and ZeRO may not. --safe-keep backend turns this off.\n"
)


def install(wanted: Sequence[str]) -> None:
    patches: dict[str, Callable[[Any], None]] = {}
    if "gloo" in wanted:
        patches["torch.distributed.distributed_c10d"] = _gloo_in_torch
        patches["accelerate.state"] = _gloo_in_accelerate
    if "libuv" in wanted:
        patches["torch.distributed.rendezvous"] = _no_libuv
    sys.meta_path.insert(0, _AfterImport(patches))


class _AfterImport:
    """Finds nothing itself: it has the other finders' loaders call a patch when they are done."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                self._patches[name](module)

        loader.exec_module = execute_and_patch
        return spec


@functools.lru_cache(maxsize=1)
def _announce() -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        os.write(2, _ANNOUNCEMENT.encode())


def _gloo_in_torch(c10d: Any) -> None:
    if c10d.is_nccl_available():
        return

    def on_gloo(function: Callable[..., Any], position: int, is_world: bool) -> Callable[..., Any]:
        @functools.wraps(function)
        def patched(*args: Any, **kwargs: Any) -> Any:
            backend = args[position] if len(args) > position else kwargs.get("backend")
            # Left to itself, torch would give CUDA tensors to NCCL.
            by_default = backend is None and is_world and c10d.torch.cuda.is_available()
            if "nccl" not in str(backend).lower() and not by_default:
                return function(*args, **kwargs)
            _announce()
            kwargs = {
                name: value for name, value in kwargs.items() if name not in ("pg_options", "device_id")
            }
            if len(args) > position:
                return function(*args[:position], "gloo", *args[position + 1 :], **kwargs)
            return function(*args, **{**kwargs, "backend": "gloo"})

        return patched

    def without_devices(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if _announce.cache_info().currsize:
                kwargs.pop("device_ids", None)  # Gloo rejects it on torch 2.0
            return function(*args, **kwargs)

        return patched

    c10d.init_process_group = on_gloo(c10d.init_process_group, 0, is_world=True)
    c10d.new_group = on_gloo(c10d.new_group, 2, is_world=False)
    c10d.barrier = without_devices(c10d.barrier)


def _gloo_in_accelerate(state: Any) -> None:
    """It picks its collectives by the backend that it believes it has."""
    choose = getattr(state.PartialState, "_prepare_backend", None)
    if choose is None:
        return

    @functools.wraps(choose)
    def patched(*args: Any, **kwargs: Any) -> Any:
        backend, *rest = choose(*args, **kwargs)
        if backend == "nccl" and not state.torch.distributed.is_nccl_available():
            _announce()
            backend = "gloo"
        return (backend, *rest)

    state.PartialState._prepare_backend = patched


def _no_libuv(rendezvous: Any) -> None:
    """USE_LIBUV=0 does not reach torchrun's own store, so the default has to change in the class."""
    create = rendezvous.TCPStore.__init__

    def patched(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **{**kwargs, "use_libuv": False})

    rendezvous.TCPStore.__init__ = patched
