"""The gallery's side of playing a clip."""

import json
import queue
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import caption_assets as ca
from caption_assets.media.clips import LocalClip
from tests.review.galleries import gallery
from tests.support.pictures import number_in
from tests.video.clips import numbers_in, run, write_clip
from tests.video.test_sources import write_tar, write_zip


@pytest.mark.parametrize("pack", [None, write_tar, write_zip])
def test_a_whole_file_is_sent_as_it_is_by_ranges(endpoint, pack):
    data = write_clip("in/a.mp4").read_bytes()
    archive = pack and pack(f"a.{pack.__name__[-3:]}", {"a.mp4": data})
    run(archive or "in", endpoint)
    with gallery(ca.load("clips").snapshot) as client:
        (row,) = client.rows()
        path, size = f"clip/{row['id']}", len(data)
        status, headers, body = client.send(path)
        assert (status, headers["Content-Type"], body) == (200, "video/mp4", data)
        for asked, start, stop in [("10-19", 10, 20), ("99-", 99, size), ("-5", size - 5, size)]:
            status, headers, body = client.send(path, Range=f"bytes={asked}")
            assert (status, body) == (206, data[start:stop])
            assert headers["Content-Range"] == f"bytes {start}-{stop - 1}/{size}"
        assert {client.send(path, Range=bad)[0] for bad in (f"bytes={size}-", "pages=1")} == {416}


def test_a_span_is_cut_and_a_changed_file_is_not_played(endpoint):
    write_clip("in/a.mp4", 1, seconds=4, sound=4)
    write_clip("in/b.mp4", 7)
    Path("in/metadata.csv").write_text("file_name,start,end\na.mp4,2,4\n")
    run("in", endpoint)
    with gallery(ca.load("clips").snapshot) as client:
        span, whole = client.rows()
        assert number_in(client.send(f"small/{span['id']}/0")[2]) == 4
        _, headers, body = client.send(f"clip/{span['id']}")
        assert (headers["Content-Type"], numbers_in(body)) == ("video/webm", [3] * 10 + [4] * 10)

        assert client.send(f"clip/{whole['id']}")[0] == 200
        write_clip("in/b.mp4", 9, seconds=3)
        for form in ("clip", "clip", "converted"):
            assert "changed" in json.loads(client.send(f"{form}/{whole['id']}")[2])["error"]


def test_a_conversion_stops_when_its_player_has_gone(endpoint, monkeypatch):
    write_clip("in/a.mp4")
    run("in", endpoint)
    stops = queue.SimpleQueue()

    def slow_cut(clip, format, stop):
        stops.put(stop)
        stop.wait(120)

    monkeypatch.setattr(LocalClip, "cut", slow_cut)
    with gallery(ca.load("clips").snapshot) as client:
        url = urlsplit(f"{client.address}converted/{client.rows()[0]['id']}")
        with closing(HTTPConnection(url.netloc)) as player:
            player.request("GET", url.path)
            stop = stops.get(timeout=120)
            assert not stop.is_set()
        assert stop.wait(120)
