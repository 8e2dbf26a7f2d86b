"""Model servers on this host. They outlive a run, so that a backfill loads its model once.

A run (`servers`) writes what it needs (`plans`) into the host's `registry`. One `supervisor`
process for each server keeps it up while it has users. torch and vLLM load only in the servers.
"""

from caption_assets.engines.local.adapters import adapter_digest
from caption_assets.engines.local.devices import gpus
from caption_assets.engines.local.models import default_model
from caption_assets.engines.local.requirements import automatic_kind
from caption_assets.engines.local.servers import LocalServer, LocalServers
from caption_assets.engines.local.sizing import RequestSize
from caption_assets.engines.local.weights import weights_digest

__all__ = [
    "LocalServer",
    "LocalServers",
    "RequestSize",
    "adapter_digest",
    "automatic_kind",
    "default_model",
    "gpus",
    "weights_digest",
]
