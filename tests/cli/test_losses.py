"""Problems without an accuracy, where lower is better."""

from tests.cli.support import Running, read_until
from tests.support.loss_runs import finish_at, loss_study, play_losses


def test_a_study_is_judged_by_its_lowest_loss(run, api, service):
    study = loss_study(api)
    outcome = run("studies", study)
    assert outcome.row("1=    adam")[2:9] == ["4", "1.900", "±", "0.004", "1.995", "±", "0.004"]
    assert outcome.row("3  ")[1] == "sgd"
    assert outcome.row("adam vs sgd")[3::3] == ["-0.600", "-0.630", "adam"]
    assert outcome.row("adam vs muon")[-4:] == ["too", "close", "to", "call"]
    assert "adam leads on validation loss and beats sgd, but 4 seeds cannot" in outcome.out
    assert "accura" not in outcome.out
    missed = run(f"studies {study} --rank-by steps_to_target --target 1.5").out
    assert missed.endswith(
        "no entry reached the target of 1.5 validation loss. Try an easier one.\n"
    )
    refused = run(f"studies {study} --rank-by val_accuracy")
    assert (refused.code, "--rank-by: this problem has no" in refused.err) == (2, True)


def test_compare_takes_a_target_above_1_and_the_new_fields(api, service):
    line = (
        "compare sgd adam --dataset shakespeare --epochs 3 --trials 0 --seeds 2 --lr 0.01 "
        "--target 2.2 --rank-by steps_to_target --no-decay-biases --warmup-epochs 0.5 "
        "--steps-per-epoch 20 --label-smoothing 0.1 --keep-weights --augment none"
    )
    with Running(*line.split()) as process:
        read_until(process.stderr, "Waiting")
        play_losses(api, "1")
        outcome = process.outcome()
    assert outcome.code == 0, outcome.err
    assert "The target is 2.200 validation loss." in outcome.out
    assert "not reached" in " ".join(outcome.row("2 "))
    assert outcome.row("1 ")[-2:] == ["warmup_epochs=0.5", "decay_biases=false"]
    sent = {"steps_per_epoch": 20, "label_smoothing": 0.1, "keep_weights": True}
    assert sent.items() <= api.get("/jobs/1")["spec"].items()


def test_a_followed_job_shows_losses_though_it_was_queued_at_first(run, api, service):
    line = "submit adam --dataset shakespeare --epochs 3 --schedule wsd --wait"
    with Running(*line.split()) as process:
        read_until(process.stderr, "Waiting")
        finish_at(api, "1", 0.0123)
        outcome = process.outcome()
    assert outcome.out.startswith("Job 1: adam schedule=wsd, gpt-mini on shakespeare")
    assert " ".join(outcome.row("Epoch")) == "Epoch Seconds Train loss Val. loss Test loss"
    assert outcome.row("3/3") == ["3/3", "1.00", "0.0117", "0.0123", "0.0129"]
    assert run("results 1").out == outcome.out


def test_each_board_of_a_page_is_ranked_by_its_own_objective(run, api, service):
    api.finish(api.submit())
    finish_at(api, api.submit(dataset="shakespeare"), 2.0)
    out = run("leaderboard").out
    assert out.index("Ranked by validation loss") < out.index("Ranked by validation accuracy")
    assert (out.count("Val. loss"), out.count("Validation %")) == (1, 1)
