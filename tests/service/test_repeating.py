"""A stored study is repeated as it ran, although the defaults have changed."""

from dataclasses import replace

from app.studies import study_rows
from app.studies.plan import StudyPlan
from harness.studies import STUDY
from optim import registry


def entries(api, study):
    with api.service.database.read() as connection:
        plan = StudyPlan(**study_rows.get(connection, int(study["id"])).plan)
    searched = [dict.fromkeys(entry.ranges) for entry in plan.entries]
    return [
        (entry.spec.hyperparameters | blank, entry.ranges)
        for entry, blank in zip(plan.entries, searched, strict=True)
    ]


def test_changed_defaults_are_spelled_out_and_no_others(api, monkeypatch):
    contenders = {"optimizers": ["ftrl", "signum", "adam", "sgd"]}
    requests = [
        contenders | {"trials": 0},
        contenders | {"problems": [{}, {"batch_size": 64}]},
        contenders | {"tune": "thorough"},
    ]
    earlier = {
        "ftrl": {"lr": 0.1, "l1": 0.01, "beta": 1.0},
        "signum": {"lr": 0.01},
        "adam": {"betas": (0.8, 0.99)},
    }
    with monkeypatch.context() as patch:
        for name, defaults in earlier.items():
            recipe = registry.recipes()[name]
            old = replace(recipe, defaults=recipe.defaults | defaults, ranges={"lr": (1e-2, 10)})
            patch.setitem(registry._built_ins(), name, old)
        studies = [api.post("/studies", STUDY | request) for request in requests]
    for study in studies:
        repeat = api.get(f"/studies/{study['id']}/request")
        assert entries(api, api.post("/studies", study["request"])) != entries(api, study)
        again = api.post("/studies", repeat)
        assert entries(api, again) == entries(api, study)
        assert repeat["optimizers"][-1] == study["request"]["optimizers"][-1]
        assert api.get(f"/studies/{again['id']}/request") == again["request"]
    assert 'value="0.01"' in api.http.get(f"/ui/new/study?like={studies[0]['id']}").text
