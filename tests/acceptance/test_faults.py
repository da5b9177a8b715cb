from harness.faults import run_with_faults


def test_a_short_fault_run_loses_nothing(request, tmp_path, database_url):
    postgres = request.getfixturevalue("postgres") if "postgresql" in database_url else None
    # Trials run side by side on one database, and in turn on the other.
    size = {"job_count": 16, "workers": 2, "seed": 1, "device": "cpu" if postgres else "stand-in"}
    report = run_with_faults(tmp_path, database_url, postgres, **size, rounds=1)
    assert report.problems == []
    assert report.launches["eager" if postgres else "shared"] >= 16
    assert max(report.attempts) > 1
    assert set(report.faults) >= {"kill a worker", "freeze a worker", "kill the API"}
