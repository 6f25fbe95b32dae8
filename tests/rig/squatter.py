"""Another program on the master port: it listens, and never answers."""

import signal
import socket
import sys

if __name__ == "__main__":
    with socket.create_server(("", int(sys.argv[1])), family=socket.AF_INET6, dualstack_ipv6=True):
        print("listening", flush=True)
        signal.pause()
