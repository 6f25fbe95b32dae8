"""Mistakes in the command line, and in how the script sets up its processes."""

from safe_torchrun.diagnose.case import RAISED, Case, Sign

CASES = (
    Case(
        "local-rank-flag",
        ("bad-arguments",),
        line=(
            "unrecognized arguments*--local-rank",
            "unrecognized arguments*--local_rank",
            "not used by*--local-rank",
        ),
        cause="torch.distributed.launch passes the script a flag that it does not accept. From torch 2.0 the "
        "flag is spelt --local-rank, and before that --local_rank.",
        fix='Accept both: add_argument("--local-rank", "--local_rank", type=int). Or launch with torchrun, '
        'and read os.environ["LOCAL_RANK"].',
    ),
    Case(
        "arguments-required",
        ("bad-arguments",),
        line=("the following arguments are required: --output",),
        cause="The script did not get an argument that it requires.",
        fix="Give the argument that the line names. If you did, look for an unset variable or a space after "
        "a backslash. A script that takes one YAML or JSON file may not read it behind the --local_rank that "
        "deepspeed adds: pass --no_local_rank, or the settings one by one.",
    ),
    Case(
        "local-rank-required",
        ("bad-arguments",),
        line=("required*local_rank", "required*local-rank"),
        cause="The script requires --local_rank, which torchrun does not pass.",
        fix='Read os.environ["LOCAL_RANK"] in its place, and launch with torchrun.',
    ),
    Case(
        "launcher-flag",
        ("bad-arguments",),
        line=("torchrun: error: unrecognized arguments", "launch.py: error: unrecognized arguments"),
        cause="The launcher does not know a flag that stands before the script.",
        fix="Put the script's own flags after it, and look for a space after a backslash. Before torch 2.0, "
        "the launcher's flags are spelt with underscores, as in --nproc_per_node.",
    ),
    Case(
        "script-not-found",
        ("bad-arguments",),
        line=("can't open file",),
        cause="Python did not find the script.",
        fix="Check its path from the folder that the job starts in, on every node. If the name in the line "
        "is not your script, a flag before it lacks its value, or a space follows a backslash.",
    ),
    Case(
        "port-forbidden",
        ("port-in-use", "cannot-listen"),
        line=("Permission denied", "forbidden by its access permissions"),
        cause="This user may not listen on the master port. Ports below 1024 need root.",
        fix="Choose another --master-port, above 1023.",
    ),
    Case(
        "own-store-under-torchrun",
        ("port-in-use",),
        log=("in _tcp_rendezvous_handler",),
        cause="The script opened a store of its own (init_method tcp://...) on a port that is taken, by "
        "another job or by the launcher itself.",
        fix="Under torchrun, use init_method env://, or give the script a port other than the launcher's. "
        "Otherwise choose another port in that address (--dist-url), or end the process that holds it (ss "
        "-ltnp shows it).",
    ),
    Case(
        "loader-worker-died",
        ("child-failed", "worker-failed", "unknown"),
        log=("DataLoader worker*exited unexpectedly",),
        area="job",
        cause="A worker process of the data loader died, most often for lack of shared or main memory.",
        fix="Use fewer workers; num_workers=0 also shows any error of the data set itself. In a container, "
        "enlarge /dev/shm (--shm-size=8g). After a CUDA initialization error, give the loader "
        'multiprocessing_context="spawn". On Windows and macOS, put the script\'s work under if __name__ == '
        '"__main__":.',
    ),
    Case(
        "launcher-not-found",
        ("unknown",),
        line=(
            "torchrun: command not found",
            "accelerate: command not found",
            "deepspeed: command not found",
            "command torchrun not found",
            "execve(): torchrun",
            "execve(): accelerate",
            "execve(): deepspeed",
        ),
        area="job",
        cause="The shell, or Slurm, did not find the launcher.",
        fix="Activate the environment that has it, on every node, or use python -m torch.distributed.run.",
    ),
    Case(
        "command-not-found",
        ("unknown",),
        line=("command not found",),
        area="job",
        cause="The shell did not find a command.",
        fix="If the word is one of the job's arguments, end the line before it with a backslash, with no "
        "space, comment or empty line after that. If it is \\r, convert the script's Windows line ends with "
        "dos2unix. Otherwise install the command, or activate its environment.",
    ),
    Case(
        "loopback-master",
        (
            "peer-gone",
            "master-unreachable",
            "store-unreachable",
            "nodes-missing",
            "store-timeout",
            "nccl-system-error",
            "distributed-error",
            "barrier-waiting",
            "connect-retrying",
        ),
        given=Sign.LOOPBACK_MASTER,
        area="network",
        cause="The command gives a job of several nodes a loopback master address, such as 127.0.0.1. On "
        "each node, that is the node itself.",
        fix="Give every node, node 0 included, the address of node 0 as the others see it. If the job still "
        "fails, name that network's interface in NCCL_SOCKET_IFNAME.",
    ),
    Case(
        "needs-a-launcher",
        RAISED,
        line=(
            "Please use FORCE_TORCHRUN",
            "Please launch distributed training with",
            "DeepSpeed is not compatible with MP",
            "Using fsdp only works in distributed training",
        ),
        cause="The trainer was started as one process for all GPUs, and this set-up needs one process for "
        "each.",
        fix="Start it with torchrun. LLaMA-Factory does that when FORCE_TORCHRUN=1 is set, and ms-swift "
        "when NPROC_PER_NODE is the number of GPUs.",
    ),
    Case(
        "no-process-group",
        RAISED,
        line=(
            "Default process group is not initialized",
            "Default process group has not been initialized",
        ),
        cause="The code used torch.distributed without a process group. Most often it was started as a "
        "single process, or had not called init_process_group yet.",
        fix="Start it with torchrun, also for one GPU, and call init_process_group first. To run it as one "
        "plain process, replace SyncBatchNorm (SyncBN) with BatchNorm, and guard samplers and collectives "
        "with dist.is_initialized(). If a trainer does so under a launcher, update the trainer.",
    ),
    Case(
        "initialised-twice",
        RAISED,
        line=("initialize the default process group twice",),
        cause="init_process_group was called a second time, often once by the script and once by a library.",
        fix="Remove one call, or guard it with if not dist.is_initialized(). If both calls are in libraries, "
        "install the versions of accelerate and DeepSpeed that the project pins.",
    ),
    Case(
        "cuda-before-fork",
        RAISED,
        line=(
            "Cannot re-initialize CUDA in forked subprocess",
            "CUDA error: initialization error",
            "CUDA has been initialized before",
            "can't create new processes if CUDA is already initialized",
        ),
        cause="A forked process used CUDA after its parent had.",
        fix="Keep CUDA out of data sets and their workers, and do not touch it before the processes start. "
        'Or use the "spawn" start method.',
    ),
    Case(
        "no-main-guard",
        RAISED,
        line=("An attempt has been made to start a new process",),
        cause="A spawned process imported the script, which then started processes again.",
        fix='Put the script\'s work under if __name__ == "__main__":.',
    ),
    Case(
        "start-method",
        RAISED,
        line=(
            "context has already been set",
            "SemLock created in a fork context",
            "bad value(s) in fds_to_keep",
        ),
        cause="The script and a library disagree on how to start processes.",
        fix='Call set_start_method once, with force=True, first thing under if __name__ == "__main__":, and '
        "make queues and locks after it. num_workers=0 avoids it in a data loader.",
    ),
    Case(
        "cannot-pickle",
        RAISED,
        line=("Can't pickle", "cannot pickle", "Can't get local object"),
        cause="Something that cannot be pickled was sent to another process, as happens to data sets and "
        "models under the spawn start method.",
        fix="Define that function or class at the top of a module, and open files and generators inside the "
        "worker. Turn a dictionary's keys() into a list. num_workers=0 avoids it in a data loader. If "
        "the ranks themselves are spawned, start them with torchrun instead (in Lightning, strategy ddp).",
    ),
    Case(
        "batch-arithmetic",
        RAISED,
        line=("Check batch related parameters", "Micro batch size per gpu*has to be greater than 0"),
        cause="DeepSpeed's batch sizes do not fit the number of processes.",
        fix="Make train_batch_size equal the micro batch times the accumulation steps times the world size, "
        'or set these values to "auto". If the last factor in the line is 1 on several GPUs, start the job '
        "with a launcher, and install the transformers and DeepSpeed that the project pins.",
    ),
    Case(
        "no-checkpoint-shards",
        ("process-count",),
        line=("checkpoint for MP=0",),
        area="job",
        cause="No checkpoint file was found, so the model seems to have 0 shards.",
        fix="Check the checkpoint folder's path, and that the download is complete.",
    ),
    Case(
        "model-parallel-size",
        ("process-count",),
        line=(
            "checkpoint for MP",
            "is not divisible by",
            "Invalid parallel dims",
            "Mesh should not be bigger",
        ),
        cause="The checkpoint or the parallel layout needs another number of processes than were started.",
        fix="Start as many processes as the checkpoint has shards, or a multiple of the tensor and pipeline "
        "sizes. With fewer GPUs, lower those sizes or reshard the checkpoint.",
    ),
    Case(
        "slurm-tasks",
        ("process-count",),
        line=("SLURM", "in Lightning"),
        cause="Lightning's devices and num_nodes differ from what Slurm was asked for.",
        fix="Set --ntasks-per-node to the number of devices and --nodes to num_nodes, and start the script "
        "with srun.",
    ),
    Case(
        "python-look-up",
        ("name-not-resolved",),
        line=("socket.gaierror",),
        cause="A host name does not resolve. The error is Python's own rather than torch's, so it may come "
        "from a download.",
        fix="If the traceback shows a download, fetch the file on a machine with internet and put it in the "
        "cache. Otherwise add the name, often this node's own, to /etc/hosts, or give the address in its "
        "place.",
    ),
    Case(
        "port-of-another-job",
        ("store-gone",),
        line=("RendezvousClosedError",),
        log=("server socket has failed to listen",),
        area="port",
        cause="This launcher could not listen on the rendezvous port and joined another job's rendezvous, "
        "which was closed.",
        fix="Give this job another --master-port, or another port in --rdzv-endpoint, and an --rdzv-id of "
        "its own.",
    ),
    Case(
        "rendezvous-closed",
        ("store-gone",),
        line=("RendezvousClosedError",),
        area="ranks",
        cause="The rendezvous was already closed when this launcher came. An earlier job used the same id, "
        "another node has finished or failed, or an elastic job began without this node.",
        fix="Give this run a new --rdzv-id, the same on every node, and end any launcher left from the last "
        "run. If the nodes did start together, read the log of the one that ended first. With a range in "
        "--nnodes, wait longer for late nodes: --rdzv-conf last_call_timeout=600.",
    ),
    Case(
        "port-zero",
        ("connect-retrying", "master-unreachable"),
        line=("localhost, 0)", "127.0.0.1, 0)"),
        area="port",
        cause="The workers were told to connect to port 0, which picks a free port only under the c10d "
        "rendezvous.",
        fix="Use --standalone or --rdzv-backend c10d, or give a real --master-port.",
    ),
    Case(
        "store-left",
        ("peer-gone", "store-gone", "store-unreachable"),
        log=("failed to shutdown the rendezvous", "failed to send a keep-alive"),
        cause="The launcher lost the rendezvous store in mid-job, because the launcher that served it ended. "
        "That one failed, finished first, or belonged to another job on the same port.",
        fix="Read the end of node 0's log. If several jobs share a machine, give each a port of its own "
        "(--rdzv-endpoint localhost:0 picks one).",
    ),
    Case(
        "store-not-hosted",
        ("master-unreachable",),
        log=("in _create_tcp_store", "connection to the C10d store has failed"),
        cause="No launcher serves the c10d rendezvous at the endpoint. A node serves it only if it knows the "
        "endpoint for its own, by comparing it with its host name.",
        fix="Pass --rdzv-conf is_host=1 on the node that the endpoint leads to, or use --master-addr and "
        "--node-rank in place of c10d. If that node does listen (ss -ltn), open the port in its firewall. On "
        "one machine, use the endpoint 127.0.0.1.",
    ),
    Case(
        "empty-count",
        ("process-count",),
        line=("Unsupported nproc_per_node value", "argument --node*rank", "is not in MIN:MAX format"),
        cause="A count or a rank on the launcher's command line is not a number, most often because a shell "
        "variable is empty.",
        fix="Print the command as the shell expands it (bash -x), and set the variable or replace the "
        "placeholder. Give one process for each GPU.",
    ),
    Case(
        "launchers-waiting",
        ("store-timeout", "barrier-waiting", "distributed-error"),
        log=("torchelastic/role_info", "in _assign_worker_ranks", "in next_rendezvous"),
        area="ranks",
        cause="The launcher waited in vain for the other nodes' launchers. No worker had started.",
        fix="Start the command on as many nodes as --nnodes says, each with a --node-rank of its own from 0, "
        "and all with the same master address and port. On one machine, use --nnodes 1.",
    ),
)
