"""torch's NAdam beside ours on MNIST: the subnormal share and the time of every epoch.

    python -m benchmarks.findings_nadam DATA_DIR [--epochs N]

The runs take turns epoch by epoch, so that a change in the machine's speed reaches both.
"""

import argparse
import tempfile
from pathlib import Path

from app.findings import diagnose
from optbench.schema.job import JobSpec
from workers.training.run import Run, warm_up

IMPLEMENTATIONS = ("torch-loop", "fused")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    warm_up("cpu", 1)
    with tempfile.TemporaryDirectory() as cache:
        runs = [
            Run(
                JobSpec(
                    dataset="mnist",
                    model="mlp",
                    optimizer="nadam",
                    implementation=implementation,
                    epochs=args.epochs,
                    train_size=54_000,
                    validation_size=6_000,
                ),
                device="cpu",
                threads=1,
                data_dir=args.data_dir,
                cache_dir=Path(cache),
                on_stage=lambda stage: None,
                tick=lambda: None,
            )
            for implementation in IMPLEMENTATIONS
        ]
        rows = list(zip(*(run.epochs() for run in runs), strict=True))

    columns = ("subnormal", "epoch, s", "optimizer, s")
    print("| epoch |", *(f"{name}: {column} |" for name in IMPLEMENTATIONS for column in columns))
    print("|---" * 7 + "|")
    for row in rows:
        cells = (
            f"{e.evidence.subnormal_state:.2%} | {e.seconds:.3f} | {e.phases.optimizer:.3f} |"
            for e in row
        )
        print(f"| {row[0].epoch} |", *cells)
    for name, run, epochs in zip(IMPLEMENTATIONS, runs, zip(*rows, strict=True), strict=True):
        print(f"\n{name}: test accuracy {epochs[-1].test_accuracy:.2%}")
        for finding in diagnose(epochs, environment=run.environment).findings:
            print(f"  {finding.kind}: {finding.message}")


if __name__ == "__main__":
    main()
