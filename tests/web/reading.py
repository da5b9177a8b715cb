"""Reads what the server renders."""

import html
import json
import re


def source(api, path, status=200):
    response = api.http.get(path)
    assert (response.status_code, response.headers["content-type"][:9]) == (status, "text/html")
    return response.text


def text(api, path, status=200):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", source(api, path, status))).split())


def figure(api, path, chart):
    return json.loads(re.search(f"id=\"{chart}\"[^>]*data-figure='([^']*)'", source(api, path))[1])
