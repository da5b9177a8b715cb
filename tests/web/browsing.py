"""What the browser tests share."""

from app.jobs import job_rows


def board_of(api, job_id):
    return api.get(f"/jobs/{job_id}")["board_key"]


def change_spec(api, job_id, **changes):
    """Give a queued job what only a plug-in's could hold."""
    with api.service.database.write() as connection:
        spec = job_rows.get(connection, int(job_id)).spec
        job_rows.update(connection, int(job_id), spec=spec | changes)


def run_study(api, study_id, accuracy_of):
    """Script every job of a study. Where `accuracy_of(spec)` is None, the job diverges."""
    while queued := api.get("/jobs", study=study_id, status="queued")["jobs"]:
        accuracy = accuracy_of(queued[-1]["spec"])
        api.finish(queued[-1]["id"], accuracy, diverged=accuracy is None)


def traces(page, chart_id):
    """The named traces that Plotly has drawn."""
    page.locator(f"#{chart_id} .legend").wait_for()
    return page.evaluate(f"document.getElementById('{chart_id}').data.filter(trace => trace.name)")
