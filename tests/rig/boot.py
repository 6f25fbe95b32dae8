"""A host's first process: gives it a name and a file system, then holds its namespaces open.

The host's root is an ordinary folder. What is already in it is the host's own; the gaps are filled
with bind mounts from the machine, which exist only in the host's mount namespace.
"""

import ctypes
import os
import sys

MS_BIND, MS_REC, MS_UNBINDABLE, MNT_DETACH = 0x1000, 0x4000, 0x20000, 2

# Folders in which the host may have entries of its own beside the machine's.
MERGED = ("/", "/etc", "/sys", "/sys/class")
# What would tell a host about the real machine's set-up.
HIDDEN = ("/.dockerenv", "/etc/nccl.conf", "/sys/class/infiniband", "/sys/class/infiniband_verbs")
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
DEVICE_LINKS = {
    "ptmx": "pts/ptmx",
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
}

libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: str | int) -> None:
    encoded = [os.fsencode(each) if isinstance(each, str) else ctypes.c_ulong(each) for each in arguments]
    if getattr(libc, function)(*encoded):
        sys.exit(f"{function}{arguments}: {os.strerror(ctypes.get_errno())}")


def borrow(path: str, root: str) -> None:
    """Make one of the machine's files or folders appear on the host."""
    target = root + path
    if os.path.islink(path):
        os.symlink(os.readlink(path), target)
        return
    if os.path.isdir(path):
        os.mkdir(target)
    else:
        os.mknod(target)
    call("mount", path, target, "", MS_BIND | MS_REC, "")


def build_root(root: str, shm_mb: str) -> None:
    call("mount", "sysfs", "/sys", "sysfs", 0, "")  # a sysfs shows the interfaces of whoever mounts it
    call("mount", root, root, "", MS_BIND, "")
    call("mount", "", root, "", MS_UNBINDABLE, "")  # or borrowing /tmp would copy the root into itself
    for folder in (*MERGED, "/run", "/dev/shm", "/dev/pts"):
        os.makedirs(root + folder, exist_ok=True)
    for folder in MERGED:
        for entry in os.scandir(folder):
            if entry.path not in HIDDEN and not os.path.lexists(root + entry.path):
                borrow(entry.path, root)
    for name in DEVICES:
        borrow(f"/dev/{name}", root)
    for name, destination in DEVICE_LINKS.items():
        os.symlink(destination, f"{root}/dev/{name}")
    call("mount", "devpts", f"{root}/dev/pts", "devpts", 0, "newinstance,ptmxmode=666")
    call("mount", "tmpfs", f"{root}/dev/shm", "tmpfs", 0, f"size={shm_mb}m")


def main(name: str, root: str, shm_mb: str) -> None:
    call("sethostname", name, len(name))
    with open("/proc/sys/net/ipv6/conf/default/accept_dad", "w") as setting:
        setting.write("0")  # or each IPv6 address is unusable for its first second
    build_root(root, shm_mb)
    os.chdir(root)
    call("pivot_root", ".", ".")
    call("umount2", ".", MNT_DETACH)
    os.write(1, b"ready\n")
    os.execvp("cat", ["cat"])  # waits as well as Python does, in a tenth of the memory


if __name__ == "__main__":
    main(*sys.argv[1:])
