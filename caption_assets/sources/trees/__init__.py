"""The places where files are kept. Each one lists, and reads by range."""

from caption_assets.sources.locations import HUB, is_url, is_web
from caption_assets.sources.trees.base import FileTree


def open_tree(root: str, picture_root: str | None = None) -> FileTree:
    """The tree at a listing's root. Nothing is contacted until it is used."""
    tree = _tree(root)
    if picture_root:
        tree.picture_root = _tree(picture_root)
    return tree


def _tree(root: str) -> FileTree:
    if root.startswith(HUB):
        from caption_assets.sources.trees.hub import HubTree

        return HubTree(root)
    if is_web(root):
        from caption_assets.sources.trees.web import WebTree

        return WebTree(root)
    if is_url(root):
        from caption_assets.sources.trees.bucket import BucketTree

        return BucketTree(root)
    from caption_assets.sources.trees.local import LocalTree

    return LocalTree(root)
