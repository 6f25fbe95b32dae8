"""Holds a cluster's user namespace, and ends everything in it once standard input closes.

The kernel closes that pipe however its owner dies, so even SIGKILL leaves nothing behind. A PID
namespace would do the same, but then a host's process ids would mean nothing to the test.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def members(kind: str, holder: int) -> list[int]:
    """The other live processes in the holder's namespace of this kind."""
    namespace = os.readlink(f"/proc/{holder}/ns/{kind}")
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):  # another user's, or gone
            if pid != holder and os.readlink(f"/proc/{pid}/ns/{kind}") == namespace:
                os.readlink(f"/proc/{pid}/ns/mnt")  # a zombie keeps only its user namespace
                found.append(pid)
    return found


def main(folder: str) -> None:
    # Outside a namespace of its own, the sweep below would end all of the user's processes.
    with open("/proc/self/uid_map") as mapping:
        if mapping.read().split()[2:] != ["1"]:
            sys.exit("the keeper must be started by Cluster, in a new user namespace")
    with contextlib.suppress(BrokenPipeError):
        os.write(1, b"ready\n")
    sys.stdin.buffer.read()
    while survivors := members("user", os.getpid()):
        for pid in survivors:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
