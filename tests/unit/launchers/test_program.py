import os
import sys

import pytest

from safe_torchrun.launchers.program import find_program, program_in

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs shebangs")


def executable(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def environ(tmp_path, monkeypatch):
    """We run from ours/, and other/ is an environment with a Python of its own."""
    monkeypatch.setattr(sys, "argv", [executable(tmp_path / "ours/safe-torchrun", "")])
    executable(tmp_path / "other/python3", "#!/bin/sh\necho a banner\necho '[\"/other/site-packages\"]'\n")
    return {"PATH": os.pathsep.join([str(tmp_path / "ours"), str(tmp_path / "other")])}


@pytest.mark.parametrize(
    "head",
    [
        "#!{python}\n",
        "#!{python} -s\n",
        "#!/bin/sh\n'''exec' \"{python}\" \"$0\"\n",
        "#!/usr/bin/env python3\n",
    ],
)
def test_the_launchers_own_python_gives_the_import_path(tmp_path, environ, head):
    script = executable(tmp_path / "other/torchrun", head.format(python=tmp_path / "other/python3"))
    program = find_program("torchrun", "torch.distributed.run", environ)
    assert (program.argv, program.import_path) == ((script,), ("/other/site-packages",))
    assert not program.shares_our_python


def test_the_launcher_beside_us_wins_where_our_environment_is_not_active(tmp_path, environ):
    executable(tmp_path / "other/torchrun", "")
    script = executable(tmp_path / "ours/torchrun", f"#!{sys.executable}\n")
    program = find_program("torchrun", "torch.distributed.run", {"PATH": str(tmp_path / "other")})
    assert (program.argv, program.import_path, program.shares_our_python) == (
        (script,),
        tuple(sys.path),
        True,
    )


def test_a_link_to_ourselves_is_passed_over_for_the_module(tmp_path, environ):
    (tmp_path / "ours/torchrun").symlink_to("safe-torchrun")
    program = find_program("torchrun", "torch.distributed.run", environ)
    assert program.argv == (sys.executable, "-m", "torch.distributed.run")


def test_another_python_is_asked_without_importing_from_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "json.py").write_text("raise SystemExit")
    (tmp_path / "python").symlink_to(os.path.realpath(sys.executable))
    program = program_in(["torchrun"], str(tmp_path / "python"), {"PYTHONPATH": "/extra"})
    assert program.import_path[0] == "/extra"


def test_a_python_that_is_gone_has_no_import_path(tmp_path):
    assert program_in(["torchrun"], str(tmp_path / "python"), {}).import_path == ()
