"""The compose file's own commands and environment, run without a container engine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from app.hosting.machine import usable_cores, workers_on
from app.settings import Settings
from harness.processes import Cluster, is_gone, wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def configure(needs):
    compose = needs(
        shutil.which(os.environ.get("DOCKER_COMPOSE", "docker-compose")), "docker-compose"
    )
    command = [compose, "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]

    def services(**variables):
        environment = os.environ | variables
        output = subprocess.check_output(command, cwd=ROOT, env=environment)
        return json.loads(output)["services"]

    return services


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
    database = services["db"]["environment"]
    user, password, name = (database[f"POSTGRES_{key}"] for key in ("USER", "PASSWORD", "DB"))
    postgres.execute(f"CREATE USER compose_{user} PASSWORD '{password}'")
    postgres.execute(f"CREATE DATABASE {name} OWNER compose_{user}")

    with Cluster(tmp_path) as cluster:
        # The containers' addresses and paths, as they are here. Tests listen on loopback only.
        local = {
            f"//{user}:": f"//compose_{user}:",
            "@db:5432": f"@127.0.0.1:{postgres.port}",
            "0.0.0.0": "127.0.0.1",
            "/tmp/optbench-healthy": str(tmp_path / "healthy"),
            "$$": "$",
        }

        def localise(text):
            text = text.replace("8000", str(cluster.port))
            for theirs, ours in local.items():
                text = text.replace(theirs, ours)
            return text

        def variables(name):
            return {key: localise(value) for key, value in services[name]["environment"].items()}

        def start(name):
            program, *arguments = map(localise, services[name]["command"])
            assert program == "optbench"
            settings = {key.removeprefix("OPTBENCH_"): v for key, v in variables(name).items()}
            return cluster.spawn(*arguments, **settings)

        def is_healthy(name):
            kind, *check = map(localise, services[name]["healthcheck"]["test"])
            environment = cluster.env | variables(name)
            run = subprocess.run(
                check, shell=kind == "CMD-SHELL", env=environment, capture_output=True
            )
            return run.returncode == 0

        assert not is_healthy("api") and not is_healthy("worker")
        assert start("migrate").wait() == 0, cluster.log
        start("api")
        worker = start("worker")
        wait_until(lambda: is_healthy("api") and is_healthy("worker"), pause=0.5)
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
