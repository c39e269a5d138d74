"""The files for `ray up`, checked without contacting anything."""

import os
import shlex
import shutil
import subprocess
import tomllib
import zipfile
from fnmatch import fnmatch
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import validate_parameters
from ray._private.runtime_env.packaging import create_package
from ray.autoscaler._private.util import prepare_config, validate_config

ROOT = Path(__file__).parents[2]
CLOUDS = ["cluster.yaml", "gcp.yaml"]
every_file = pytest.mark.parametrize("name", [*CLOUDS, "own-machines.yaml"])


def load(name):
    """With Ray's defaults filled in, since what a file leaves out counts too."""
    return prepare_config(yaml.safe_load((ROOT / "cluster" / name).read_text()))


@every_file
def test_ray_accepts_the_file(name):
    validate_config(load(name))


@every_file
def test_only_a_holder_of_the_token_gets_in(name):
    config = load(name)
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in shlex.split(config["head_start_ray_commands"][-1])
    assert "security_group" not in config["provider"]  # Ray's own admits ssh and the cluster's nodes alone.


@every_file
def test_nodes_install_the_pinned_ray_and_the_project_from_the_parts_that_are_sent(name):
    config = load(name)
    for command in config["head_setup_commands"] + config["worker_setup_commands"]:  # Ray's would install a nightly.
        script = ROOT / command.split()[0].removeprefix("~/oppo-dist-node/")
        assert script.parent == ROOT / "cluster" and script.stat().st_mode & 0o111
    assert f"ray=={metadata.version('ray')}" in (ROOT / "constraints.txt").read_text().split()

    sent = set(config["file_mounts"].values())
    assert all((ROOT / path).exists() and path not in (".", "runs") for path in sent)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert sent >= {settings["project"]["readme"], *(package.partition("/")[0] for package in packages)}


@pytest.mark.parametrize("name", CLOUDS)
def test_spot_nodes_get_the_env_actors_and_nothing_else_and_idle_nodes_go(name):
    config = load(name)
    for node in config["available_node_types"].values():
        is_spot = "spot" in str(node["node_config"]).lower()
        assert (node["resources"]["CPU"] > 0) == is_spot
        assert not (is_spot and "GPU" in node["resources"])
        assert node["min_workers"] == 0
    assert config["available_node_types"]["learner"]["resources"]["GPU"] == 1
    assert config["max_workers"] >= sum(node["max_workers"] for node in config["available_node_types"].values())


def test_ray_down_leaves_no_stopped_node_and_no_disk():
    aws, gcp = map(load, CLOUDS)
    assert aws["provider"]["cache_stopped_nodes"] is gcp["provider"]["cache_stopped_nodes"] is False
    for node in aws["available_node_types"].values():
        assert all(disk["Ebs"]["DeleteOnTermination"] for disk in node["node_config"]["BlockDeviceMappings"])
    for node in gcp["available_node_types"].values():
        assert all(disk["autoDelete"] for disk in node["node_config"]["disks"])
    assert gcp["available_node_types"]["actors"]["node_config"]["scheduling"]["instanceTerminationAction"] == "DELETE"


def test_each_aws_node_is_a_valid_request_to_ec2():
    request = ServiceModel(Loader().load_service_model("ec2", "service-2")).operation_model("RunInstances").input_shape
    for node in load("cluster.yaml")["available_node_types"].values():
        validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)
        assert node["node_config"]["InstanceType"] in request.members["InstanceType"].enum


def test_every_node_may_use_the_bucket_and_the_aws_head_may_start_such_nodes():
    parts = yaml.safe_load((ROOT / "cluster/aws-roles.yaml").read_text())["Resources"]
    profiles = [part["Properties"] for part in parts.values() if part["Type"] == "AWS::IAM::InstanceProfile"]
    role_of = {profile["InstanceProfileName"]: profile["Roles"][0]["Ref"] for profile in profiles}
    nodes = {name: node["node_config"] for name, node in load("cluster.yaml")["available_node_types"].items()}
    roles = {name: role_of[node["IamInstanceProfile"]["Name"]] for name, node in nodes.items()}
    assert all({"Ref": "UseBucket"} in parts[role]["Properties"]["ManagedPolicyArns"] for role in roles.values())
    (policy,) = parts[roles.pop("head")]["Properties"]["Policies"]
    allowed = {each["Action"][0]: each["Resource"] for each in policy["PolicyDocument"]["Statement"]}
    assert set(roles.values()) == {allowed["iam:PassRole"]["Fn::GetAtt"][0]}
    readable = allowed["ssm:GetParameters"]["Fn::Sub"].partition(":parameter")[2]
    assert all(fnmatch(node["ImageId"], f"resolve:ssm:{readable}") for node in nodes.values())

    google = load("gcp.yaml")
    for name in ("learner", "actors"):  # Ray gives the head its account.
        (account,) = google["available_node_types"][name]["node_config"]["serviceAccounts"]
        assert account["email"].endswith(f"@{google['provider']['project_id']}.iam.gserviceaccount.com")
        assert account["scopes"][0].endswith("/devstorage.read_write")


def test_preparing_a_node_waits_out_apts_lock(tmp_path):
    locked_twice = '[ "$1" != update ] || [ "$(wc -l <calls)" -gt 2 ]'
    programs = {"sudo": 'exec env "$@"', "apt-get": f'echo "$*" >>calls; {locked_twice}'}
    for name in ("sudo", "apt-get", "cloud-init", "systemctl", "sleep"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{programs.get(name, '')}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run([ROOT / "cluster/prepare-ubuntu.sh"], env=environment, cwd=tmp_path, check=True)
    *updates, install = (tmp_path / "calls").read_text().splitlines()
    assert updates == ["update -qq"] * 3 and "Lock::Timeout" in install


def test_a_job_uploads_the_users_files_and_neither_runs_nor_a_second_copy_of_the_project(tmp_path):
    checkout = tmp_path / "checkout"
    wanted = ["experiment.yaml", "examples/my_bonus.py"]
    unwanted = ["runs/a/summary.json", "mine/runs/a/config.yaml", "out/weights.safetensors", "oppo_dist/__init__.py"]
    for name in wanted + unwanted:
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).touch()
    with (checkout / "runs/large").open("wb") as file:
        file.truncate(1 << 30)
    shutil.copy(ROOT / ".rayignore", checkout)

    create_package(str(checkout), tmp_path / "upload.zip", include_gitignore=True)
    with zipfile.ZipFile(tmp_path / "upload.zip") as upload:
        assert {name for name in upload.namelist() if name[-1] != "/"} == {*wanted, ".rayignore"}
