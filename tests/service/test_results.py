import json

from harness.scripted import curve
from optbench.schema.measures import Epoch, Evidence


def kinds(results):
    return [finding["kind"] for finding in results["findings"]]


def test_a_slowdown_is_flagged_on_the_results_the_job_and_the_board(store):
    job_id = store.finish(store.submit(epochs=5), seconds=[7, 7, 9, 19, 34])
    results = store.get(f"/jobs/{job_id}/results")
    assert results["regression"] and kinds(results) == ["slowdown"]
    assert store.get(f"/jobs/{job_id}")["finding_kinds"] == ["slowdown"]
    assert store.get("/leaderboard")["boards"][0]["entries"][0]["findings"] == {"slowdown": 1}


def test_a_diverged_job_keeps_its_epochs_in_valid_json(store):
    job_id = store.finish(store.submit(), diverged=True)
    response = store.http.get(f"/jobs/{job_id}/results")
    assert "NaN" not in response.text.replace("NaN or", "")
    assert response.json()["epochs"][0]["train_loss"] is None
    assert kinds(response.json()) == ["divergence"]


def test_too_few_epochs_are_not_passed_as_healthy(api):
    for job_id in (api.submit(), api.finish(api.submit(epochs=2))):
        results = api.get(f"/jobs/{job_id}/results")
        assert not results["judged"] and results["notes"]


def test_earlier_runs_are_the_baseline_and_flagged_ones_never_are(store):
    def run(seconds, **where):
        job_id = store.finish(store.submit(epochs=10), seconds=seconds, **where)
        return job_id, store.get(f"/jobs/{job_id}/results")

    first, _ = run(1.0)
    for _ in range(7):
        slow, results = run(3.0, versions={"torch": "3.0"})
        assert kinds(results) == ["slower_than_baseline"]
    assert "torch" in results["findings"][0]["message"]
    assert kinds(run(3.0, name="Other CPU")[1]) == []
    assert kinds(store.get(f"/jobs/{first}/results")) == []
    assert kinds(store.get(f"/jobs/{slow}/results", baseline=int(slow) - 1)) == []


def test_a_dead_run_is_flagged_and_is_no_baseline(store):
    dead = [Epoch(epoch=n, seconds=1, train_loss=1e12, val_accuracy=0.5) for n in (1, 2)]
    job_id = store.finish(store.submit(epochs=2), epochs=dead, initial_loss=2.3)
    assert kinds(store.get(f"/jobs/{job_id}/results")) == ["divergence"]
    assert store.row(job_id).baseline_key is None


def test_a_paused_jobs_time_is_not_ranked(store):
    epochs = curve(0.9, 5)
    for epoch in epochs:
        epoch.seconds, epoch.evidence = 61 if epoch.epoch == 3 else 1, Evidence(cpu_seconds=1)
    results = store.get(f"/jobs/{store.finish(store.submit(epochs=5), epochs=epochs)}/results")
    assert not results["regression"] and results["findings"][0]["cause"] == "pause"
    [entry] = store.get("/leaderboard")["boards"][0]["entries"]
    assert entry["seconds_per_epoch"]["mean"] is None


def test_a_chosen_baselines_settings_are_named(api):
    first = api.finish(api.submit(hyperparameters={"lr": 0.001}), 0.97)
    second = api.finish(api.submit(hyperparameters={"lr": 0.025}), 0.8)
    [finding] = api.get(f"/jobs/{second}/results", baseline=first)["findings"]
    assert "lr 0.001 → 0.025" in finding["message"]


def test_a_baseline_must_exist_and_have_epochs(api):
    job_id, empty = api.finish(api.submit()), api.submit()
    assert api.http.get(f"/jobs/{job_id}/results?baseline=999").status_code == 404
    assert api.http.get(f"/jobs/{job_id}/results?baseline={empty}").status_code == 409


def test_outside_logs_and_our_own_epochs_can_be_diagnosed(api):
    log = {"epochs": [{"seconds": seconds} for seconds in (7, 7, 9, 19, 34)]}
    assert api.post("/diagnose", log)["regression"]
    ours = [json.loads(epoch.model_dump_json()) for epoch in curve(0.9, 10)]
    assert api.post("/diagnose", {"epochs": ours})["findings"] == []
    for bad in ([{"seconds": -1}], [{}] * 10_001):
        assert api.http.post("/diagnose", json={"epochs": bad}).status_code == 422


def test_events_resume_after_the_last_one_seen(api):
    job_id = api.finish(api.submit())
    lines = api.http.get(f"/jobs/{job_id}/events", headers={"Last-Event-ID": "1"}).text.split()
    names = [lines[i + 1] for i, word in enumerate(lines) if word == "event:"]
    assert names == ["epoch", "epoch", "status", "end"]
    assert [lines[i + 1] for i, word in enumerate(lines) if word == "id:"] == ["2", "3"]
