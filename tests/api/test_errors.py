"""An error that names a flag gets a note with the keyword that a Python caller writes."""

from pathlib import Path

import pytest

import caption_assets as ca
from tests.sources.reading import table_bytes
from tests.support.cli import cli


def raised(function, *arguments, **keywords):
    with pytest.raises(ca.CaptionAssetsError) as caught:
        function(*arguments, **keywords)
    return str(caught.value), getattr(caught.value, "__notes__", [])


@pytest.mark.parametrize("function", [ca.caption, ca.add])
def test_flags_are_spelt_as_keywords_and_the_users_text_is_kept(function, endpoint):
    Path("a.parquet").write_bytes(table_bytes({"--split-me": [1], "x--model": [2]}))
    message, notes = raised(function, "a.parquet", endpoint=endpoint.url)
    assert "--split-me" in message
    assert "x--model" in message
    assert notes == [
        "In Python, write image_column= for --image-column, url_column= for --url-column."
    ]


def test_load_has_the_note_and_the_command_line_does_not():
    assert raised(ca.load, "absent")[1] == ["In Python, write store= for --store."]
    said = cli("export", "absent", "--to", "out.parquet", code=2).text
    assert "--store" in said
    assert "In Python" not in said


def test_an_error_that_names_no_flag_has_no_note():
    assert raised(ca.caption, "photos", limit=-1)[1] == []
