"""Ray's fake multi-node provider, for use as an `external` one. As itself it needs a file that Ray's wheel lacks."""

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    def _create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        """Unlike a cloud's, it cannot pass on `memory`. The autoscaler still plans with it."""
        resources = {name: amount for name, amount in resources.items() if name != "memory"}
        super()._create_node_with_resources_and_labels(node_config, tags, count, resources, labels)
