"""Rules of FSDP, and of collectives that a script calls itself."""

from safe_torchrun.diagnose.case import RAISED, Case

CASES = (
    Case(
        "optimizer-before-fsdp",
        RAISED,
        line=("does not seem to reference any FSDP parameters",),
        cause="The optimizer was made from the parameters that the model had before FSDP wrapped it.",
        fix="Create the optimizer after wrapping, from the wrapped model's parameters (in Lightning, "
        "self.trainer.model.parameters()).",
    ),
    Case(
        "fsdp-root",
        RAISED,
        line=("Non-root FSDP instance", "_is_root should not have been set"),
        cause="A part of the model ran before the whole had, so FSDP took that part for the root.",
        fix="Call the outer model's forward once before generate or any submodule, and wrap the model only "
        "once. With a trainer, turn evaluation by generation off or update it.",
    ),
    Case(
        "fsdp-quantised",
        RAISED,
        line=("Cannot flatten integer dtype tensors",),
        cause="FSDP can shard only floating-point parameters, and these are quantised.",
        fix="Load in 4 bits with bnb_4bit_quant_storage set to the model's dtype, or without quantisation. "
        "That needs recent releases of peft and bitsandbytes. 8-bit and GPTQ weights cannot be sharded.",
    ),
    Case(
        "fsdp-device",
        RAISED,
        line=(
            "FSDP-managed module unexpectedly has parameters on",
            "module has CPU parameters or buffers when",
            "FSDP only supports single device modules",
            "should be materialized on CPU",
        ),
        cause="FSDP found parameters on another device than the rank's GPU.",
        fix="Call torch.cuda.set_device(LOCAL_RANK), and pass device_id to FSDP. Load the model without "
        "device_map, and do not move it after wrapping.",
    ),
    Case(
        "fsdp-writeback",
        RAISED,
        line=("Cannot writeback when the parameter shape changes",),
        cause="A parameter was replaced or resized after FSDP had flattened it.",
        fix="Resize embeddings and add adapters before wrapping, and keep tied weights in one FSDP unit. Or "
        "set use_orig_params=False.",
    ),
    Case(
        "fsdp-state",
        RAISED,
        line=("expected to be in states*but current state is",),
        cause="FSDP was called in the middle of a step, most often after another error cut that step short.",
        fix="Look for an earlier error, such as out of memory. Otherwise save and gather only between "
        "steps, on every rank.",
    ),
    Case(
        "checkpointed-twice",
        RAISED,
        line=("activation_checkpointing in FSDP config and the gradient_checkpointing",),
        cause="Gradient checkpointing is turned on both in the trainer and in FSDP's configuration.",
        fix="Keep activation_checkpointing in FSDP's configuration, and turn the trainer's "
        "gradient_checkpointing off.",
    ),
    Case(
        "fsdp-order",
        RAISED,
        line=("Forward order differs across ranks",),
        cause="The ranks ran different layers, or the same ones in another order, which FSDP does not allow.",
        fix="Run the same modules on every rank: give text-only batches a dummy image, and generate with "
        "synced_gpus=True. Or keep the layers that only some batches use in one FSDP unit with the rest.",
    ),
    Case(
        "sharded-save",
        RAISED,
        line=("data pointer on an invalid python storage",),
        cause="The model was saved while its parameters were still shards.",
        fix="Gather the full state dict on every rank and save that (accelerator.get_state_dict, or "
        "FULL_STATE_DICT). If a trainer saves it, update transformers and accelerate.",
    ),
    Case(
        "static-graph",
        RAISED,
        line=("Your training graph has changed in this iteration",),
        cause="DDP was promised a static graph, and this step used other parameters than the first.",
        fix="Turn static_graph off, and pass find_unused_parameters=True. With gradient checkpointing, pass "
        "use_reentrant=False.",
    ),
    Case(
        "reducer-confused",
        RAISED,
        line=("INTERNAL ASSERT FAILED*reducer.cpp", "gradient which is undefined, but still allreduced"),
        cause="DDP's bookkeeping of gradients does not fit this backward pass, as happens with static_graph "
        "under gradient accumulation, or with parameters that only some steps use.",
        fix="Turn static_graph off, and pass find_unused_parameters=True. Run one forward pass of the "
        "wrapper for each backward pass, and give gradient checkpointing use_reentrant=False. Otherwise "
        "update torch.",
    ),
    Case(
        "lazy-modules",
        RAISED,
        line=("Modules with uninitialized parameters can't be used",),
        cause="The model has lazy layers, whose shapes DDP cannot know yet.",
        fix="Run one forward pass before wrapping the model, or give those layers their sizes.",
    ),
    Case(
        "sync-batch-norm",
        RAISED,
        line=("SyncBatchNorm expected input tensor to be on", "SyncBatchNorm is only supported within"),
        cause="SyncBatchNorm works only on a GPU, in a job with a process group.",
        fix="Move the model to the GPU and start it with torchrun, or use plain BatchNorm.",
    ),
    Case(
        "collective-not-supported",
        RAISED,
        line=("ProcessGroup*does not support",),
        area="versions",
        cause="This backend, or this release of torch, lacks a collective that the code calls.",
        fix="Update torch, or install the DeepSpeed or trainer version that fits it. Gloo lacks some "
        "collectives: use NCCL for tensors on GPUs, or all_gather in place of gather.",
    ),
    Case(
        "rank-outside-group",
        RAISED,
        line=(
            "global rank*is not part of the group",
            "global rank*is not part of group",
            "is not registered, please create group",
            "Could not resolve the process group",
        ),
        cause="A collective named a rank that is not in its group, or a group that this process does not "
        "have.",
        fix="Give src and dst as global ranks (dist.get_global_rank), and call new_group on every rank, in "
        "the same order. Use no group after destroy_process_group.",
    ),
    Case(
        "collective-arguments",
        RAISED,
        line=("Invalid function argument. Expected parameter", "gather_list*must NOT be specified"),
        cause="A collective got something other than the tensor or list that it takes on this rank.",
        fix="Turn numbers into tensors on the rank's GPU, or use all_gather_object. Give gather its list on "
        "the destination rank only.",
    ),
    Case(
        "gather-sizes",
        RAISED,
        line=(
            "output tensor size must be equal to world_size",
            "All tensor operands to scatter/gather",
            "Cannot apply desired operation due to shape mismatches",
            "invalid tensor size at index",
        ),
        cause="A gather got tensors whose sizes do not fit each other or the number of ranks.",
        fix="Pad the tensors to one shape on every rank (pad_across_processes), or use all_gather_object. "
        "Check the world size, and the last batch (drop_last=True).",
    ),
    Case(
        "operation-on-shards",
        RAISED,
        line=(
            "does not have a sharding strategy registered",
            "Sharding propagation failed",
            "in-place operations that require placement changes",
        ),
        cause="An operation does not work on a DTensor, which FSDP2 and tensor parallelism make of "
        "parameters.",
        fix="If an optimizer raised it, give that parameter to AdamW, or turn off the fused form. Otherwise "
        "gather the tensor with full_tensor() first, or leave that module unsharded. A newer torch supports "
        "more operations.",
    ),
    Case(
        "type-in-collective",
        RAISED,
        line=(
            "data type is not supported for NCCL process group",
            "Unsupported types*passed to",
            "RuntimeError: Invalid scalar type",
        ),
        cause="A collective got a value that it cannot send.",
        fix="Pass only tensors of a common type such as float32 or int64, and send the rest with "
        "all_gather_object. In a Trainer's evaluation, keep None and the cache out of the model's outputs "
        "(use_cache=False).",
    ),
    Case(
        "loss-per-gpu",
        RAISED,
        line=(
            "grad can be implicitly created only for scalar",
            "elements cannot be converted to Scalar",
            "only one element tensors can be converted",
        ),
        cause="A tensor of several numbers was used as one. Under DataParallel, or after a gather, a loss "
        "has one for each GPU.",
        fix="Take its .mean() before backward or .item(), or start the job with torchrun in place of "
        "DataParallel.",
    ),
)
