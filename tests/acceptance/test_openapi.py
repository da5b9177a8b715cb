import os
import subprocess
import sys
from pathlib import Path

from harness.processes import Cluster

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
HOOKS = """import schemathesis
schemathesis.serializer.alias("application/gzip", "application/octet-stream")
"""


def test_schemathesis_finds_no_error_and_no_breach_of_the_schema(store, tmp_path, database_url):
    store.finish(store.submit(epochs=5), seconds=[7, 7, 9, 19, 34])
    store.finish(store.submit(epochs=5, seed=1), diverged=True)
    store.post(
        "/studies", {"dataset": "mnist-mini", "optimizers": ["sgd"], "trials": 1, "seeds": 1}
    )
    store.finish("3")
    store.finish("4")
    with Cluster(tmp_path, database_url=database_url) as cluster:
        cluster.serve(workers=0)
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{cluster.url}/openapi.json", "--checks", ",".join(CHECKS)),
            *("--seed", "1", "--max-examples", "20", "--phases", "examples,coverage,fuzzing"),
            *("--suppress-health-check", "all", "--generation-database", "none"),
            *("--exclude-path-regex", "/events$"),  # a queued job's stream never ends
        ]
        (tmp_path / "hooks.py").write_text(HOOKS)
        env = os.environ | {"SCHEMATHESIS_HOOKS": "hooks"}
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)
        assert result.returncode == 0, result.stdout + result.stderr
        assert "Traceback" not in cluster.log
