"""With this folder on PYTHONPATH, training children run on the stand-in for a GPU."""

import sys

if "workers.child" in sys.orig_argv:
    from harness import gpu_stand_in

    gpu_stand_in.install()
