"""Replies, limits, retries and turns."""

import asyncio
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption_assets.sources.web import client, hosts
from caption_assets.sources.web.replies import opt_out_in, retry_after
from tests.support.pictures import number_in, painted
from tests.support.web import PictureHost
from tests.web.conftest import downloading, fetch_all, until, why


def test_each_of_many_tasks_gets_its_own_picture_within_the_hosts_cap(host):
    bodies = fetch_all(*map(host.url, range(1000)), per_host=5)
    assert list(map(number_in, bodies)) == list(range(1000))
    assert len(host.requests) == 1000
    assert host.most_in_flight <= 5


def test_each_failure_has_its_reason_and_only_passing_ones_are_retried(host):
    expected = {
        host.not_found_url(): ("not_found", True, 1),
        host.url(0, status=410): ("not_found", True, 1),
        host.url(0, status=403): ("forbidden", True, 1),
        host.url(0, status=400): ("http_error", True, 1),
        host.url(0, status=302): ("http_error", True, 1),
        host.opted_out_url(): ("opted_out", True, 1),
        host.url(0, status=429): ("rate_limited", False, 3),
        host.unavailable_url(): ("server_error", False, 3),
        host.url(0, body="cut"): ("connection_failed", False, 2),
        host.redirect_url(""): ("too_many_redirects", True, 11),
        host.redirect_url("file:///picture.jpg"): ("bad_url", True, 1),
    }
    failures = fetch_all(*expected)
    asked = [host.base + request.path for request in host.requests]
    seen = {url: (*why(got), asked.count(url)) for url, got in zip(expected, failures, strict=True)}
    assert seen == expected


def test_a_passing_fault_a_redirect_and_any_encoding_give_the_picture(host):
    urls = [
        host.unavailable_url(1, times=2),
        host.url(1, body="cut", times=1),
        host.url(1, body="gzip"),
        host.url(1, body="chunked"),
        host.redirect_url("/1.jpg"),
        f"  {host.url(1).replace('http', 'HTTP')}#top\r\n",
    ]
    assert fetch_all(*urls) == [painted(1)] * len(urls)


def test_escapes_are_kept_and_other_characters_are_escaped(host):
    fetch_all(f"{host.base}/a%2Fb/é c.jpg?signature=x%2Fy%3D&a=%7E")
    assert host.requests[0].path == "/a%2Fb/%C3%A9%20c.jpg?signature=x%2Fy%3D&a=%7E"


@pytest.mark.parametrize("body", ["plain", "gzip", "chunked"])
def test_the_size_cap_holds_however_the_body_is_sent(host, monkeypatch, body):
    monkeypatch.setattr(client, "MAX_DOWNLOAD_BYTES", 1_000_000)
    at, over = fetch_all(*(host.url(0, size=n, body=body) for n in (1_000_000, 1_000_001)))
    assert at == bytes(1_000_000)
    assert why(over) == ("too_large", True)


def test_the_opt_out_can_be_overridden(host):
    assert fetch_all(host.opted_out_url(3), respect_opt_out=False) == [painted(3)]


@pytest.mark.parametrize(
    ("headers", "directive"),
    [
        (["NoAI"], "noai"),
        (["nofollow", "noarchive,noimageai"], "noimageai"),
        (["noindex nofollow"], "noindex"),
        (["none"], "none"),
        (["Caption-Assets: nofollow, noimageindex"], "noimageindex"),
        (["googlebot: nofollow, caption-assets: noai"], "noai"),
        (["googlebot: noindex", "noai"], "noai"),
        (["max-image-preview:large, noai"], "noai"),
        (["unavailable_after: Friday, 25 Jun 2032 15:00:00 GMT, noai"], "noai"),
        (["googlebot: nofollow, noindex"], None),
        (["max-image-preview: none"], None),
        (["all", "", "index, follow"], None),
    ],
)
def test_robots_directives(headers, directive):
    assert opt_out_in(headers) == directive


def test_retry_after_is_seconds_or_a_date_by_the_servers_clock():
    assert retry_after(" 7 ", None) == 7
    assert retry_after(formatdate(1_000_030, usegmt=True), formatdate(1_000_000, usegmt=True)) == 30
    assert 0 < retry_after(formatdate(time.time() + 900, usegmt=True), None) <= 900
    assert retry_after("Fri, 31 Dec 99999 23:59:59 GMT", None) == retry_after("-1", None) == 0


@given(st.text(), st.text())
def test_any_header_can_be_read(one, other):
    assert retry_after(one, other) >= 0
    assert opt_out_in([one, other, "noai"])


def test_retry_after_pauses_the_whole_host(host):
    urls = host.url(1, status=429, times=1, Retry_After=0.5), host.url(2)
    assert fetch_all(*urls, per_host=1) == [painted(1), painted(2)]
    first, *later = host.requests
    assert min(request.time for request in later) - first.time >= 0.49


def test_a_long_retry_after_leaves_the_hosts_rows_for_later(host):
    failures = fetch_all(host.url(1, status=429, Retry_After=86400), host.url(2), per_host=1)
    assert list(map(why, failures)) == [("rate_limited", False)] * 2
    assert len(host.requests) == 1


def test_a_stuck_host_and_a_paused_host_leave_room_for_others(host):
    async def main(stuck, paused):
        async with downloading(concurrency=3, per_host=2, timeout_seconds=600) as fetch:
            waiting = [fetch(stuck.url(n)) for n in range(20)]
            waiting += [fetch(paused.url(n, status=429, Retry_After=110)) for n in range(20)]
            await until(lambda: stuck.in_flight == 2 and paused.requests)
            assert await asyncio.gather(*(fetch(host.url(1)) for _ in range(9))) == [painted(1)] * 9
            assert not any(task.done() for task in waiting)
            assert host.most_in_flight == len(paused.requests) == 1
            for task in waiting:
                task.cancel()

    with PictureHost() as stuck, PictureHost() as paused:
        stuck.gate.clear()
        host.latency = 0.01
        asyncio.run(main(stuck, paused))


def test_waiting_for_a_turn_is_not_a_time_out(host):
    host.latency = 0.05
    urls = [host.url(1)] * 50
    assert fetch_all(*urls, concurrency=1, timeout_seconds=2) == [painted(1)] * 50


def test_a_host_that_never_finishes_times_out(host):
    host.gate.clear()
    assert why(*fetch_all(host.url(1), timeout_seconds=0.2)) == ("timeout", False)


def test_requests_name_us_and_carry_no_cookie_or_netrc_login(host, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret\n", encoding="utf-8")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    fetch_all(host.url(0, status=302, Location="/1.jpg", Set_Cookie="id=1"))
    assert len(host.requests) == 2
    for request in host.requests:
        assert request.headers["User-Agent"].startswith("caption-assets/")
        assert not {"Cookie", "Authorization"} & set(request.headers)


def test_a_urls_password_goes_to_its_host_alone_and_into_no_detail(host):
    with PictureHost() as other:
        urls = [
            host.redirect_url(other.not_found_url()),
            host.url(0, body="cut"),
            host.refused_url(),
            "http://dead.test/",
            "http://pictures.test:port/",
            "ftp://pictures.test/",
        ]
        failures = fetch_all(*(url.replace("://", "://me:secret@", 1) for url in urls))
    assert all(failure.detail and "secret" not in str(failure) for failure in failures)
    assert "Authorization" in host.requests[0].headers
    assert "Authorization" not in other.requests[0].headers


def test_certificates_are_checked(tls_host):
    good, bad = fetch_all(tls_host.url(1), tls_host.url(1).replace("secure.", "other."))
    assert good == painted(1)
    assert why(bad) == ("tls_error", True)


def test_only_recent_hosts_are_remembered(host, monkeypatch):
    monkeypatch.setattr(hosts, "_REMEMBERED", 1)

    async def main():
        async with downloading() as fetch:
            await fetch(host.url(0, status=429, Retry_After=86400))
            assert why(await fetch(host.url(1))) == ("rate_limited", False)
            await fetch(host.url(1).replace("pictures.", "other."))
            assert await fetch(host.url(1)) == painted(1)

    asyncio.run(main())
