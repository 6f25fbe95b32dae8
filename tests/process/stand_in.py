"""A torchrun that imports no torch and starts no worker: it skips its flags and runs the script itself."""

import os
import signal
import sys
import time


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)


while not sys.argv[0].endswith(".py"):
    del sys.argv[0]
with open(sys.argv[0]) as script:
    source = script.read()
exec(
    source, {"os": os, "signal": signal, "sys": sys, "time": time, "say": say, "wait_for_file": wait_for_file}
)
