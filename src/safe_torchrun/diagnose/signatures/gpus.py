"""The GPUs of one node, and the paths between them."""

from safe_torchrun.diagnose.signature import Signature, Weight

SIGNATURES = (
    Signature(
        "invalid-device",
        "gpus",
        Weight.CERTAIN,
        (
            "invalid device ordinal",
            "hipErrorInvalidDevice",
            "device >= 0 && device < num_gpus",
            "AssertionError: Invalid device id",
            "device_id*is out of range",
            "GPU device may be out of range",
        ),
        cause="A process asked for a GPU that it cannot see: there are more processes than visible GPUs.",
        fix="Lower --nproc-per-node to the number of GPUs, or widen CUDA_VISIBLE_DEVICES. Choose the "
        "device by LOCAL_RANK, not RANK.",
        remedies=("fewer-processes",),
    ),
    Signature(
        "duplicate-gpu",
        "gpus",
        Weight.CERTAIN,
        ("Duplicate GPU detected", "Multiple Ranks are using the same GPU", "rank*both on CUDA device"),
        cause="Two ranks use the same GPU.",
        fix="Start no more processes than there are GPUs, and call torch.cuda.set_device(LOCAL_RANK) "
        "before the first collective. If the ranks are on different machines, give each machine its "
        "own NCCL_HOSTID.",
        remedies=("fewer-processes",),
    ),
    Signature(
        "no-gpu",
        "gpus",
        Weight.CERTAIN,
        (
            "no GPUs found",
            "No CUDA GPUs are available",
            "No HIP GPUs are available",
            "no CUDA-capable device is detected",
            "no ROCm-capable device is detected",
            "Error: Found no NVIDIA driver",
            "ValueError: Cuda is not available",
        ),
        cause="The process sees no GPU.",
        fix="Check nvidia-smi on that node, CUDA_VISIBLE_DEVICES, the scheduler's GPU request, and --gpus "
        "all for Docker.",
        unless=("Warning",),
    ),
    Signature(
        "gpu-unusable",
        "gpus",
        Weight.CERTAIN,
        (
            "busy or unavailable",
            "uncorrectable ECC error",
            "uncorrectable NVLink error",
            "GPU has fallen off the bus",
            "GPU is lost",
            "Unable to determine the device handle",
            "system not yet initialized",
        ),
        cause="A GPU is held by another process in exclusive mode, is faulty, or is waiting for the fabric "
        "manager.",
        fix="Look at nvidia-smi and at Xid lines in dmesg. On NVSwitch machines, start the "
        "nvidia-fabricmanager that matches the driver.",
    ),
    Signature(
        "nvml",
        "gpus",
        Weight.LIKELY,
        (
            "Failed to open libnvidia-ml.so",
            "nvmlInit*failed",
            "nvmlDeviceGetHandleByPciBusId*failed",
            "nvmlDeviceGetHandleByIndex*failed",
            "Failed to initialize NVML",
        ),
        cause="NCCL cannot ask the driver about the GPUs.",
        fix="Make nvidia-smi work where the job runs. A container needs the NVIDIA runtime with its "
        "utility capability.",
    ),
    Signature(
        "dataloader-shm",
        "shm",
        Weight.CERTAIN,
        (
            "DataLoader worker*Bus error",
            "insufficient shared memory",
            "out of shared memory",
            "unable to write to file </torch_",
            "unable to allocate shared memory",
            "unable to open shared memory object",
        ),
        cause="The data loader's workers ran out of shared memory. No NCCL setting changes that.",
        fix="Enlarge /dev/shm (docker run --shm-size=8g, or --ipc=host), or use fewer workers.",
        unless=("triton", "out of resource"),
    ),
    Signature(
        "shm-full",
        "shm",
        Weight.PRECISE,
        (
            "Error while creating shared memory segment",
            "posix_fallocate failed",
            "failed to extend /dev/shm",
            "/dev/shm/nccl*No space left on device",
            "Call to shm_open failed",
        ),
        cause="NCCL could not create its shared memory: /dev/shm is full or too small. Docker's default is "
        "64 MB.",
        fix="Enlarge /dev/shm (docker run --shm-size=1g, or --ipc=host; in Kubernetes, an emptyDir with "
        "medium Memory).",
        remedies=("shm",),
    ),
    Signature(
        "shm-attach",
        "shm",
        Weight.SETUP,
        (
            "Error while attaching to shared memory segment",
            "failed to open /dev/shm/nccl",
            "open*/dev/shm/nccl*failed",
        ),
        cause="A rank cannot open another's shared memory. It was deleted, or two machines look like one to "
        "NCCL.",
        fix="Set RemoveIPC=no in systemd's logind.conf. Give cloned machines different host names or "
        "NCCL_HOSTID values.",
        remedies=("shm",),
    ),
    # Without remedies: a truncated memory-mapped file ends a process in the same way.
    Signature(
        "bus-error",
        "shm",
        Weight.LIKELY,
        (
            "exitcode: -7)",
            "exitcode : -7 (",
            "Signal 7 (SIGBUS)",
            "Bus error",
            "signal SIGBUS",
            "return code = -7",
        ),
        cause="A process touched mapped memory that does not exist, most often because /dev/shm is full.",
        fix="Enlarge /dev/shm (docker run --shm-size=1g, or --ipc=host). Otherwise look for a mapped data "
        "file that changed.",
    ),
    Signature(
        "nvls",
        "gpu-link",
        Weight.PRECISE,
        (
            "nvls.cc*Cuda failure",
            "Failed to bind NVLink SHARP",
            "NVLS*Multicast memory*CUDA error",
            "WARN*cuMulticastCreate",
            "Disable NVLS (NCCL_NVLS_ENABLE=0)",
        ),
        cause="NVLink SHARP could not be set up. The fabric manager or an NVSwitch is usually in a bad "
        "state.",
        fix="Restart nvidia-fabricmanager and reset the GPUs, or reboot.",
        remedies=("nvls",),
        unless=("out of memory", "NCCL INFO"),
    ),
    Signature(
        "mnnvl",
        "gpu-link",
        Weight.PRECISE,
        ("MNNVL*is available but not", "MNNVL is not supported on this system", "mnnvl.cc*Cuda failure"),
        cause="The GPUs offer NVLink between nodes, but it does not work.",
        fix="Check the nvidia-imex service and /dev/nvidia-caps-imex-channels on every node.",
        remedies=("mnnvl",),
    ),
    Signature(
        "cumem-host",
        "gpu-link",
        Weight.PRECISE,
        ("shm.cc*Cuda failure", "cuMemHostAlloc*failed", "ncclCuMemHostAlloc*Cuda failure"),
        cause="NCCL could not share host memory through the cuMem interface, which needs NUMA support.",
        fix="Give the container the SYS_NICE capability, or update to NCCL 2.26.5, which checks this itself.",
        remedies=("cumem-host", "cumem"),
        unless=("out of memory", "illegal memory access"),
    ),
    Signature(
        "cumem",
        "gpu-link",
        Weight.SETUP,
        (
            "alloc.h*Cuda failure",
            "ncclProxyClientGetFd call to",
            "ncclProxyCallBlockingUDS call to",
            "WARN UDS:",
        ),
        cause="NCCL could not allocate or share memory through the cuMem interface. Virtual machines, WSL2 "
        "and some containers lack it.",
        fix="Update the driver and NCCL.",
        remedies=("cumem-host", "cumem"),
        unless=(
            "out of memory",
            "illegal memory access",
            "device-side assert",
            "launch failure",
            "peer access",
        ),
    ),
    Signature(
        "p2p",
        "gpu-link",
        Weight.SETUP,
        (
            "failed to peer with device",
            "cudaIpcGetMemHandle failed",
            "cudaIpcOpenMemHandle failed",
            "hipIpcGetMemHandle",
            "hipIpcOpenMemHandle",
            "peer mapping resources exhausted",
            "peer access has not been enabled",
            "failed to open CUDA IPC handle",
        ),
        cause="The GPUs claim peer-to-peer access, but cannot map each other's memory.",
        fix="Turn off PCI ACS and the IOMMU, or update the driver. On ROCm, try "
        "HSA_ENABLE_IPC_MODE_LEGACY=0.",
        remedies=("p2p",),
        unless=("out of memory",),
    ),
    Signature(
        "peer-access",
        "gpu-link",
        Weight.SETUP,
        ("peer access is not supported",),
        cause="NCCL tried to share memory between two GPUs that have no peer-to-peer access.",
        fix="Update the driver and NCCL. GeForce cards have no peer-to-peer access, though some drivers "
        "claim it.",
        remedies=("p2p", "cumem-host"),
    ),
    Signature(
        "p2p-mapping",
        "gpu-link",
        Weight.SETUP,
        ("p2p.cc*Cuda failure", "p2p.cc*HIP failure"),
        cause="A CUDA call failed while NCCL mapped one GPU's memory into another's.",
        fix="Update the driver and NCCL, and turn off PCI ACS and the IOMMU.",
        remedies=("cumem", "p2p"),
        unless=("out of memory", "illegal memory access", "device-side assert", "launch failure"),
    ),
    Signature(
        "rtx-40",
        "gpu-link",
        Weight.CERTAIN,
        ("series doesn't support faster communication",),
        cause="accelerate refuses to run on several RTX 40 cards until peer-to-peer and InfiniBand are both "
        "turned off.",
        fix="Set both NCCL_P2P_DISABLE=1 and NCCL_IB_DISABLE=1, or update the driver to 550.40.07 or later.",
        remedies=("p2p",),
    ),
    Signature(
        "nvlink-down",
        "gpu-link",
        Weight.SETUP,
        ("P2P is disabled between NVLINK connected GPUs", "Invalid access of peer GPU memory over nvlink"),
        cause="NVLink joins these GPUs but does not work, which points to the hardware.",
        fix="Check nvidia-smi nvlink --status and Xid lines in dmesg, then reset the GPUs.",
    ),
    Signature(
        "no-transport",
        "gpu-link",
        Weight.SETUP,
        ("No transport found for",),
        cause="NCCL has no way left to connect two ranks: too many transports are turned off.",
        fix="Unset NCCL_P2P_DISABLE, NCCL_SHM_DISABLE and NCCL_NET, also in nccl.conf.",
    ),
)
