"""The master port, the store, and the ranks that meet there."""

from safe_torchrun.diagnose.signature import Signature, Weight

SIGNATURES = (
    Signature(
        "port-in-use",
        "port",
        Weight.CERTAIN,
        (
            "server socket has failed to listen on any local network address",
            "Error*Address already in use",
            "EADDRINUSE",
            "another process is utilizing it",
            "Only one usage of each socket address",
        ),
        cause="The master port is taken, often by an earlier launch that is still running.",
        fix="End that process (ss -ltnp shows it), or choose another --master-port on every node. Under "
        "Slurm, start one torchrun for each node.",
        unless=("Warning", "NCCL INFO", "RAS failed", "[W", "standalone"),
    ),
    # Only a warning by itself: under c10d rendezvous, a node that cannot bind becomes a client.
    Signature(
        "cannot-listen",
        "port",
        Weight.LIKELY,
        ("server socket has failed to bind", "server socket has failed to listen", "Address already in use"),
        cause="A port that the job wants to listen on is taken or forbidden.",
        fix="End the process that holds it (ss -ltnp shows it), or choose another --master-port above 1023.",
        unless=("NCCL INFO", "RAS failed"),
    ),
    Signature(
        "bad-port",
        "port",
        Weight.CERTAIN,
        (
            "port number of the rendezvous endpoint",
            "port number missing",
            "port must have value from 0 to 65535",
        ),
        cause="The master port is missing or is not a port number.",
        fix="Give the same --master-port, or --main_process_port, on every node.",
    ),
    Signature(
        "not-a-store",
        "port",
        Weight.SETUP,
        ("nonce == returnedNonce", "Ping failed, invalid value returned from server"),
        cause="Something other than torch's store answers on the master port.",
        fix="Choose another --master-port on every node.",
    ),
    Signature(
        "hccl-port",
        "port",
        Weight.SETUP,
        ("EJ0003:", "Failed to bind the IP port", "EJ0001:", "last training process is running"),
        cause="HCCL's ports or devices are still held, often by an earlier job.",
        fix="End the earlier job and wait ten seconds, or move the ports with HCCL_IF_BASE_PORT.",
    ),
    Signature(
        "ranks-disagree",
        "ranks",
        Weight.CERTAIN,
        (
            "mismatch in rank count",
            "mismatch in info from procs",
            "ranks has already checked in",
            "Invalid rank requested",
            "rank < size",
            "Error*Invalid rank*rank should be in the interval",
            "EI0004:",
        ),
        cause="The processes disagree on the world size, or their ranks repeat or lie outside it.",
        fix="Give every node the same --nnodes and its own --node-rank, counted from 0.",
    ),
    Signature(
        "rank-not-set",
        "ranks",
        Weight.CERTAIN,
        (
            "environment variable*expected, but not set",
            "KeyError: LOCAL_RANK",
            "KeyError: RANK",
            "KeyError: WORLD_SIZE",
            "rank parameter missing",
        ),
        cause="The script expects the variables that a launcher sets, and was started without them.",
        fix="Start it with torchrun, or set RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.",
    ),
    Signature(
        "process-count",
        "ranks",
        Weight.CERTAIN,
        (
            "You need to use at least 2 processes",
            "Unsupported nproc_per_node value",
            "in Trainer*does not match the number of*in SLURM",
            "You set*in Lightning, but the number of",
        ),
        cause="The number of processes or nodes that was asked for does not fit the launch.",
        fix="Ask for one process for each GPU. accelerate's num_processes is the total over all machines.",
    ),
    Signature(
        "nodes-missing",
        "ranks",
        Weight.LIKELY,
        (
            "waiting for clients",
            "clients joined",
            "Timed out initializing process group in store based barrier",
            "RendezvousTimeoutError",
        ),
        cause="Not every node or rank arrived. One was never started, has the wrong rank or node count, or "
        "cannot reach the master.",
        fix="Give every node the same --nnodes, --master-addr, --master-port and --rdzv-id, and its own "
        "--node-rank from 0. Then read the missing node's log.",
    ),
    Signature(
        "master-unreachable",
        "network",
        Weight.LIKELY,
        (
            "client socket has timed out",
            "client socket has failed to connect to any network address",
            "connect() timed out",
            "TCP client failed to connect",
        ),
        cause="Nothing answered at the master's address and port.",
        fix="Check that node 0 is running, that --master-addr is its address as the other nodes see it, "
        "and that its firewall allows the port.",
    ),
    Signature(
        "store-unreachable",
        "network",
        Weight.STALL,
        (
            "client socket has failed to connect",
            "connection to the C10d store has failed",
            "RendezvousConnectionError",
        ),
        cause="The rendezvous store cannot be reached. Its node is gone, the address is wrong, or no node "
        "took the endpoint for its own.",
        fix="Read node 0's log. If it is up, check the endpoint and the firewall, and pass --rdzv-conf "
        "is_host=1 on that node.",
        unless=(
            "not valid in its context",
            "system error: 10049",
            "retrying",
            "[I",
            "Cannot assign requested address",
            "failed to send a keep-alive",
            "failed to shutdown the rendezvous",
        ),
    ),
    Signature(
        "barrier-waiting",
        "ranks",
        Weight.STALL,
        ("Waiting in store based barrier",),
        cause="Some ranks have not reached init_process_group.",
        fix="Check that the world size equals the number of processes that were started.",
    ),
)
