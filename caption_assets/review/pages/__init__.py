"""Self-contained HTML pages. Every value that goes into one is escaped."""

import base64
from pathlib import Path

import jinja2

from caption_assets.errors import UsageError

_MARK = b'<meta name="generator" content="caption-assets">'


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(template).render(values)


def check_target(path: Path) -> None:
    """Refuse, before any work is done, to write over anything but an earlier page of ours."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if _MARK not in file.read(1000):
                    raise UsageError(f"{path} exists, and is no page of ours. Name another file.")
        elif path.is_dir():
            raise UsageError(f"{path} is a folder. Name a file, such as {path / 'page.html'}.")
    except OSError as error:
        raise _unwritable(path, error) from error


def write_page(path: Path, html: str) -> None:
    try:
        path.write_text(html, encoding="utf-8", errors="replace")
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write {path}: {error.strerror}. Name another file.")
