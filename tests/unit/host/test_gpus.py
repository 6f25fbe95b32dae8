import os
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safe_torchrun.host.gpus import count_visible, find_gpus
from safe_torchrun.records.host import Gpus

UUIDS = ["GPU-aa11", "GPU-aa22", "GPU-bb33", "GPU-cc44"]
NVML = {
    "names": ["A100"] * 4,
    "uuids": UUIDS,
    "mig": False,
    "nvlink": True,
    "driver": "550.54",
    "cuda": 12040,
}
NO_NVIDIA = {"names": []}
COUNTS = {
    0: [
        *("", " ", "-1", "-", "all", "none", "NoDevFiles", '"0,1"', "[0,1]", "9,0"),
        *("0,0", "0,1,0", "00,0", "0,9,9", "GPU-aa", "GPU-bb,GPU-bb33"),
    ],
    1: [
        *("0,,1", "0,-1,1", "0,9,1", "0,GPU-bb", "0 1", "0;1", "+1"),
        *("GPU-bb,GPU-aa", "GPU-bb,0", "GPU-bb, GPU-cc"),
    ],
    2: ["0,1", "0, 1", "0,1,", "1gpu,2x", "GPU-aa11,GPU-bb"],
    4: [None],
    None: ["MIG-1234"],
}
ENTRIES = [*"01239", " 1", "01", "+2", "-1", "", "x", "3x", "GPU-", "GPU-aa", "GPU-bb", " GPU-cc", *UUIDS]


@pytest.mark.parametrize(("value", "count"), [(v, count) for count, values in COUNTS.items() for v in values])
def test_cuda_visible_devices(value, count):
    assert count_visible(value, UUIDS) == count


def test_the_count_is_torchs_own():
    cuda = pytest.importorskip("torch.cuda")

    @settings(max_examples=500, derandomize=True, database=None, deadline=None)
    @given(st.lists(st.sampled_from(ENTRIES), max_size=5).map(",".join))
    def check(value):
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=value):
            assert count_visible(value, UUIDS) == cuda._device_count_nvml()

    with mock.patch.multiple(cuda, _raw_device_count_nvml=lambda: 4, _raw_device_uuid_nvml=lambda: UUIDS):
        check()


def test_nvidia(tmp_path):
    gpus = find_gpus(NVML, {"CUDA_VISIBLE_DEVICES": "1,2"}, None, tmp_path)
    assert gpus == Gpus("nvidia", ("A100",) * 4, 2, listed=True, nvlink=True, driver="550.54", cuda=(12, 4))
    assert find_gpus(NVML, {"CUDA_VISIBLE_DEVICES": "1"}, "0,2,3", tmp_path).visible == 3
    assert find_gpus(NVML | {"mig": True}, {}, None, tmp_path).visible is None
    assert find_gpus(NO_NVIDIA, {"CUDA_VISIBLE_DEVICES": "0"}, None, tmp_path) == Gpus()


@pytest.fixture
def amd(tree):
    """A CPU and five GPUs, of which a container was given four."""
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {f"{nodes}/0/properties": "simd_count 0\ndrm_render_minor 0\n"}
    files |= {
        f"{nodes}/{n}/properties": f"simd_count 1216\ndrm_render_minor {127 + n}\n" for n in range(1, 6)
    }
    return tree(files | {f"dev/dri/renderD{minor}": "" for minor in range(128, 132)})


@pytest.mark.parametrize(
    ("environ", "visible"),
    [
        ({}, 4),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2"}, 3),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0,1,2"}, 1),
        ({"ROCR_VISIBLE_DEVICES": "2,3"}, 2),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1,2"}, 1),
        ({"ROCR_VISIBLE_DEVICES": "GPU-abcd"}, None),
    ],
)
def test_rocm(amd, environ, visible):
    gpus = find_gpus(NO_NVIDIA, environ, None, amd)
    assert (gpus.vendor, len(gpus.installed), gpus.visible, gpus.listed) == ("amd", 4, visible, bool(environ))


@pytest.mark.parametrize(("environ", "visible"), [({}, 3), ({"ASCEND_RT_VISIBLE_DEVICES": "0,1"}, 2)])
def test_ascend(tree, environ, visible):
    root = tree({f"dev/davinci{name}": "" for name in ("0", "1", "2", "_manager")})
    gpus = find_gpus(NO_NVIDIA, environ, None, root)
    assert (gpus.vendor, len(gpus.installed), gpus.visible) == ("ascend", 3, visible)


def test_a_failing_nvidia_driver_leaves_the_count_unknown_even_beside_a_radeon(amd):
    assert find_gpus({"problem": "GPU is lost"}, {}, None, amd) == Gpus(visible=None, problem="GPU is lost")
