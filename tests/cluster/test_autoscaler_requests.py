"""What the commands ask of a real Ray that has only its head, put to the autoscaler's scheduler with each file."""

import json
import signal
from contextlib import contextmanager

import pytest
from ray._raylet import GcsClient
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.sdk import get_cluster_resource_state

from tests.bucket_servers import s3_server
from tests.cluster.launched import wait_for
from tests.cluster.node_types import FILES, autoscaling_config
from tests.command_line import start
from tests.many_nodes import add_node, many_nodes
from tests.pretended_gpus import T4, PretendedGpus

LEARNER = autoscaling_config(FILES[0]).get_node_resources("learner")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with s3_server(), many_nodes(PretendedGpus(tmp_path_factory.mktemp("gpus")).environment) as cluster:
        yield cluster


@contextmanager
def job(cluster, *arguments):
    """Yields a function that waits until at least so many requests for a resource are pending, and returns all."""
    client, process = GcsClient(cluster.address), start(*arguments, "--address", cluster.address)

    def pending():
        return list(get_cluster_resource_state(client).pending_resource_requests)

    def asks_for(count, resource):
        def enough():
            assert process.poll() is None, process.stdout.read()
            found = pending()
            return sum(each.count for each in found if resource in each.request.resources_bundle) >= count and found

        return wait_for(enough, f"{count} requests for {resource}")

    try:
        yield asks_for
    finally:
        process.send_signal(signal.SIGKILL)
        process.communicate()
        for node in list(cluster.worker_nodes):
            cluster.remove_node(node)
    wait_for(lambda: not pending(), "the requests to be withdrawn")


def add_learner_node(cluster):
    """Its card holds one run of Rainbow, so that the others stay pending."""
    sizes = {"num_cpus": LEARNER["CPU"], "num_gpus": LEARNER["GPU"], "memory": LEARNER["memory"]}
    add_node(cluster, **sizes, env_vars={"PRETENDED_CARD": json.dumps(T4)})


def launches(requests):
    """The nodes that each file's autoscaler would start, by type. It must find every request feasible."""
    for config in map(autoscaling_config, FILES):
        types, most = config.get_node_type_configs(), config.get_max_num_nodes()
        reply = ResourceDemandScheduler().schedule(SchedulingRequest(True, types, most, resource_requests=requests))
        assert not reply.infeasible_resource_requests, config.provider
        yield {each.instance_type: each.count for each in reply.to_launch}


@pytest.mark.long
def test_a_run_gets_a_gpu_node_for_its_learner_and_cpu_nodes_for_its_actors(cluster):
    with job(cluster, "train", "--preset", "oppo-1b", "--device", "cuda", "--out", "s3://runs/run") as asks_for:
        assert list(launches(asks_for(1, "GPU"))) == [{"learner": 1}] * 3
        add_learner_node(cluster)
        assert list(launches(asks_for(32, "CPU"))) == [{"actors": 2}, {"actors": 2}, {"actors": 4}]


@pytest.mark.long
def test_a_study_on_gpus_gets_gpu_nodes(cluster):
    study = "study", "taiga-montezuma", "--parallel", 5, "--set", "device=cuda", "--out", "s3://runs/on-gpus"
    with job(cluster, *study) as asks_for:
        assert list(launches(asks_for(1, "GPU"))) == [{"learner": 1}] * 3
        add_learner_node(cluster)
        for nodes in launches(asks_for(3, "GPU")):
            assert nodes.keys() == {"learner"} and nodes["learner"] > 1


@pytest.mark.long
def test_a_study_on_cpus_gets_no_gpu_node(cluster):
    with job(cluster, "study", "taiga-montezuma", "--out", "s3://runs/on-cpus") as asks_for:
        for nodes in launches(asks_for(16, "CPU")):
            assert nodes.keys() == {"actors"} and nodes["actors"] > 1
