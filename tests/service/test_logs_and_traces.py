from harness.scripted import curve, environment
from workers.output import Output


def test_a_log_holds_any_bytes_and_outlives_a_cancel_but_not_its_job(store):
    job_id = store.submit()
    lease = store.claim(job_id)
    assert store.get(f"/jobs/{job_id}/log") == {"text": "", "truncated": False}
    store.post(f"/jobs/{job_id}/cancel")
    for text in b"a\0\xff", b"\n10%\r20%\x1b\n":
        lease.add_output(text)
        lease.save_log()
    assert store.get(f"/jobs/{job_id}/log")["text"] == "a \ufffd\n10%\r20%\x1b\n"
    assert "\n20%\\x1b</pre>" in store.http.get(f"/ui/jobs/{job_id}").text
    assert store.http.delete(f"/jobs/{job_id}").status_code == 204
    lease.save_log()
    assert store.http.get(f"/jobs/{job_id}/log").status_code == 404


def test_an_attempt_that_starts_afresh_replaces_the_trace(store):
    job_id = store.submit(trace_every=5)
    for loss in 1.0, 2.0:
        lease = store.claim(job_id)
        lease.begin(environment(), resumed=False)
        for epoch in curve(0.9, 2):
            lease.record(epoch, trace={"every": 5, "steps": [5 * epoch.epoch], "loss": [loss]})
        lease.hand_back()
    trace = store.get(f"/jobs/{job_id}/trace")
    assert (trace["steps"], trace["loss"]) == ([5, 10], [2.0, 2.0])


def test_output_goes_to_the_job_whose_turn_it_is_however_the_pipe_splits_it():
    output, texts = Output(), {1: b"", 2: b""}
    with output.child_end as pipe:
        for byte in b"idle\0\1job 1 run\0a\0b\0\1job 2 run\0c\0\1job 1 run\0d\0\1job 0 run\0e":
            pipe.write(bytes([byte]))
            pipe.flush()
            for job_id, text in output.take().items():
                texts[job_id] += text
    assert texts == {1: b"a\0bd", 2: b"c"}
