"""The node types of each file that has an autoscaler, as that autoscaler reads them."""

from pathlib import Path

import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

ROOT = Path(__file__).parents[2]
FILES = ["cluster/cluster.yaml", "cluster/gcp.yaml", "deploy/rayjob.yaml"]


def autoscaling_config(file):
    settings = yaml.safe_load((ROOT / file).read_text())
    if settings.get("kind") == "RayJob":
        cluster = {"metadata": {"name": "job", "namespace": "default"}, "spec": settings["spec"]["rayClusterSpec"]}
        settings = _derive_autoscaling_config_from_ray_cr(cluster)
    return AutoscalingConfig(settings | {"file_mounts": {}}, skip_content_hash=True)
