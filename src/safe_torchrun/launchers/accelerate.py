"""`accelerate launch`'s command line and configuration, to a Job and back."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from safe_torchrun.launchers import amendments, values
from safe_torchrun.launchers.accelerate_config import config_path, read_config
from safe_torchrun.launchers.program import Command, Program
from safe_torchrun.launchers.words import Syntax, Words
from safe_torchrun.records.job import Change, Job, Rendezvous

_SWITCHES = (
    "help quiet cpu multi-gpu tpu ipex use-xpu enable-cpu-affinity dynamo-use-fullgraph dynamo-use-dynamic "
    "dynamo-use-regional-compilation use-deepspeed use-fsdp use-parallelism-config use-megatron-lm "
    "same-network module no-python tpu-cluster no-tpu-cluster tpu-use-sudo downcast-bf16 "
    "fp8-use-autocast-during-eval debug"
)
# It allows no abbreviations, and every flag that is not a switch takes one value.
SYNTAX = Syntax(
    name_of=lambda flag: flag[2:].replace("_", "-"),
    switches=frozenset(_SWITCHES.split()),
    short={"h": "help", "q": "quiet", "m": "module", "t": "tee"},
)

_FLAGS = {
    "nnodes": "num-machines",
    "node-rank": "machine-rank",
    "master-addr": "main-process-ip",
    "master-port": "main-process-port",
    "total": "num-processes",
}
# Any of these flags makes accelerate disregard the file's distributed_type.
_MODES = {
    "use-deepspeed": "DEEPSPEED",
    "use-fsdp": "FSDP",
    "use-megatron-lm": "MEGATRON_LM",
    "multi-gpu": "MULTI_GPU",
    "tpu": "XLA",
}
_NOT_FOR_THE_TRIAL = ("module", "no-python", "max-restarts", "tee", "log-dir")
_RANK_VARIABLES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


class Accelerate:
    def __init__(
        self,
        program: Program,
        words: Words,
        count_gpus: Callable[[], int],
        environ: Mapping[str, str],
        keep: Collection[str],
    ) -> None:
        self.program = program
        self._words = words
        self._path = config_path(words.values, environ)
        self._flags = {**(read_config(self._path) if self._path else {}), **words.values}
        if "num-processes" not in self._flags:  # accelerate then counts this machine's GPUs only
            self._flags["num-processes"] = "1" if self._path or "cpu" in self._flags else str(count_gpus() or 1)
        job = self._read_job(environ)
        given = {setting for setting, flag in _FLAGS.items() if flag in self._flags} | set(keep)
        if "machine-rank" not in words.values:
            given.discard("node-rank")  # one file serves every node, so its rank says nothing of this one
        automatic = self._flags.get("num-machines") == "auto"
        job = (amendments.from_scheduler if automatic else amendments.from_environment)(job, given, environ)
        job = replace(job, rendezvous=self._rendezvous(job.nnodes, count_gpus, environ))
        if job.rendezvous == "none" and job.nnodes > 1:
            job = self._join_machines(job, count_gpus(), environ)
        if job.can_meet:
            job = self._complete(job, count_gpus, keep)
        amendments.check_shared_port(job)
        self.job = job

    def _number(self, flag: str, default: int, read: Callable[[str, str], int] = values.whole_number) -> int:
        if flag not in self._flags:
            return default
        name = flag.replace("-", "_")
        return read(self._flags[flag], f"--{name}" if flag in self._words.values else f"{name} in {self._path}")

    @property
    def _mode(self) -> str:
        chosen = (mode for flag, mode in _MODES.items() if flag in self._flags)
        return "NO" if "cpu" in self._flags else next(chosen, self._flags.get("distributed-type", "NO"))

    def _read_job(self, environ: Mapping[str, str]) -> Job:
        flags = self._flags
        conf = values.read_conf(flags.get("rdzv-conf", ""))
        nnodes = 1 if flags.get("num-machines") == "auto" else self._number("num-machines", 1, values.node_count)
        # One machine ignores both the address and the rank.
        address = flags.get("main-process-ip") if nnodes > 1 or flags.get("num-machines") == "auto" else None
        on_cpu = "cpu" in flags or flags.get("use-cpu") == "1" or self._mode == "MULTI_CPU"
        return Job(
            script=os.path.basename(self._words.script[0]),
            nnodes=nnodes,
            node_rank=self._number("machine-rank", 0) if nnodes > 1 else 0,
            total=self._number("num-processes", 1, lambda text, what: values.whole_number(text, what, least=1)),
            master_addr=values.host_name(address, "main_process_ip") if address else Job.master_addr,
            master_port=self._number("main-process-port", Job.master_port, values.port_number),
            is_host=values.is_host(conf),
            local_addr=environ.get("PET_LOCAL_ADDR") or None,
            join_timeout=values.join_timeout(flags.get("rdzv-backend", "static"), conf),
            max_restarts=self._number("max-restarts", 0),
            device="cpu" if on_cpu or amendments.asks_for_cpu(self._words.script[1:], environ) else "gpu",
            gpu_ids=None if flags.get("gpu-ids", "all") == "all" else flags["gpu-ids"],
            redirects=environ.get("PET_REDIRECTS", "0") != "0",
            log_dir=flags.get("log-dir"),
        )

    def _rendezvous(self, nnodes: int, count_gpus: Callable[[], int], environ: Mapping[str, str]) -> Rendezvous:
        flags, mode = self._flags, self._mode
        if mode == "XLA" or flags.get("compute-environment") == "AMAZON_SAGEMAKER" or "mpirun-hostfile" in flags:
            return "delegated"
        if mode == "DEEPSPEED" and nnodes > 1 and flags.get("deepspeed-multinode-launcher") != "standard":
            return "delegated"
        if mode in ("NO", "MULTI_CPU"):
            # With no file, several GPUs turn the multi-GPU launcher on by themselves.
            several = not self._path and "cpu" not in flags and flags["num-processes"] != "1" and count_gpus() > 1
            if not several:
                ranked_by_hand = any(environ.get(name, "1") != "1" for name in _RANK_VARIABLES)
                return "delegated" if nnodes > 1 and ranked_by_hand and self._on_cpu else "none"
        backend = flags.get("rdzv-backend", "static")
        return "static" if backend == "static" else "c10d" if backend == "c10d" else "external"

    @property
    def _on_cpu(self) -> bool:
        return "cpu" in self._flags or self._mode == "MULTI_CPU"

    def _join_machines(self, job: Job, gpus: int, environ: Mapping[str, str]) -> Job:
        """Its simple launcher starts one process with no rank, whatever num_machines says."""
        reason = f"otherwise each of the {job.nnodes} machines would train alone"
        changes = [Change("multi-gpu", "off", "on", reason)]
        if (self._on_cpu or not gpus) and "ACCELERATE_USE_CPU" not in environ:
            changes.append(Change("ACCELERATE_USE_CPU", None, "true", "this job runs on the CPU, with Gloo"))
        return replace(job, rendezvous="static", changes=(*job.changes, *changes))

    def _complete(self, job: Job, count_gpus: Callable[[], int], keep: Collection[str]) -> Job:
        """Supply what accelerate needs and has no sound default for."""
        if job.nnodes > 1:
            changed = {change.name for change in job.changes}
            for setting, value in (("node-rank", job.node_rank), ("master-port", job.master_port)):
                if _FLAGS[setting] not in self._flags and setting not in changed:
                    job = amendments.amend(job, setting, value or 0, "by default", repair=False, given=False)
            if "main-process-ip" not in self._flags and "master-addr" not in changed:
                refusal = f"num_machines is {job.nnodes}, but nothing says where node 0 is: give --main_process_ip."
                return replace(job, rendezvous="none", refusal=refusal)
            if not self._path and "num-processes" not in self._words.values and "nproc" not in keep:
                total = job.nnodes * (count_gpus() or 1)
                job = amendments.amend(job, "total", total, "it is the total, and defaults to one machine's GPUs")
        if job.rendezvous == "c10d":
            job = replace(job, node_rank=None)
            if "same-network" in self._flags and job.nnodes > 1:
                reason = "with c10d it makes each machine meet itself on localhost"
                job = replace(job, changes=(*job.changes, Change("same-network", "on", "off", reason)))
        return job

    def spell(self, setting: str) -> str:
        if setting == "local-addr":
            return "PET_LOCAL_ADDR"
        return "--" + _FLAGS.get(setting, setting).replace("-", "_")

    def command(self, settings: Mapping[str, str], script: Sequence[str] = ()) -> Command:
        flags = {_FLAGS.get(name, name): value for name, value in settings.items()}
        variables: dict[str, str | None] = {"PET_REDIRECTS": None} if script else {}
        dropped = list(_NOT_FOR_THE_TRIAL) if script else []
        added = []
        if "local-addr" in flags:
            variables["PET_LOCAL_ADDR"] = flags.pop("local-addr")
        if "rdzv-conf" in flags:
            flags["rdzv-conf"] = values.extend_conf(self._flags.get("rdzv-conf", ""), flags["rdzv-conf"])
        if flags.pop("same-network", None):
            dropped.append("same-network")
        if flags.pop("multi-gpu", None):
            dropped.append("cpu")
            added.append("--multi_gpu")
        if flags.get("num-processes") == "1":  # which it refuses beside --multi_gpu, or beside one GPU id
            dropped.append("multi-gpu")
            if self.job.gpu_ids and "," not in self.job.gpu_ids:
                variables["CUDA_VISIBLE_DEVICES"], flags["gpu-ids"] = self.job.gpu_ids, "all"
        added += [f"--{name.replace('-', '_')}={value}" for name, value in flags.items()]
        argv = (*self.program.argv, *self._words.without([*flags, *dropped]), *added, *(script or self._words.tail))
        return Command(argv, variables)
