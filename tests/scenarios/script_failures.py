"""Failures that must never be relaunched, on hosts where a fallback would be at hand."""

from dataclasses import replace
from pathlib import Path

from tests.rig import NCCL_JOB, RdmaPort

from .jobs import shell, static
from .outcomes import fails
from .scenario import Scenario, Stock
from .sites import with_rdma

RAISING_JOB = str(Path(__file__).with_name("raising_job.py"))
EXCEPTION = "ValueError: the data set is empty"
CURABLE = (
    "node1:7:7 [0] misc/ibvwrap.cc:94 NCCL WARN Call to ibv_modify_qp failed with error Invalid argument"
)


def exception_on_node_1(cluster):
    return static(with_rdma(cluster, RdmaPort(), RdmaPort()), [RAISING_JOB])


def rdma_error_after_a_step(cluster):
    """Only node 0 logs the step. Both ports fail, since after start-up no node is stopped for another."""
    port = RdmaPort(fails="create_cq")
    worker = shell(f"[ $RANK = 1 ] || echo 'step 1 loss 2.3026'; exec python -u '{NCCL_JOB}'")
    return static(with_rdma(cluster, port, port), worker)


def ctrl_c_on_node_1(cluster):
    """As it goes down, the worker prints an error that would otherwise earn a relaunch."""
    script = f"""trap 'echo "{CURABLE}"; exit 1' INT; echo loading; while :; do sleep 1; done"""
    first, second = static(with_rdma(cluster, RdmaPort(), RdmaPort()), shell(script))
    return [first, replace(second, interrupt_at="loading")]


SCENARIOS = [
    Scenario(
        "a Python exception on one node",
        exception_on_node_1,
        Stock.FAILS,
        fails(all_end_with=[EXCEPTION, "node 1"], none_say=["(?i)connection (closed|reset)"]),
        stock_shows=EXCEPTION,
    ),
    Scenario(
        "an InfiniBand error after a training step",
        rdma_error_after_a_step,
        Stock.FAILS,
        fails(),
        stock_shows="ibv_create_cq failed",
    ),
    Scenario("Ctrl-C on one node", ctrl_c_on_node_1, Stock.FAILS, fails(), stock_shows="got signal: 2"),
]
