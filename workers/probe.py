"""Prints, as JSON on the last line, what is wrong with each of the devices given, if anything."""

import json
import sys

from workers.training.machine.gpu import gpu_problem

if __name__ == "__main__":
    print(json.dumps({device: gpu_problem(device) for device in sys.argv[1:]}))
