"""What run launchers on a cluster are told about a run."""

import json

_NO_GPU = {"resources": {"limits": {"nvidia.com/gpu": 0}}}

NO_GPU_TAGS = {
    "dagster-ray/config": json.dumps({"num_gpus": 0}),
    "dagster-k8s/config": json.dumps({"container_config": _NO_GPU}),
}
"""For a job that starts no engine. A launcher that lends GPUs gives one to every other run."""
