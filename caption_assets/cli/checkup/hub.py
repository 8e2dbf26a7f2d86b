"""The check of the Hugging Face login. With no token, the Hub is not contacted."""

from collections.abc import Mapping

import httpx2
from huggingface_hub import constants, get_token

from caption_assets.cli.checkup.findings import Finding, lacking
from caption_assets.engines.chat import dig, parse_json
from caption_assets.settings.dataset import Settings

_LOG_IN = "To upload, or to read private data: run `hf auth login`, or set HF_TOKEN."
_SECONDS = 15


def check_login(datasets: Mapping[str, Settings]) -> Finding:
    uploaders = [
        name
        for name, settings in datasets.items()
        if any(export.to.startswith("hf://") for export in settings.exports.values())
    ]
    readers = [name for name, s in datasets.items() if s.source.location.startswith("hf://")]
    users = sorted({*uploaders, *readers})
    if constants.HF_HUB_OFFLINE:
        return lacking("Offline.", "To use it, unset HF_HUB_OFFLINE.", users)
    if not (token := get_token()):
        if readers and not uploaders:
            return Finding("note", f"Not logged in, so only public data can be read.\n{_LOG_IN}")
        return lacking("Not logged in.", _LOG_IN, uploaders)
    if not (token.isascii() and token.isprintable()):
        return Finding("problem", f"The token holds a character that no token has.\n{_LOG_IN}")
    try:
        # HfApi.whoami has no time-out.
        reply = httpx2.get(
            f"{constants.ENDPOINT}/api/whoami-v2",
            headers={"Authorization": f"Bearer {token}"},
            timeout=_SECONDS,
        )
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        remedy = "Check the network, HTTPS_PROXY and HF_ENDPOINT."
        return lacking(f"It does not answer ({type(error).__name__}).", remedy, users)
    return _judged(reply, uploaders)


def _judged(reply: httpx2.Response, uploaders: list[str]) -> Finding:
    if reply.status_code == 401:
        return Finding("problem", f"It refuses the token.\n{_LOG_IN}")
    account = parse_json(reply.content)
    if not (reply.is_success and (name := dig(account, "name"))):
        return Finding("note", f"The login was not checked: it answers HTTP {reply.status_code}.")
    if uploaders and dig(account, "auth", "accessToken", "role") == "read":
        return lacking(f"The token of {name} cannot write.", _LOG_IN, uploaders)
    return Finding("ok", f"Logged in as {name}.")
