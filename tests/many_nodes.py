"""A Ray of several real raylets, all on loopback, that commands join with `--address`."""

import secrets
from contextlib import contextmanager
from unittest.mock import patch

from ray._private import node, ray_constants
from ray.cluster_utils import Cluster

from oppo_dist.runtimes.on_ray.loopback import _ENVIRONMENT
from oppo_dist.runtimes.on_ray.quirks import environment
from tests.pretended_gpus import visible_cards


@contextmanager
def many_nodes(variables=None, **head):
    """Yields Ray's `Cluster`. Its nodes, and whatever is started meanwhile, have `variables`."""
    with (
        environment(_ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex(32)} | (variables or {})),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        cluster = Cluster(shutdown_at_exit=False)
        try:
            add_node(cluster, no_monitor=True, gcs_server_port=0, **head)
            yield cluster
        finally:
            cluster.shutdown()


def add_node(cluster, **options):
    with environment(visible_cards(options.get("num_gpus", 0))):
        return cluster.add_node(**{"num_cpus": 0, "num_gpus": 0, "resources": {"TPU": 0}} | options)
