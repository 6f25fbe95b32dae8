"""Schedulers, MPI, containers and cloud fabrics."""

from safe_torchrun.diagnose.case import RAISED, Case

CASES = (
    Case(
        "efa-registration",
        ("gpudirect", "register-memory"),
        line=("NET/OFI*RC: -22",),
        cause="libfabric refused to register GPU memory. EFA installers before 1.29.1 do so with NCCL 2.19 "
        "and later.",
        fix="Update the EFA installer and aws-ofi-nccl, or set FI_EFA_SET_CUDA_SYNC_MEMOPS=0. Otherwise "
        "check that nvidia-peermem is loaded.",
    ),
    Case(
        "efa-memory",
        (*RAISED, "plugin", "register-memory", "rdma-warning", "aborted", "worker-failed"),
        log=("Libfabric error*Cannot allocate memory", "NET/OFI*Cannot allocate memory"),
        area="rdma",
        cause="libfabric could not lock or allocate memory for the adapter.",
        fix="Raise the limit where the job runs: ulimit -l unlimited, or docker run --ulimit memlock=-1. On "
        "EFA, set FI_EFA_USE_HUGE_PAGE=0, and update the EFA installer.",
    ),
    Case(
        "libfabric-transfer",
        ("rdma-completion",),
        line=("NET/OFI", "Unresponsive receiver"),
        cause="A transfer through libfabric failed. At start-up the fabric does not carry traffic between "
        "these nodes; later, the peer has more likely died.",
        fix="Read the peer's log first. On EFA, the security group must allow all traffic to and from "
        "itself, and the nodes must share a zone. Then update libfabric and aws-ofi-nccl together.",
    ),
    Case(
        "libfabric-gave-up",
        (*RAISED, "rdma-warning", "aborted", "worker-failed"),
        log=("Unable to write to EQ",),
        area="rdma",
        cause="libfabric met an error that it could not pass on to NCCL, and ended the process.",
        fix="Read the other nodes' logs, since a peer may have died first. If it comes when the data loader "
        "forks its workers, set FI_EFA_FORK_SAFE=1 or start them with spawn. Then update the EFA installer.",
    ),
    Case(
        "tcpx-plugin",
        ("peer-gone", "nccl-error", "nccl-system-error", "unknown"),
        log=("WARN NET/FasTrak", "WARN NET/GPUDirectTCPX"),
        area="rdma",
        cause="The network plugin for Google Cloud's GPUDirect-TCPX failed.",
        fix="Read the peer's log, since it may have died first. Check that the receive-datapath manager "
        "runs beside the job, and that its release fits the plugin and NCCL. NCCL_NET=Socket on every node "
        "avoids the plugin, at a large cost in speed.",
    ),
    Case(
        "deepep-timeout",
        RAISED,
        line=("DeepEP error*timeout",),
        cause="DeepEP waited in vain for another rank's tokens.",
        fix="If it never worked between nodes, test NVSHMEM alone, and match its version and rdma-core's in "
        "the image to the host's driver. If it fails in mid-run, look for an earlier error on another rank.",
    ),
    Case(
        "mpi-slots",
        RAISED,
        line=("not enough slots available in the system",),
        area="ranks",
        cause="mpirun was asked for more processes than its hosts have slots.",
        fix="Give each host its number of GPUs (-H host:8, or slots=8 in the hostfile), or pass "
        "--oversubscribe. Under Slurm, raise --ntasks-per-node.",
    ),
    Case(
        "mpi-as-root",
        RAISED,
        line=("has detected an attempt to run as root",),
        cause="Open MPI refuses to run as root.",
        fix="Pass --allow-run-as-root to mpirun, or run the job as another user.",
    ),
    Case(
        "mpi-under-srun",
        RAISED,
        line=("appears to have been direct launched using", "OMPI was not built with SLURM"),
        cause="MPI was started by srun, and the two have no interface in common.",
        fix="Pass --mpi=pmix to srun (srun --mpi=list shows the choices), or start the job with mpirun or "
        "torchrun.",
    ),
    Case(
        "mpi-cannot-start",
        RAISED,
        line=(
            "unable to reliably start one or more daemons",
            "An error occurred in MPI_Init",
            "An error occurred in MPI_Init_thread",
        ),
        cause="MPI could not start its processes, or they could not reach each other.",
        fix="Install the same MPI at the same path on every node, and make ssh work between them without a "
        "prompt. Name the interface that joins them (--mca btl_tcp_if_include). If the job needs no MPI, "
        "start it with torchrun.",
    ),
    Case(
        "slurm-request",
        RAISED,
        line=(
            "Unable to create step for job",
            "Requested node configuration is not available",
            "Invalid generic resource",
            "step creation temporarily disabled, retrying",
            "Job credential expired",
            "Unable to allocate resources",
        ),
        cause="Slurm cannot give what was asked for.",
        fix="Compare the nodes, tasks, CPUs and GPUs with sinfo and, for srun, with the allocation. torchrun "
        "needs one task on each node, with all its GPUs. Start all nodes with one srun, not one for each "
        "node in a loop.",
    ),
    Case(
        "slurm-variable-missing",
        (*RAISED, "rank-not-set"),
        line=("KeyError: SLURM_",),
        area="ranks",
        cause="The script reads a variable of Slurm's that is not set.",
        fix="Under Slurm, start it with srun, and give the option that sets that variable, such as "
        "--ntasks-per-node. Elsewhere, turn off the script's Slurm mode (--launcher slurm, or Lightning's "
        "SLURMEnvironment), and start it with torchrun.",
    ),
    Case(
        "slurm-inherited",
        RAISED,
        line=("SLURM_MEM_PER_CPU*mutually exclusive", "CPU binding outside of job step allocation"),
        cause="srun took over settings from an outer allocation, which do not fit this job.",
        fix="Submit the job from a login shell rather than from inside another job, or unset the SLURM_ "
        "variables that the message is about. For the CPU binding, pass --cpu-bind=none.",
    ),
    Case(
        "pod-evicted",
        RAISED,
        line=("The node was low on resource",),
        cause="Kubernetes evicted the pod, because its node ran short of the resource that the line names.",
        fix="Request that resource for the pod. For ephemeral-storage, put checkpoints and caches (HF_HOME) "
        "on a volume.",
    ),
    Case(
        "etcd-rendezvous",
        RAISED,
        line=("Connection to etcd failed", "rendezvous backend etcd*is not registered"),
        cause="The launcher cannot use etcd for its rendezvous.",
        fix="Use --rdzv-backend c10d, which needs no server. For etcd, install python-etcd and start the "
        "server with --enable-v2.",
    ),
    Case(
        "docker-without-gpus",
        RAISED,
        line=("could not select device driver",),
        area="gpus",
        cause="Docker has no runtime for GPUs.",
        fix="Install nvidia-container-toolkit, run nvidia-ctk runtime configure --runtime=docker, and "
        "restart Docker.",
    ),
    Case(
        "store-of-another-job",
        RAISED,
        line=("Stop_waiting response is expected",),
        area="port",
        cause="The store's answer was not the one expected. Most often another job holds the master port, or "
        "a node runs another torch.",
        fix="Choose another --master-port on every node, and end leftover workers. Install the same torch "
        "on all.",
    ),
    Case(
        "local-rank-differs",
        RAISED,
        line=("Mismatch in local rank setting",),
        cause="The script's local_rank argument differs from the LOCAL_RANK that the launcher set. torchrun "
        "passes no such argument.",
        fix='Set args.local_rank from int(os.environ["LOCAL_RANK"]), or start the job with deepspeed.',
    ),
    Case(
        "one-process-many-gpus",
        RAISED,
        line=(
            "device_ids can only be None or contain a single element",
            "Tensors must be on distinct GPU devices",
            "Tensor list mustn't be larger than",
        ),
        cause="One process gave DDP or a collective several GPUs. Each process must use one.",
        fix="Start one process for each GPU with torchrun, call torch.cuda.set_device(LOCAL_RANK), and pass "
        "device_ids=[LOCAL_RANK].",
    ),
    Case(
        "port-from-kubernetes",
        RAISED,
        line=("invalid literal for int() with base 10: tcp://",),
        cause="A variable that should hold a port holds a URL. Kubernetes sets NAME_PORT so for every "
        "service, such as one called master.",
        fix="Set that variable to a number yourself, rename the service, or set enableServiceLinks to false "
        "for the pod.",
    ),
    Case(
        "python-as-script",
        RAISED,
        line=("source code*cannot contain null bytes", "Non-UTF-8 code starting with*bin/python"),
        cause="Python tried to run a file that is not a script, most often because the word python follows "
        "the launcher's flags.",
        fix="Put the script's name straight after the launcher's flags. For a program or a shell script, "
        "pass --no-python.",
    ),
    Case(
        "device-from-rank",
        RAISED,
        line=("Device index must not be negative", "Invalid device string"),
        cause="The script built a device from a value that is not one GPU's number, most often a local rank "
        "that nothing set.",
        fix='Start it with torchrun, and read int(os.environ["LOCAL_RANK"]) in place of --local_rank. Choose '
        "several GPUs with CUDA_VISIBLE_DEVICES, not in the device's name. If the value comes from a "
        "library, update that.",
    ),
    Case(
        "windows-launcher",
        RAISED,
        line=("failed to create process.",),
        area="platform",
        cause="On Windows, torchrun.exe could not start its Python, most often because the environment was "
        "moved.",
        fix="Use python -m torch.distributed.run in place of torchrun, or reinstall torch in this "
        "environment. Windows has no NCCL, so also choose Gloo (ddp_backend: gloo).",
    ),
    Case(
        "launcher-interpreter",
        RAISED,
        line=("bad interpreter", "Fatal error in launcher"),
        cause="The script's first line names a Python that does not exist, as after an environment is moved.",
        fix="Use python -m torch.distributed.run in place of torchrun, or reinstall torch in this "
        "environment. If the name ends in ^M, convert the script with dos2unix.",
    ),
    Case(
        "several-gpus-in-notebook",
        RAISED,
        line=("is not compatible with an interactive environment",),
        cause="This strategy starts the script again for each GPU, which a notebook cannot do.",
        fix='Run the code as a script, or use strategy="ddp_notebook".',
    ),
)
