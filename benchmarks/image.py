"""Builds the Dockerfile without a Docker engine, and runs the compose file's services in the image.

sudo .venv/bin/python -m benchmarks.image [--torch cuda] [--debootstrap]

It needs Debian's buildah and postgresql, docker-compose 2, and debootstrap for that option.
Everything is made in a temporary folder, and listens on loopback only.
"""

import argparse
import re
import shutil
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

from harness.compose import ROOT, Stack, find_compose, read_services
from harness.postgres import Postgres, find_binaries
from harness.processes import Cluster

STUDY = {"dataset": "mnist-mini", "optimizers": ["adam", "muon"], "epochs": 1, "trials": 2}
CERTIFICATES = "/usr/local/share/ca-certificates/site.crt"


class Buildah:
    def __init__(self, folder):
        self.command = ["buildah", "--root", folder / "storage", "--runroot", folder / "state"]

    def __call__(self, *arguments):
        return subprocess.check_output([*self.command, *arguments], text=True).strip()


def make_base(buildah, folder):
    """Make the Dockerfile's base from Debian's Python, for a machine that reaches no registry."""
    name = re.search(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]
    packages = "--include=python3-pip,python3-dev,python-is-python3,ca-certificates"
    release = name.rsplit("-", 1)[1]
    subprocess.run(["debootstrap", "--variant=minbase", packages, release, folder], check=True)
    for marker in folder.glob("usr/lib/python3*/EXTERNALLY-MANAGED"):  # the official one has none
        marker.unlink()
    # The build must trust what this machine does, which may be behind a proxy.
    shutil.copy(ssl.get_default_verify_paths().cafile, folder / CERTIFICATES.lstrip("/"))
    container = buildah("from", "scratch")
    buildah("copy", container, folder, "/")
    variables = [f"--env={each}={CERTIFICATES}" for each in ("PIP_CERT", "SSL_CERT_FILE")]
    buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", *variables, container)
    buildah("commit", "--rm", container, f"docker.io/library/{name}")


class Containers(Stack):
    """Runs each service in a container of its own, as the image's user and on a shared home."""

    def __init__(self, buildah, image, *arguments):
        super().__init__(*arguments)
        self.buildah, self.home = buildah, self.cluster.home / "volume"
        self.containers = {name: buildah("from", image) for name in ("migrate", "api", "worker")}
        # Docker starts a named volume as a copy of the image's folder, with its owner.
        mounted = buildah("mount", self.containers["migrate"])
        subprocess.run(["cp", "-a", f"{mounted}/var/lib/optbench", self.home], check=True)

    def paths(self):
        return {}

    def command(self, name, arguments):
        options = [f"--volume={self.home}:{v['target']}" for v in self.services[name]["volumes"]]
        options += [f"--env={each}" for each in self.variables(name)]
        run = "run", "--isolation=chroot", *options, self.containers[name], "--"
        return [*self.buildah.command, *run, *arguments]


def try_image(buildah, image, home):
    with Postgres() as postgres, Cluster(home) as cluster:
        stack = Containers(buildah, image, read_services(), postgres, cluster)
        user = subprocess.check_output(stack.command("worker", ["id", "-u"]), text=True).strip()
        assert user != "0"
        stack.up()
        study, trials, seeds = cluster.run_study(**STUDY, seeds=2)
        assert study["status"] == "succeeded", cluster.log
        assert {job["status"] for job in seeds} == {"succeeded"}, cluster.log
        cluster.http.get(f"/ui/studies/{study['id']}").raise_for_status()
        print(f"As user {user}, on PostgreSQL: {len(trials + seeds)} jobs. {study['verdict']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--debootstrap", action="store_true", help="make the base, not pull it")
    given = parser.parse_args()
    if not (shutil.which("buildah") and find_binaries() and find_compose()):
        parser.error("it needs buildah, PostgreSQL, and docker-compose 2 or DOCKER_COMPOSE")
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.perf_counter()
        buildah = Buildah(folder)
        try:
            if given.debootstrap:
                make_base(buildah, folder / "base")
            options = "--isolation=chroot", f"--build-arg=TORCH={given.torch}", "--tag=optbench"
            subprocess.run([*buildah.command, "build", *options, ROOT], check=True)
            size = buildah("images", "--format={{.Size}}", "optbench")
            print(f"Built {size} in {time.perf_counter() - start:.0f} s.", flush=True)
            try_image(buildah, "optbench", folder / "home")
        finally:
            buildah("rm", "--all")
            subprocess.run(["umount", folder / "storage/overlay"], capture_output=True)


if __name__ == "__main__":
    main()
