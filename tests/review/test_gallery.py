import io
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image

from caption_assets.review.gallery import listing
from tests.review.galleries import Client, gallery
from tests.review.replies import captions, refusing
from tests.support.cli import cli, finish, start
from tests.support.datasets import captioned, tally
from tests.support.endpoint import completion
from tests.support.needs import eventually
from tests.support.pictures import number_in, painted, write_folder, write_parquet
from tests.support.web import PictureHost


@pytest.fixture
def snapshot(tmp_path, endpoint):
    replies = {
        2: "Ein großer Fischreiher (100%) steht still am ÖDEN Ufer eines Sees im Nebel.",
        3: completion("A heron in a pond. It is standing on", "length"),
    }
    endpoint.script = lambda request: replies.get(request.numbers[0]) or refusing(1)(request)
    photos = write_folder(tmp_path / "photos", range(5))
    (photos / "drawing.png").write_text("<svg><script>alert(1)</script></svg>", encoding="utf-8")
    (photos / "twin.jpg").write_bytes(painted(1))
    return captioned(photos, endpoint, chunk_size=3)


def test_pages_give_each_row_once_with_its_own_picture(tmp_path, endpoint, monkeypatch):
    for number in range(3):
        write_parquet(tmp_path / f"data/{number}.parquet", range(number * 20, number * 20 + 20))
    snapshot = captioned(tmp_path / "data", endpoint, chunk_size=7, where="number % 10 <> 4")
    monkeypatch.setattr(listing, "_BATCH_ROWS", 10)
    with gallery(snapshot) as client:
        rows = client.rows(count=5)
        numbers = [number for number in range(60) if number % 10 != 4]
        assert [row["captions"] for row in rows] == [[f"A picture of number {n}."] for n in numbers]
        assert [number_in(client.send(f"small/{row['id']}/0")[2]) for row in rows] == numbers
        assert number_in(client.send(f"large/{rows[-1]['id']}/0")[2]) == 59
        assert client.page(start=1000, count=10)["start"] == 50
        assert len(client.rows(q="number 59")) == 1


def test_search_and_filters(snapshot):
    cli("edit", "set", "00004.jpg", "鹭在水边")
    with gallery(snapshot) as client:
        for query, keys in [
            ({"q": "öden ufer"}, ["00002.jpg"]),
            ({"q": "(100%)"}, ["00002.jpg"]),
            ({"q": "TWIN"}, ["twin.jpg"]),
            ({"q": "水"}, ["00004.jpg"]),
            ({"q": "number"}, ["00000.jpg"]),
            ({"show": "edited"}, ["00004.jpg"]),
            ({"show": "failed"}, ["00001.jpg", "drawing.png", "twin.jpg"]),
            ({"reason": "refusal", "q": "000"}, ["00001.jpg"]),
            ({"flag": "cut_off"}, ["00003.jpg"]),
            ({"min": 6}, ["00002.jpg"]),
            ({"min": 4, "max": 4}, ["00004.jpg"]),
        ]:
            assert client.keys(**query) == keys, query
        for query in (
            "count=-1",
            "start=-1",
            "sort=none",
            "filter=words",
            "min=many",
            "show=all",
            "compare=gone",
        ):
            assert client.send(f"rows?{query}")[0] == 400


def test_a_reload_finds_the_new_recipe_and_compares_it_with_the_old(snapshot, endpoint):
    with gallery(snapshot) as client:
        endpoint.script = lambda _: "A second look."
        captioned("photos", endpoint, prompts=["Look again."])
        new, old = client.get("overview")["recipes"]
        assert (new["prompts"], old["id"]) == (["Look again."], snapshot.manifest.recipe_id)
        first, second, *_ = client.rows(compare=old["id"])
    assert first["captions"] == second["captions"] == ["A second look."]
    assert first["other"]["captions"] == ["A picture of number 0."]
    assert second["other"]["reason"] == "refusal"


def test_an_edit_captions_a_refused_row_and_then_its_twin(snapshot):
    with gallery(snapshot) as client:
        refused, drawing, _ = client.rows(show="failed")
        assert client.edit(drawing, "A drawing.")[0] == client.edit(refused, " ")[0] == 400
        _, saved = client.edit(refused, "A heron.")
        assert saved["status"] == "captioned"
        eventually(lambda: captions(snapshot)["twin.jpg"] == ["A heron."])
        assert client.edit(saved, None)[1]["status"] == "retryable"
    assert tally(snapshot).retryable == {"edit_withdrawn": 2}


def test_only_the_gallerys_own_page_is_answered(snapshot):
    with gallery(snapshot) as client:
        row = client.rows()[0]
        assert client.edit(row, "No.", Origin="http://other.example")[0] == 403
        assert client.edit(row, "No.", Origin="http://127.0.0.1:1")[0] == 403
        assert client.edit(row, "No.", Host="a.example", Origin="http://a.example")[0] == 403
        assert client.send(f"edits/{row['id']}", "PUT", b'{"text": "No."}')[0] == 403
        assert client.send("rows", Host="127.0.0.1.a.example")[0] == 403
        assert [client.send(path)[0] for path in ("/", "/rows", "/wrong/rows")] == [404] * 3
        assert client.send("server.py")[0] == 404
        status, headers, _ = client.send("", Host="localhost:9000")
        assert status == 200
        assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert not snapshot.dataset.storage.files("edits")


def test_pictures_are_served_only_as_jpeg_and_only_if_they_are_the_captioned_ones(
    tmp_path, endpoint
):
    photos = write_folder(tmp_path / "photos", [1])
    (photos / "a.tiff").write_bytes(painted(2, (2400, 1600), "TIFF"))
    (photos / "b.png").write_text("<svg><script>alert(1)</script></svg>", encoding="utf-8")
    snapshot = captioned(photos, endpoint)
    (photos / "00001.jpg").write_bytes(painted(5))
    with gallery(snapshot) as client:
        changed, tiff, svg = (client.send(f"small/{row['id']}/0") for row in client.rows())
    shown = Image.open(io.BytesIO(tiff[2]))
    assert (shown.format, tiff[1]["Content-Type"], shown.width < 600) == (
        "JPEG",
        "image/jpeg",
        True,
    )
    assert (changed[0], svg[0]) == (404, 404)
    assert b"has changed" in changed[2]
    assert b"<script>" not in svg[2]


def test_urls_are_fetched_by_the_server_through_its_guard(endpoint):
    with PictureHost() as host:
        Path("urls.txt").write_text(f"{host.url(1)}\n{host.not_found_url()}\n", encoding="utf-8")
        snapshot = captioned("urls.txt", endpoint, download={"allow_private_hosts": True})
        host.requests.clear()
        with gallery(snapshot) as client:
            assert number_in(client.send(f"small/{client.rows()[0]['id']}/0")[2]) == 1
        guarded = captioned("urls.txt", endpoint, download={"allow_private_hosts": False})
        with gallery(guarded) as client:
            assert client.send(f"small/{client.rows()[0]['id']}/0")[0] == 404
        assert [request.path for request in host.requests] == ["/1.jpg"]


def test_a_request_that_the_page_gives_up_on_logs_no_error(snapshot, caplog):
    with gallery(snapshot) as client:
        address = urlsplit(client.address)
        headers = f"Host: {address.netloc}\r\nOrigin: {client.origin}\r\nContent-Length: 9"
        with socket.create_connection((address.hostname, address.port)) as page:
            page.sendall(f"POST {address.path}preview HTTP/1.1\r\n{headers}\r\n\r\n{{".encode())
            client.get("overview")
        client.get("overview")
    assert [record for record in caplog.records if record.exc_info] == []


def test_the_command_prints_its_address_and_stops_quietly(snapshot):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in cli("view", "set", "--port", taken.getsockname()[1], code=2).text
    process = start("view", "set", "--no-open")
    try:
        assert Client(process.stdout.readline().strip()).get("overview")["tally"]["total"] == 7
    finally:
        process.send_signal(signal.SIGTERM)
    assert "Traceback" not in finish(process)
