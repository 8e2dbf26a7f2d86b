from tests.support.kubernetes import api_server, cluster  # noqa: F401
from tests.support.namespaces import private_network  # noqa: F401
from tests.support.postgres import postgres  # noqa: F401
from tests.support.ray import ray  # noqa: F401
from tests.support.s3 import bucket, s3_server  # noqa: F401
from tests.support.slurm import slurm  # noqa: F401
from tests.support.vllm import fake_vllm  # noqa: F401
