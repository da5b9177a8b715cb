"""Eager, replayed and shared times are kept apart."""

from harness.scripted import curve, environment, save_checkpoint


def test_eager_and_replayed_times_never_pool(api):
    for seed, (launch, seconds) in enumerate([("replayed", 1), ("replayed", 1), ("eager", 9)]):
        api.finish(api.submit(seed=seed), seconds=seconds, launch=launch)
    for hardware, seconds in ("Test CPU, 1 thread, replayed", 1), ("Test CPU, 1 thread", 9):
        [entry] = api.get("/leaderboard", hardware=hardware)["boards"][0]["entries"]
        assert (entry["seeds"], entry["seconds_per_epoch"]["mean"]) == (3, seconds)


def test_a_default_baseline_ran_the_same_way(api):
    replayed = api.finish(api.submit(), 0.99, seconds=1, launch="replayed")
    eager = api.finish(api.submit(), 0.9, seconds=9)
    assert api.get(f"/jobs/{eager}/results")["findings"] == []
    assert [api.get(f"/jobs/{job}")["launch"] for job in (replayed, eager)] == ["replayed", "eager"]
    again = api.finish(api.submit(), 0.99, seconds=9, launch="replayed")
    [finding] = api.get(f"/jobs/{again}/results")["findings"]
    assert (finding["kind"], finding["evidence"]["baseline"]) == ("slower_than_baseline", replayed)


def test_shared_times_are_neither_judged_nor_ranked(api):
    slowing = curve(0.9, 20, [1.0] * 10 + [3.0] * 10)
    alone = api.finish(api.submit(epochs=20), epochs=slowing, launch="replayed")
    shared = api.finish(api.submit(epochs=20, optimizer="sgd"), epochs=slowing, launch="shared")
    assert api.get(f"/jobs/{alone}")["finding_kinds"] == ["slowdown"]
    results = api.get(f"/jobs/{shared}/results")
    assert results["findings"] == [] and "shared its GPU" in results["notes"][0]
    [board] = api.get("/leaderboard", optimizer="sgd")["boards"]
    assert board["entries"][0]["seconds_per_epoch"]["mean"] is None


def test_a_job_that_resumes_eagerly_has_not_slowed_down(api):
    job_id = api.submit(epochs=20)
    epochs = curve(0.9, 20, [1.0] * 10 + [9.0] * 10)
    for launch, part in ("replayed", epochs[:10]), ("eager", epochs[10:]):
        lease = api.claim(job_id)
        lease.begin(environment(launch=launch), resumed=launch == "eager")
        for epoch in part:
            lease.record(epoch)
        save_checkpoint(lease, part[-1].epoch, b"weights")
        lease.hand_back() if launch == "replayed" else lease.end("succeeded")
    assert api.get(f"/jobs/{job_id}/results")["findings"] == []
    [entry] = api.get("/leaderboard")["boards"][0]["entries"]
    assert entry["seconds_per_epoch"]["mean"] is None


def test_a_study_waits_for_the_gpu_worker_that_the_service_is_starting(api):
    request = {"dataset": "mnist-mini", "optimizers": ["adam"], "trials": 0, "seeds": 1}
    api.service.starts_gpu_worker = True
    assert api.post("/studies", request)["device"] == "cuda"
    api.add_worker()
    assert api.post("/studies", request)["device"] == "cpu"
