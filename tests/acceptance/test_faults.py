from benchmarks.faults import run_with_faults


def test_a_short_fault_run_loses_nothing(request, tmp_path, database_url):
    postgres = request.getfixturevalue("postgres") if "postgresql" in database_url else None
    report = run_with_faults(tmp_path, database_url, postgres, job_count=16, workers=2, seed=1)
    assert report.problems == []
    assert set(report.faults) >= {"kill a worker", "freeze a worker", "kill the API"}
