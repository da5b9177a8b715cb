"""What a thorough study searches in plug-ins, which a real inspector describes."""

from harness.studies import STUDY

PLUGINS = '''
import torch, optim

class Mine(torch.optim.SGD):
    def __init__(self, params, lr=0.1, momentum=0.9, weight_decay=0.0, trust=1.0):
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay)

class OneRate(Mine):
    """Takes its rate from the first group, as Prodigy does."""
    def step(self, closure=None):
        for group in self.param_groups:
            group["lr"] = self.param_groups[0]["lr"]
        return super().step(closure)

class Crashes(Mine):
    def step(self, closure=None):
        __import__("os")._exit(1)

optim.register("plain", Mine)
optim.register("borrower", Mine, like="muon", thorough={"trust": (0.1, 10)})
optim.register("own", Mine, thorough={"momentum": (0.5, 0.95)})
optim.register("ranged", Mine, like="muon", ranges={"lr": (1, 2)})
optim.register("one-rate", OneRate)
optim.register("lbfgs", torch.optim.LBFGS)
optim.register("crashes", Crashes)
'''
ROLES = {"lr_multipliers.head", "lr_multipliers.vectors"}


def test_a_plug_in_is_searched_as_it_says_and_by_role_only_if_that_works(
    open_api, tmp_path, monkeypatch
):
    (tmp_path / "tuned_plugins.py").write_text(PLUGINS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPTBENCH_PLUGINS", "tuned_plugins")
    names = ["muon", "plain", "borrower", "own", "ranged", "one-rate", "lbfgs", "crashes"]
    study = open_api().post("/studies", STUDY | {"optimizers": names, "tune": "thorough"})
    ranges = {
        entry["name"]: {path: (r["low"], r["high"]) for path, r in entry["ranges"].items()}
        for entry in study["entries"]
    }
    assert {name for name in names if not ROLES & ranges[name].keys()} == {"one-rate", "lbfgs"}
    assert ranges["one-rate"].keys() == ranges["plain"].keys() - ROLES
    shared = {path: ends for path, ends in ranges["muon"].items() if path != "adamw_betas.1"}
    assert ranges["borrower"] == shared | {"trust": (0.1, 10)} != ranges["plain"]
    assert ranges["ranged"] == shared | {"lr": (1, 2)}
    assert ranges["own"]["momentum"] == (0.5, 0.95) and "weight_decay" not in ranges["own"]
