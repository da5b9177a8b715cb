import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

JOB = {"dataset": "mnist", "optimizer": "nadam"}
JSON = {"Content-Type": "application/json"}


def test_two_names_are_enough_and_ignore_case(store):
    response = store.http.post("/jobs", json={"dataset": "MNIST", "optimizer": "NAdam"})
    assert response.status_code == 202
    job = store.get(response.headers["location"])
    assert (job["status"], job["attempt"], job["error"]) == ("queued", 0, None)
    spec = job["spec"]
    assert (spec["dataset"], spec["model"], spec["optimizer"]) == ("mnist", "mlp", "nadam")
    assert (spec["validation_size"], spec["train_size"]) == (6000, 54000)
    assert spec["hyperparameters"]["lr"] == 0.002


def test_a_resolved_spec_can_be_submitted_again(api):
    first = api.post("/jobs", {"dataset": "cifar10", "optimizer": "lamb", "precision": "BF16"})
    assert first["spec"]["model"] == "3c3d"
    assert api.post("/jobs", first["spec"])["spec"] == first["spec"]


@pytest.mark.parametrize(
    ("change", "field", "mentions"),
    [
        ({"optimizer": "nadm"}, ["optimizer"], "did you mean 'nadam'"),
        ({"dataset": "../MNIST"}, ["dataset"], "fashion-mnist"),
        ({"dataset": "/etc"}, ["dataset"], "cifar100"),
        ({"model": "vgg"}, ["model"], "resnet18"),
        ({"epoch": 3}, ["epoch"], "batch_size"),
        ({"precision": "fp8"}, ["precision"], "bf16-master"),
        ({"precision": "tf32"}, ["precision"], "CUDA"),
        ({"precision": "tf32", "device": "cpu"}, ["precision"], "CUDA"),
        ({"implementation": "torch-fused"}, ["implementation"], "torch-foreach"),
        ({"hyperparameters": {"rate": 1}}, ["hyperparameters", "rate"], "momentum_decay"),
        ({"hyperparameters": {"lr": -1}}, ["hyperparameters", "lr"], "lr"),
        ({"hyperparameters": {"lr": "0.1"}}, ["hyperparameters", "lr"], "lr"),
        ({"hyperparameters": {"lr": 1, "LR": 2}}, ["hyperparameters"], "twice"),
        ({"epochs": 0}, ["epochs"], "1"),
        ({"epochs": 10_001}, ["epochs"], "10000"),
        ({"epochs": True}, ["epochs"], "integer"),
        ({"batch_size": 10**30}, ["batch_size"], "65536"),
        ({"warmup_epochs": 11}, ["warmup_epochs"], "10"),
        ({"validation_size": 60_000}, ["validation_size"], "59999"),
        ({"train_size": 54_001}, ["train_size"], "54000"),
        ({"label": "a\0b"}, ["label"], "NUL"),
    ],
)
def test_bad_input_names_its_field_and_leaves_no_row(api, change, field, mentions):
    response = api.http.post("/jobs", json=JOB | change)
    assert response.status_code == 422
    [problem] = response.json()["detail"]
    assert problem["loc"] == ["body", *field]
    assert mentions in problem["msg"]
    assert api.get("/jobs")["jobs"] == []


@pytest.mark.parametrize(
    "fields",
    [
        '"hyperparameters": {"lr": NaN}',
        '"hyperparameters": {"lr": 1e999}',
        '"l2": Infinity',
        '"label": "\\ud800"',
        '"\\ud800": 1',
        '"hyperparameters": {"\\ud800": 1}',
        '"epochs": ',
    ],
)
def test_what_strict_json_cannot_say_is_refused(api, fields):
    body = f'{{"dataset": "mnist", "optimizer": "adam", {fields}}}'
    assert api.http.post("/jobs", content=body, headers=JSON).status_code == 422


def test_a_body_saved_on_windows_reads_like_a_clean_one(api):
    text = '{\r\n "dataset": "mnist",\r\n "optimizer": "adam", "label": "é"\r\n}\r\n'
    for encoding in ("utf-8-sig", "utf-16"):
        response = api.http.post("/jobs", content=text.encode(encoding), headers=JSON)
        assert response.json()["spec"]["label"] == "é"


def test_an_empty_body_is_called_empty(api):
    assert "empty" in api.http.post("/jobs", headers=JSON).json()["detail"][0]["msg"]


def test_curl_without_the_content_type_is_told_the_header(api):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = api.http.post("/jobs", content='{"dataset": "mnist"}', headers=form)
    assert response.status_code == 422
    assert "Content-Type: application/json" in response.text


def test_an_idempotency_key_makes_one_job_even_in_a_race(store):
    def post(body):
        return store.http.post("/jobs", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(8) as pool:
        assert len({response.json()["id"] for response in pool.map(post, [JOB] * 8)}) == 1
    assert len(store.get("/jobs")["jobs"]) == 1
    assert post(JOB | {"seed": 1}).status_code == 409


def test_a_full_queue_refuses_jobs_and_studies_whole(open_api, database_url):
    api = open_api(database_url=database_url, max_queued_jobs=2)
    study = {"dataset": "mnist", "optimizers": ["adam"], "trials": 3}
    assert api.http.post("/studies", json=study).status_code == 429
    assert api.get("/studies")["studies"] == []
    first, _ = api.submit(), api.submit()
    assert api.http.post("/jobs", json=JOB).status_code == 429
    api.post(f"/jobs/{first}/cancel")
    assert api.http.post("/jobs", json=JOB).status_code == 202


def test_lists_are_filtered_and_paged(store):
    label = "'; DROP TABLE jobs; -- %_" + "é" * 900
    ids = [store.submit(optimizer=name, label=label) for name in ("sgd", "adam", "sgd")]
    other = store.finish(store.submit(dataset="mnist"))

    def listed(**filters):
        return [job["id"] for job in store.get("/jobs", **filters)["jobs"]]

    assert listed(optimizer="SGD") == [ids[2], ids[0]]
    assert listed(label=label) == ids[::-1]
    assert listed(status="succeeded") == listed(dataset="MNIST") == [other]
    assert store.get("/jobs", limit=3)["next_offset"] == 3
    assert listed(limit=3, offset=3) == [ids[0]]
    for bad in ({"limit": 1001}, {"optimiser": "sgd"}, {"label": "\0"}):
        assert store.http.get("/jobs", params=bad).status_code == 422


def test_only_an_ended_job_can_be_deleted_and_its_id_is_not_reused(store):
    job_id = store.submit()
    assert store.http.delete(f"/jobs/{job_id}").status_code == 409
    store.finish(job_id)
    assert store.http.post(f"/jobs/{job_id}/cancel").status_code == 409
    assert store.http.delete(f"/jobs/{job_id}").status_code == 204
    for path in (f"/jobs/{job_id}", f"/jobs/{job_id}/results", "/jobs/abc", f"/jobs/{10**30}"):
        assert store.http.get(path).status_code == 404
    assert store.submit() != job_id


def test_the_api_works_without_importing_torch(tmp_path):
    script = f"""
import sys
from harness.scripted import Scripted
api = Scripted({str(tmp_path)!r})
api.finish(api.submit())
assert api.get("/catalog")["optimizers"] and api.get("/leaderboard")["boards"]
assert not {{"torch", "numba"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("path", ["/jobs", "/studies"])
@pytest.mark.parametrize(
    "change", [{"augment": "none"}, {"min_lr_ratio": 0.1}, {"l2": 0.1}], ids=str
)
def test_a_key_with_another_field_is_refused(api, path, change):
    named = {"optimizer": "adam"} if path == "/jobs" else {"optimizers": ["adam"], "trials": 0}
    body, headers = {"dataset": "cifar10", **named}, {"Idempotency-Key": "once"}
    answers = [api.http.post(path, json=body | each, headers=headers) for each in ({}, {}, change)]
    assert [answer.status_code for answer in answers] == [202, 202, 409]


def test_jobs_are_found_by_their_findings(store):
    label = '"kind": "slowdown"'
    healthy, diverged = store.finish(store.submit(label=label)), store.submit(seed=1)
    store.finish(diverged, diverged=True)
    slowed = store.finish(store.submit(epochs=8), seconds=[1, 1, 1, 1, 2, 3, 4, 5])
    store.submit()

    def found(**query):
        return [job["id"] for job in store.get("/jobs", **query)["jobs"]]

    assert (found(finding="slowdown"), found(finding="stalled")) == ([slowed], [])
    assert found(finding=["Divergence", "slowdown"]) == found(regression=True) == [slowed, diverged]
    assert found(regression=False) == [healthy]
    page = store.http.get("/ui/jobs?finding=divergence").text
    assert f'/ui/jobs/{diverged}"' in page and f'/ui/jobs/{slowed}"' not in page
