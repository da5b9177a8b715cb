from harness.processes import wait_until
from tests.acceptance.test_waiting import lay_out
from tests.cli.support import Running

LINE = "--dataset mnist-mini --epochs 1 --trials 0 --seeds 2 --workers 1 --json"


def test_two_comparisons_with_different_noisy_plugins_both_print_their_json(tmp_path, monkeypatch):
    (lay_out(tmp_path) / "hold").touch()

    def compare(name):
        monkeypatch.setenv("OPTBENCH_PLUGINS", name)
        return Running("compare", name, *LINE.split(), cwd=tmp_path)

    with compare("mine") as first, compare("other") as second:
        commands = {"mine": first, "other": second}
        wait_until(lambda: all((tmp_path / f"{name}-is-held").exists() for name in commands))
        (tmp_path / "hold").unlink()
        for name, command in commands.items():
            outcome = command.outcome()
            [entry] = outcome.json["entries"]
            assert (outcome.code, entry["name"], entry["seeds"]) == (0, name, 2)
            assert "noise" in outcome.err
