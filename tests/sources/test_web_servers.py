"""What a user is told when files on a plain web server cannot be read."""

import itertools

import pytest
from aiohttp import web

from caption_assets.errors import SourceError
from caption_assets.sources.trees.base import FileChanged
from tests.sources.reading import Source, tar_of
from tests.support.web import PictureHost


@pytest.fixture
def host():
    with PictureHost() as host:
        yield host


def refusal(location, **settings):
    with pytest.raises(SourceError) as caught:
        Source(location, **settings).list()
    return str(caught.value)


@pytest.mark.parametrize("path", ["/data.tar", "/", ""])
def test_braces_in_a_query_are_said_not_to_be_expanded(host, path):
    location = host.base + path + "?file=s{0..1}.tar"
    assert refusal(location) == (
        f"{location} is not a file on that server. Braces are expanded only in a URL's path, and "
        "not after the ?. Download the files, and give their folder."
    )


def test_braces_that_the_server_understands_are_no_fault(host):
    host.files["/data.tar"] = tar_of([3])
    assert Source(host.base + "/data.tar?format={a}").numbers() == [3]


@pytest.mark.parametrize("path", ["/absent.tar", "/absent.tar?download=true", "/folder/"])
def test_an_absent_file_is_named_as_it_was_typed(host, path):
    assert refusal(host.base + path).startswith(f"{host.base}{path} is not a file on that server.")


def test_a_glob_is_refused_with_the_remedy(host):
    said = refusal(host.base + "/ok/*.tar?download=true")
    assert said.startswith("A web server's folders cannot be listed. Name a file, or several with")


@pytest.mark.parametrize("path", ["/get", "/get.php"])
def test_a_path_must_end_in_the_files_extension(host, path):
    host.files[path] = tar_of([0])
    said = refusal(location := f"{host.base}{path}?file=s0.tar")
    assert said.startswith(f"Cannot tell what kind of file {location} is.")
    assert "must end in the file's extension" in said
    assert "download the file" in said


def test_a_known_extension_keeps_its_own_remedy(host):
    host.files["/a.7z"] = b"7z"
    assert "Unpack the .7z files" in refusal(host.base + "/a.7z?download=true")


def test_a_gap_in_a_range_is_shown_with_the_address_that_was_given(host):
    host.files = {f"/ok/s{number}.tar": tar_of([number]) for number in (0, 1)}
    location = host.base + "/ok/s{0..2}.tar?download=true"
    assert refusal(location) == (
        f"{location} names s2.tar, which the server does not have. Check the pattern's range."
    )


def test_mirrors_that_disagree_are_named_as_a_cause(host):
    data, tags = tar_of([0]), itertools.cycle(['"a"', '"b"'])
    host.script = lambda _: web.Response(body=data, headers={"ETag": next(tags)})
    with pytest.raises(FileChanged, match=r"s0\.tar has changed.*every run.*mirrors.*Download"):
        Source(host.base + "/s0.tar").numbers()


def test_a_file_that_is_gone_is_not_blamed_on_mirrors(host):
    host.files["/s0.tar"] = tar_of([0])
    source = Source(host.base + "/s0.tar")
    shard = source.list().shards[0]
    host.files.clear()
    with pytest.raises(FileChanged, match=r"up to date\.$"):
        source.count(shard)
        list(source.open(shard).read([0]))
