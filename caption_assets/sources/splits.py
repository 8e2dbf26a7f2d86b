"""Which subset and split of a dataset to read, by its card or by the names of its files."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from caption_assets.errors import SourceError
from caption_assets.settings.source import Media, SourceSettings
from caption_assets.sources import names
from caption_assets.sources.discovery import Found
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.kinds import FEW_PICTURES, is_data, outranks_zips
from caption_assets.sources.patterns import Pattern

Choices = dict[str, list[SourceFile]]

_MAX_CARD_BYTES = 16 << 20
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_SHARDED = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}


class _SplitFiles(msgspec.Struct):
    """One split's entry in a dataset card's `data_files`."""

    split: str
    path: str | list[str]


class _CardSubset(msgspec.Struct):
    """One subset's entry in a dataset card's `configs`."""

    config_name: str | int = "default"
    data_dir: str = ""
    data_files: str | list[str | _SplitFiles] = "**"
    default: bool = False


def choose_split(
    found: Found,
    settings: SourceSettings,
    known: Collection[str],
    notify: Callable[[str], None],
) -> list[SourceFile]:
    """A plain folder is read whole unless a split is asked for. `known` paths were read before."""
    files, media = found.files, settings.media
    saved_dict = any(file.path == "dataset_dict.json" for file in files)
    if not (settings.subset or settings.split or saved_dict or (found.revision and found.whole)):
        return files
    configs = {str(config.config_name): config for config in _card(found)}
    if configs:
        config = configs[_choose_subset(configs, files, settings, known, notify)]
        splits = _splits_of(config, files, media)
    else:
        files = _subset_folder(files, settings)
        splits = _by_top_folder(files) if saved_dict else _by_name(files, media)
    if "" in splits and (settings.split or _are_extras(splits[""], files, media)):
        left = names.some([file.path for file in splits.pop("") if is_data(file.path, media)])
        notify(f"Not reading {left}: no split holds them.")
    # Data that no split claims shows that the names were never meant as splits.
    if not settings.split and (len(splits) < 2 or "" in splits):
        chosen = {file for group in splits.values() for file in group}
        return [file for file in files if file in chosen]
    asked = settings.split or _read_before(splits, known)
    return splits[_pick("split", asked, splits, settings.location)]


def _are_extras(unclaimed: list[SourceFile], files: list[SourceFile], media: Media | None) -> bool:
    """Whether the data in no split is only a few pictures, or zips that would not be read."""
    data = [file.path for file in unclaimed if is_data(file.path, media)]
    if any(outranks_zips(file.path) for file in files):
        data = [path for path in data if names.suffix(path) != ".zip"]
    return len(data) <= FEW_PICTURES and all(names.is_row(path, media) for path in data)


def _card(found: Found) -> list[_CardSubset]:
    card = next((file for file in found.files if file.path == "README.md"), None)
    text = found.tree.read(card, _MAX_CARD_BYTES) if card else b""
    front = _FRONT_MATTER.match(text.decode("utf-8-sig", errors="replace"))
    parser = YAML(typ="safe", pure=True)
    parser.allow_duplicate_keys = True  # The Hub has cards that repeat a key.
    try:
        data: Any = parser.load(front[1]) if front else None
        configs = data.get("configs") if isinstance(data, dict) else None
        return msgspec.convert(configs or [], list[_CardSubset])
    except (YAMLError, msgspec.ValidationError, RecursionError, ValueError) as error:
        raise SourceError(
            f"The `configs` in the README.md of {found.tree.root} cannot be read: {error}. "
            "Name the files instead, as in SOURCE/data/*.parquet."
        ) from error


def _choose_subset(
    configs: dict[str, _CardSubset],
    files: list[SourceFile],
    settings: SourceSettings,
    known: Collection[str],
    notify: Callable[[str], None],
) -> str:
    if settings.subset or len(configs) == 1:
        return _pick("subset", settings.subset or next(iter(configs)), configs, settings.location)
    marked = [name for name, config in configs.items() if config.default]
    if marked or "default" in configs:
        name = marked[0] if marked else "default"
        others = names.some([other for other in configs if other != name], 10)
        notify(f"Reading the default subset, {name}. --subset chooses another: {others}.")
        return name
    read = [file for file in files if file.path in known]
    held = {
        name: [
            file for group in _splits_of(config, read, settings.media).values() for file in group
        ]
        for name, config in configs.items()
    }
    return _pick("subset", _read_before(held, known), configs, settings.location)


def _subset_folder(files: list[SourceFile], settings: SourceSettings) -> list[SourceFile]:
    if settings.subset in (None, "default"):
        return files
    folders = _by_top_folder(files)
    return folders[_pick("subset", settings.subset, folders, settings.location)]


def _splits_of(config: _CardSubset, files: list[SourceFile], media: Media | None) -> Choices:
    def matching(texts: str | list[str]) -> list[SourceFile]:
        texts = [texts] if isinstance(texts, str) else texts
        paths = (f"{config.data_dir}/{text}".split("/") for text in texts)
        pattern = Pattern(*("/".join(p for p in parts if p not in ("", ".")) for parts in paths))
        return [file for file in files if pattern.matches(file.path)]

    listed = [config.data_files] if isinstance(config.data_files, str) else config.data_files
    if named := [item for item in listed if isinstance(item, _SplitFiles)]:
        return {item.split: matching(item.path) for item in named}
    own = matching([item for item in listed if isinstance(item, str)])
    return _by_name(own, media) if config.data_files == "**" else {"train": own}


def _by_top_folder(files: list[SourceFile]) -> Choices:
    folders = defaultdict(list)
    for file in files:
        if "/" in file.path:
            folders[file.path.partition("/")[0]].append(file)
    return dict(folders)


def _by_name(files: list[SourceFile], media: Media | None) -> Choices:
    """Files in no split go under the empty name. With no splits at all, everything is `train`."""
    splits = defaultdict(list)
    for file in files:
        splits[_split_in(file.path)].append(file)
    held = {name: own for name, own in splits.items() if any(is_data(f.path, media) for f in own)}
    return {"train": files} if set(held) <= {""} else held


def _split_in(path: str) -> str:
    # The name of a picture or its sidecar, such as test_1.jpg, says nothing about splits.
    own_name = names.is_row(path, "all") or names.suffix(path) in names.SIDECAR_SUFFIXES
    named = path.rpartition("/")[0] if own_name else path
    if (sharded := _SHARDED.search(named)) and sharded[1] not in ("data", "part", "shard"):
        return sharded[1]
    words = re.split(r"[-._ 0-9/]+", named.lower())
    return next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), "")


def _read_before(choices: Choices, known: Collection[str]) -> str | None:
    """A dataset that gains a second split or subset stays on the one that it had."""
    read = [name for name, files in choices.items() if any(file.path in known for file in files)]
    return read[0] if len(read) == 1 else None


def _pick(what: str, asked: str | None, choices: Collection[str], location: str) -> str:
    listed = names.some(list(choices), 50)
    if asked is None:
        raise SourceError(f"{location} has several {what}s: {listed}. Choose one with --{what}.")
    folded = {name.casefold(): name for name in choices}
    word = asked.strip().casefold()
    for name in (asked, folded.get(word), _SPLIT_WORDS.get(word)):
        if name is not None and name in choices:
            return name
    remedy = f"Its {what}s: {listed}." if choices else f"It has none: leave out --{what}."
    raise SourceError(f"{location} has no {what} '{asked}'. {remedy}")
