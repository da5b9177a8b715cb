"""Moves studies between scripted services, and edits their files."""

import gzip
import io
import json
import re

from app.transfer.shards import become_shard
from harness.studies import STUDY, play
from optbench.schema.transfer import MEDIA_TYPE, Shard

# These differ between databases, or between two runs of the same work.
LOCAL = ("id", "job_id", "study_id", "jobs", "worker_id", "created_at", "finished_at")
IDS = re.compile(r"(?<=extend )\d+|(?<=[Jj]ob )\d+")
TIMES = ("seconds", "hardware", "memory", "findings")


def export(api, study_id):
    return api.http.get(f"/studies/{study_id}/export").raise_for_status().content


def send(api, content):
    return api.http.post("/studies/import", content=content, headers={"Content-Type": MEDIA_TYPE})


def bring(api, content):
    response = send(api, content)
    assert response.is_success, response.text
    return response.json()


def records_of(content):
    return [json.loads(line) for line in gzip.decompress(content).splitlines()]


def packed(records):
    return gzip.compress("".join(json.dumps(each) + "\n" for each in records).encode(), 1)


def begin_shard(api, request, shard, saved=None, present=()):
    study_id = api.post("/studies", STUDY | request | {"reuse": False})["id"]
    file = saved and io.BytesIO(saved)
    become_shard(api.service, int(study_id), Shard.read(shard), dict(present), file)
    return study_id


def run_shard(api, request, shard, saved=None, **how):
    """The file of a shard that has been played to its end."""
    return export(api, play(api, begin_shard(api, request, shard, saved), **how)["id"])


def without(found, words=()):
    """An answer without its `LOCAL` fields, and those that have one of these words in the name."""
    if isinstance(found, list):
        return [without(each, words) for each in found]
    if not isinstance(found, dict):
        return IDS.sub("", found) if isinstance(found, str) else found
    kept = (name for name in found if name not in LOCAL and not any(w in name for w in words))
    return {name: without(found[name], words) for name in kept}


def changed(value, path, new):
    """A copy with `new` at `path`. For `...`, what is there is removed."""
    copy = value.copy()
    if path[1:]:
        copy[path[0]] = changed(value[path[0]], path[1:], new)
    elif new is ...:
        del copy[path[0]]
    else:
        copy[path[0]] = new
    return copy
