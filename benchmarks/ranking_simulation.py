"""How often identical optimizers are ranked apart, and how often a real lead is found.

python -m benchmarks.ranking_simulation
"""

from harness.simulated_ranks import NOISES, simulate

if __name__ == "__main__":
    STUDIES, LEADS = 2000, (2, 4, 10)
    print("| entries | seeds |", *(f"{name} |" for name in (*NOISES, *LEADS)), "covers |")
    for size in ((2, 5), (5, 3), (5, 5), (18, 3), (18, 5)):
        plain, skewed = (
            [simulate(*size, STUDIES, noise=noise, skewed=is_skewed) for noise in NOISES]
            for is_skewed in (False, True)
        )
        cells = [
            f"{100 * a.ranked_apart:.1f} / {100 * b.ranked_apart:.1f}"
            for a, b in zip(plain, skewed, strict=True)
        ]
        cells += [f"{100 * simulate(*size, STUDIES, lead).first_alone:.0f}" for lead in LEADS]
        print(
            "|", " | ".join(map(str, [*size, *cells, f"{plain[0].coverage:.1%}"])), "|", flush=True
        )
