"""Runs the compose file's own commands, environment and health checks on loopback."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harness.processes import OPTBENCH, wait_until

ROOT = Path(__file__).parents[1]


def find_compose():
    return shutil.which(os.environ.get("DOCKER_COMPOSE", "docker-compose"))


def read_services(**variables):
    """Return the services as Compose resolves them, given these variables."""
    options = ["--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    environment = os.environ | variables
    output = subprocess.check_output([find_compose(), *options], cwd=ROOT, env=environment)
    return json.loads(output)["services"]


class Stack:
    """The services, with a real PostgreSQL for `db`. A subclass may run them in containers."""

    def __init__(self, services, postgres, cluster):
        self.services, self.cluster = services, cluster
        database = services["db"]["environment"]
        user, password, name = (database[f"POSTGRES_{key}"] for key in ("USER", "PASSWORD", "DB"))
        postgres.execute(f"CREATE USER compose_{user} PASSWORD '{password}'")
        postgres.execute(f"CREATE DATABASE {name} OWNER compose_{user}")
        self.local = {
            "8000": str(cluster.port),
            f"//{user}:": f"//compose_{user}:",
            "@db:5432": f"@127.0.0.1:{postgres.port}",
            "0.0.0.0": "127.0.0.1",
            "$$": "$",
        } | self.paths()

    def paths(self):
        """Map the containers' paths to those that stand in for them."""
        return {"/tmp/optbench-healthy": str(self.cluster.home / "healthy")}

    def command(self, name, arguments):
        """Return the command line that runs `arguments` as that service."""
        program, *rest = arguments
        return ["env", *self.variables(name), OPTBENCH if program == "optbench" else program, *rest]

    def variables(self, name):
        environment = self.services[name]["environment"]
        return [f"{key}={self._localise(value)}" for key, value in environment.items()]

    def start(self, name):
        arguments = map(self._localise, self.services[name]["command"])
        return self.cluster.spawn_command(self.command(name, arguments))

    def is_healthy(self, name):
        kind, *check = map(self._localise, self.services[name]["healthcheck"]["test"])
        command = self.command(name, ["sh", "-c", *check] if kind == "CMD-SHELL" else check)
        return subprocess.run(command, capture_output=True).returncode == 0

    def up(self):
        """Start the services in Compose's order, wait for their health, and return the worker."""
        assert not self.is_healthy("api") and not self.is_healthy("worker")
        assert self.start("migrate").wait() == 0, self.cluster.log
        self.start("api")
        worker = self.start("worker")
        wait_until(lambda: self.is_healthy("api") and self.is_healthy("worker"), pause=0.5)
        return worker

    def _localise(self, text):
        for theirs, ours in self.local.items():
            text = text.replace(theirs, ours)
        return text
