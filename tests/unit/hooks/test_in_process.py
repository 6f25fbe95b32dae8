import pytest

from safe_torchrun.hooks.in_process import command_line

pytestmark = pytest.mark.filterwarnings("ignore")  # those of importing torch

TORCHRUN = "torch.distributed.run", "get_args_parser"
ACCELERATE = "accelerate.commands.launch", "launch_command_parser"


def parser_of(module, function):
    return getattr(pytest.importorskip(module), function)()


@pytest.mark.parametrize(
    ("launcher", "words"),
    [
        (TORCHRUN, "train.py"),
        (TORCHRUN, "--standalone --nproc_per 2 -r3 --monitor-interval 0.5 -m package.train --lr -1"),
        (TORCHRUN, "--nnodes 2 --node_rank 1 --rdzv_conf a=1,b=2 --role=-x -- train.py --n 3 a -- b"),
        (ACCELERATE, "train.py --cpu"),
        (ACCELERATE, "--multi_gpu --num_machines 2 --machine_rank 0 --gpu_ids 0,1 -m package.train"),
        (ACCELERATE, "--use_fsdp --fsdp_offload_params false --max_restarts 0 train.py"),
    ],
)
def test_parsed_arguments_become_a_command_line_that_parses_to_the_same(launcher, words):
    parser = parser_of(*launcher)
    args = parser.parse_args(words.split())
    assert parser.parse_args(command_line(parser, args)) == args


def test_what_the_program_changed_after_parsing_is_kept():
    parser = parser_of(*TORCHRUN)
    args = parser.parse_args(["recipe"])
    args.module, args.nproc_per_node, args.training_script = True, 4, "recipes.lora"
    assert command_line(parser, args) == ["--nproc-per-node=4", "--module", "--", "recipes.lora"]


def test_a_value_that_no_flag_can_carry_is_an_error():
    parser = parser_of(*TORCHRUN)
    args = parser.parse_args(["train.py"])
    args.rdzv_conf = {"timeout": 5}
    with pytest.raises(ValueError, match="--rdzv-conf"):
        command_line(parser, args)
