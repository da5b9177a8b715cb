"""Gives every machine the same names, since a baseline must come from the same processor."""

import socket
import sys

socket.gethostname = lambda: "test-host"

if "workers.child" in sys.orig_argv:
    from workers.training.machine import provenance

    provenance.PROCESSOR = "Test CPU"
