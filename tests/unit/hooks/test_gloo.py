"""The Gloo hook on a stand-in for torch, which vendors' packages patch as they patch the real one."""

import sys
from types import SimpleNamespace

import pytest

from safe_torchrun.hooks import gloo


def device(available):
    return SimpleNamespace(is_available=lambda: available)


@pytest.fixture
def torch(monkeypatch):
    """A CUDA build without NCCL. Its functions return what they were given."""
    c10d = SimpleNamespace(
        is_nccl_available=lambda: False,
        Backend=SimpleNamespace(_plugins={}),
        init_process_group=lambda backend=None, pg_options=None, device_id=None: (backend, device_id),
        new_group=lambda ranks=None, timeout=None, backend=None, pg_options=None: (backend, pg_options),
        barrier=lambda group=None, async_op=False, device_ids=None: device_ids,
    )
    gloo.patch_torch(c10d)
    distributed = SimpleNamespace(distributed_c10d=c10d, **vars(c10d))
    torch = SimpleNamespace(
        distributed=distributed, cuda=device(True), xpu=device(False), _C=SimpleNamespace()
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    gloo._announce.cache_clear()
    return torch


@pytest.mark.parametrize("backend", ["nccl", "NCCL", "cpu:gloo,cuda:nccl", None])
def test_nccl_becomes_gloo_without_the_arguments_that_only_nccl_takes(torch, capfd, backend):
    dist = torch.distributed
    assert dist.init_process_group(backend, device_id=0) == ("gloo", None)
    assert dist.new_group([0], None, "nccl", "options") == ("gloo", None)
    assert dist.barrier(None, False, [0]) is None
    assert capfd.readouterr().err.count("nccl -> gloo") == 1


@pytest.mark.parametrize("backend", ["gloo", "mpi", "hccl", "xccl", "cpu:gloo,npu:hccl", "ncclx"])
def test_another_backend_is_left_alone(torch, capfd, backend):
    assert torch.distributed.init_process_group(backend, device_id=0) == (backend, 0)
    assert torch.distributed.new_group() == (None, None)
    assert torch.distributed.barrier(device_ids=[0]) == [0]
    assert capfd.readouterr().err == ""


def transfer_to_npu(torch):
    """It renames the backend of a new group below our patch, so ours must let "nccl" through."""
    torch.distributed.is_nccl_available = lambda: True


def intel_gpu(torch):
    torch.xpu = device(True)


def out_of_tree_device(torch):
    torch._C._get_privateuse1_backend_name, torch.musa = lambda: "musa", device(True)


def plugin_named_nccl(torch):
    torch.distributed.distributed_c10d.Backend._plugins["NCCL"] = object()


@pytest.mark.parametrize("vendor", [transfer_to_npu, intel_gpu, out_of_tree_device, plugin_named_nccl])
def test_a_backend_that_stands_in_for_nccl_gets_every_call_as_it_was_made(torch, capfd, vendor):
    vendor(torch)
    assert torch.distributed.init_process_group("nccl", device_id=0) == ("nccl", 0)
    assert torch.distributed.init_process_group() == (None, None)
    assert torch.distributed.new_group(backend="nccl", pg_options="options") == ("nccl", "options")
    assert torch.distributed.barrier(device_ids=[0]) == [0]
    assert capfd.readouterr().err == ""


def test_a_wrong_call_gets_the_functions_own_error(torch):
    with pytest.raises(TypeError, match="multiple values"):
        torch.distributed.init_process_group("nccl", backend="nccl")
