"""The pages agree with each other, and with what ran."""

import subprocess
import sys

from app.database.tables import jobs
from harness.studies import STUDY, play, run
from tests.web.browsing import run_study
from tests.web.reading import figure, text

# It declares one more measure in `Epoch`, and nowhere else, before anything imports the schema.
NEW_MEASURE = """
import sys, types, pathlib, optbench.schema
path = pathlib.Path(optbench.schema.__file__).with_name("measures.py")
last = "    phases: Phases | None = None"
new = '    wobble: Annotated[Reading, measure("mean wobble", "Wobble")] = None\\n'
module = sys.modules["optbench.schema.measures"] = types.ModuleType("optbench.schema.measures")
exec(path.read_text().replace(last, new + last), vars(module))

from optbench.views.charts.runs import job_chart
from optbench.views.listings import epochs_table
from optbench.views.render.figures import draw
from harness.scripted import Scripted, curve
from tests.web.reading import figure, text

api = Scripted(pathlib.Path(sys.argv[1]))
for seed in (0, 1):
    epochs = [each.model_copy(update={"wobble": 1.5 * each.epoch}) for each in curve(0.9, 3)]
    api.finish(api.submit(seed=seed), epochs=epochs)
results, values = api.get("/jobs/1/results"), [1.5, 3, 4.5]
table = epochs_table(results["epochs"], results["objective"])
assert (table.headings[-1], table.rows[0][-1]) == ("Wobble", "1.50")
assert ",wobble," in api.http.get("/jobs/1/results?format=csv").text
assert list(draw(job_chart(results, "wobble")).axes[0].lines[0].get_ydata()) == values
for path in ("/ui/jobs/1", "/ui/jobs/1?baseline=2"):
    assert figure(api, path, "wobble-chart")["data"][0]["y"] == values
page = text(api, "/ui/jobs/1")
assert "Validation accuracy 90.00% Test accuracy" in page and "Mean wobble Time" in page
assert "Mean wobble" in text(api, "/")
assert figure(api, "/?measure=wobble", "curves-chart")["data"][-1]["y"] == values
api.close()
"""


def lines(api, path):
    return {t["name"]: t["line"] for t in figure(api, path, "curves-chart")["data"] if "name" in t}


def test_a_measure_that_is_only_declared_is_listed_exported_and_drawn(tmp_path):
    subprocess.run([sys.executable, "-c", NEW_MEASURE, tmp_path], check=True)


def test_entries_keep_their_labels_and_lines_on_the_board(api):
    contenders = [
        {"name": "adam", "label": label, "hyperparameters": {"lr": lr}}
        for label, lr in (("slow", 0.0001), ("quick", 0.01))
    ]
    study = run(api, {"optimizers": contenders, "trials": 0, "seeds": 2})
    api.finish(api.submit(label="a job's own"), 0.5)
    [board] = api.get("/leaderboard")["boards"]
    assert [entry["name"] for entry in board["entries"]] == ["quick", "slow", None]
    assert "| quick " in api.http.get("/leaderboard?format=markdown").text
    on_board = lines(api, "/")
    assert on_board.pop("adam") not in on_board.values()
    assert on_board == lines(api, "/ui/studies/1")
    assert lines(api, "/?entry_limit=1&entry_offset=1") == {"slow": on_board["slow"]}
    assert list(lines(api, f"/?entry_limit=1&entry={study['entries'][1]['key']}")) == ["slow"]


def test_a_study_took_no_time_while_it_waited_to_be_extended(api):
    run(api, {"trials": 0, "seeds": 1})
    api.post("/studies/1/extend", {"seeds": 2})
    play(api, "1")
    with api.service.database.write() as connection:
        for job, (start, end) in enumerate([(1, 11), (1, 21), (9000, 9005), (9000, 9010)], 1):
            times = {"created_at": start, "finished_at": end}
            connection.execute(jobs.update().filter_by(id=job).values(times))
    assert "took 30 s" in text(api, "/ui/studies/1")


def test_the_rest_is_offered_only_if_there_is_one(api):
    api.post("/studies", STUDY | {"trials": 2, "seeds": 2})
    api.post("/studies/1/cancel")
    assert "Take up the rest" in text(api, "/ui/studies/1")
    api.post("/studies/1/extend", {})
    run_study(api, "1", lambda spec: None)
    assert "Take up the rest" not in text(api, "/ui/studies/1")
    assert api.post("/studies/1/extend", {})["status"] == "failed"


def test_a_board_whose_last_study_is_deleted_says_so(api):
    keys = [run(api, {"trials": 0, "seeds": 1, "batch_size": n})["board_key"] for n in (8, 16)]
    api.http.delete("/studies/1").raise_for_status()
    assert "This board is empty" in text(api, f"/?board={keys[0]}")
    api.http.delete("/studies/2").raise_for_status()
    assert "Nothing is ranked yet" in text(api, f"/?board={keys[1]}")


def test_a_revision_is_not_cut_short_like_a_hash(api):
    api.post("/studies", STUDY | {"optimizers": ["adam"], "trials": 0, "seeds": 1})
    code = {"data": "0123456789", "optimizer": "revision 2", "model": "revision 3"}
    api.finish("1", fingerprints=code)
    api.finish(api.submit())
    job = text(api, "/ui/jobs/1")
    assert "data hash 0123456789 optimizer revision 2 model revision 3" in job
    exports = [api.http.get(f"{path}?format=latex").text for path in ("/leaderboard", "/studies/1")]
    pages = [text(api, path) for path in ("/ui/studies/1", "/ui/jobs/2?baseline=1")]
    for shown in (*exports, *pages):
        assert "revision" in shown and "revisio" not in shown.replace("revision", "")


def test_messages_use_the_pages_words(api):
    job = api.submit()
    api.claim(job).fail("Try a smaller batch_size.\n  train(batch_size)", worth_retrying=False)
    for path in (f"/ui/jobs/{job}", "/ui/jobs"):
        assert "Try a smaller “Batch size”. train(batch_size)" in text(api, path)
    noted = api.finish(api.submit(), notes=["Its steps_per_epoch was cut."])
    for path in (f"/ui/jobs/{noted}", "/"):
        assert "Its “Steps per epoch” was cut." in text(api, path)
