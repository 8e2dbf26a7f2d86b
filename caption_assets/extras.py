"""The line that installs an optional dependency into this environment."""

import importlib.metadata
import json
import sys


def install_line(extra: str) -> str:
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    # Environments made by uv have no pip.
    if any(importlib.metadata.distributions(name="pip")):
        return f"{python} -m pip install {_requirement(extra)}"
    return f"uv pip install --python {python} {_requirement(extra)}"


def _requirement(extra: str) -> str:
    """This project by the place that it was installed from. Its bare name is not ours on PyPI."""
    for distribution in importlib.metadata.distributions(name="caption-assets"):
        if recorded := distribution.read_text("direct_url.json"):
            origin = json.loads(recorded)
            url = origin["url"]
            if vcs := origin.get("vcs_info"):
                # The pip that comes with Python 3.11 wants a host in such a URL.
                url = url.replace("file:///", "file://localhost/", 1)
                url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
            if origin.get("dir_info", {}).get("editable"):
                from urllib.request import url2pathname

                # It also takes only a path after -e.
                return f'-e "{url2pathname(url.removeprefix("file://"))}[{extra}]"'
            return f'"caption-assets[{extra}] @ {url}"'
    return f'"PATH/TO/caption-assets[{extra}]"'
