"""The compose file's own commands and environment, run without a container engine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import Cluster, wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def services(needs):
    compose = needs(
        shutil.which(os.environ.get("DOCKER_COMPOSE", "docker-compose")), "docker-compose"
    )
    command = [compose, "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout
    return json.loads(output)["services"]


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
        start("worker")
        wait_until(lambda: is_healthy("api") and is_healthy("worker"), pause=0.5)
        assert cluster.wait_for(f"/jobs/{cluster.submit()}")["status"] == "succeeded"
        assert cluster.http.get("/jobs", headers={"Host": "rebound.example"}).status_code == 403
        assert not (tmp_path / "optbench.db").exists()
