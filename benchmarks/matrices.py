"""Times Muon's and SOAP's steps, and whole training steps, beside those of an earlier commit.

Each side runs in a process of its own, and they take turns. A figure is the best round's median.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def median_ms(work, seconds):
    times = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def work_for(name, part, without_bfloat16):
    """Return ten of an optimizer's steps, so that SOAP refreshes once, or a model's two passes."""
    import torch

    from app.catalog.info import STANDARD_MODELS, dataset_info, text_info
    from optim.matrices import newton_schulz
    from optim.registry import recipes
    from optim.registry.build import build
    from workers.training.cpu.dense import DensePasses
    from workers.training.models import architecture_of

    if without_bfloat16:
        newton_schulz._cpu_multiplies_bfloat16 = lambda: False
    torch.manual_seed(0)
    if context := STANDARD_MODELS[name].context:
        data, inputs = text_info("text", 65, 10**6), torch.randint(65, (128, context))
    else:
        data, inputs = dataset_info("images", (1, 28, 28), 10, 1, 1), torch.randn(128, 1, 28, 28)
    model = architecture_of(name).build(data)

    def passes():
        model.zero_grad()
        model(inputs).square().mean().backward()

    if part == "passes" and name == "mlp":
        dense, labels = DensePasses(model), torch.randint(10, (128,))
        return lambda: (dense.forward(inputs, labels), dense.backward(None)), 1
    if part == "passes":
        return passes, 1
    for param in model.parameters():
        param.grad = torch.randn_like(param)
    optimizer = build(recipes()[part], model, {}, "fused")
    return lambda: [optimizer.step() for _ in range(10)], 10


def serve(options):
    """Time each case that arrives on the input."""
    sys.path.insert(0, options.serve)
    import torch

    from workers.training.machine import heap

    heap.reset_heap()  # as a worker does
    works = {}
    for line in sys.stdin:
        name, part, threads = json.loads(line)
        torch.set_num_threads(threads)
        if (name, part) not in works:
            works[name, part] = work_for(name, part, options.without_bfloat16)
            works[name, part][0]()
        work, steps = works[name, part]
        print(median_ms(work, options.seconds) / steps, flush=True)


def ask(side, case):
    print(json.dumps(case), file=side.stdin, flush=True)
    return float(side.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", default="89387ba", help="the earlier commit")
    parser.add_argument("--models", nargs="+", default=["mlp", "gpt-mini", "gpt"])
    parser.add_argument("--parts", nargs="+", choices=["muon", "soap", "passes"], default=["muon"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.1, help="of each side in a round")
    parser.add_argument("--without-bfloat16", action="store_true", help="as on an older processor")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options)
        return
    with tempfile.TemporaryDirectory() as earlier:
        files = subprocess.check_output(["git", "archive", options.against], cwd=ROOT)
        subprocess.run(["tar", "-xC", earlier], input=files, check=True)
        command = [sys.executable, __file__, *sys.argv[1:], "--serve"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (
            subprocess.Popen([*command, earlier], cwd=earlier, **pipes) as old,
            subprocess.Popen([*command, ROOT], cwd=ROOT, **pipes) as new,
        ):
            for case in itertools.product(options.models, options.parts, options.threads):
                rounds = [(ask(old, case), ask(new, case)) for _ in range(options.rounds)]
                before, now = map(min, zip(*rounds, strict=True))
                print(*case, f"threads: {before:.2f} ms, now {now:.2f}, {before / now:.2f}×")


if __name__ == "__main__":
    main()
