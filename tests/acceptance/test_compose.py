"""The compose file's own commands and environment, run without a container engine."""

import psutil
import pytest

from app.hosting.machine import usable_cores, workers_on
from app.settings import Settings
from harness.compose import ROOT, Stack, find_compose, read_services
from harness.processes import Cluster, is_gone, wait_until


@pytest.fixture(scope="module")
def configure(needs):
    needs(find_compose(), "docker-compose")
    return read_services


@pytest.fixture(scope="module")
def services(configure):
    return configure()


def test_every_image_is_rebuilt_and_only_the_gpus_has_cuda(services):
    ours = {name: service for name, service in services.items() if name != "db"}
    assert {service["pull_policy"] for service in ours.values()} == {"build"}
    arguments = {name: s["build"]["args"] for name, s in ours.items() if "args" in s["build"]}
    assert arguments == {"gpu-worker": {"TORCH": "cuda"}}
    assert "\nARG TORCH=cpu\n" in (ROOT / "Dockerfile").read_text()


def test_every_setting_is_passed_on(configure, tmp_path):
    of_the_container = {"home", "health_file", "allow_no_token", "data_dir", "allowed_hosts"}
    names = (Settings.model_fields.keys() | {"plugins"}) - of_the_container
    given = {f"OPTBENCH_{name.upper()}": f"my-{name}" for name in names}
    services = configure(**given, OPTBENCH_DATA_DIR=str(tmp_path), OPTBENCH_ALLOWED_HOSTS="lab")
    assert services["api"]["environment"]["OPTBENCH_ALLOWED_HOSTS"] == "api,lab"
    for name in ("api", "worker", "gpu-worker"):
        environment = services[name]["environment"]
        lacking = {key for key, value in given.items() if environment.get(key) != value}
        assert lacking == (set() if name == "api" else {"OPTBENCH_TOKEN"})
        mounts = {volume["target"]: volume["source"] for volume in services[name]["volumes"]}
        assert mounts[environment["OPTBENCH_DATA_DIR"]] == str(tmp_path)


def test_only_the_api_is_published_and_only_on_loopback(services):
    ports = [(name, p["host_ip"]) for name, s in services.items() for p in s.get("ports", [])]
    assert ports == [("api", "127.0.0.1")]
    assert [name for name, s in services.items() if "healthcheck" not in s] == ["migrate"]
    assert not any("container_name" in service for service in services.values())  # bars --scale
    assert services["gpu-worker"]["profiles"] == ["gpu"]


def test_its_commands_train_a_job_on_postgresql(services, postgres, tmp_path):
    with Cluster(tmp_path) as cluster:
        worker = Stack(services, postgres, cluster).up()
        assert cluster.wait_for(f"/jobs/{cluster.submit()}")["status"] == "succeeded"
        assert cluster.http.get("/jobs", headers={"Host": "rebound.example"}).status_code == 403
        assert not (tmp_path / "optbench.db").exists()

        expected = workers_on("cpu", None, None, tmp_path)
        found = cluster.wait_for_workers(len(expected))
        assert sum(each["threads"] for each in found) > usable_cores() / 2
        processes = psutil.Process(worker.pid).children(recursive=True)
        worker.terminate()
        assert worker.wait() == 0
        wait_until(lambda: all(map(is_gone, processes)), timeout=10)
