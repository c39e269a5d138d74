# AWS. Make the nodes' roles once, as aws-roles.yaml says, and then from the root of the checkout:
#   ray up cluster/cluster.yaml
# docs/guides/cluster.md is the manual. This file has been validated, and never run on AWS.
cluster_name: oppo-dist
auth_mode: token
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a # One zone, since traffic between zones is billed.
  cache_stopped_nodes: false # A node that is only stopped keeps its disk, and the disk's bill.

auth:
  ssh_user: ubuntu

# A study's runs ask for `memory`, so a type that declares none is never started for them. It is about 70% of the
# machine's, in bytes; the rest is for Ray's object store.
head_node_type: head
available_node_types:
  # The driver and Redis. An env actor asks for a CPU, so a node that declares none gets none of them.
  head:
    resources: {CPU: 0}
    node_config:
      <<: &every_node
        # Ubuntu 24.04 with NVIDIA's driver, which EC2 looks up for the region. Ray's default is Ubuntu 18.04.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 120, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      InstanceType: m7a.xlarge
      IamInstanceProfile: {Name: oppo-dist-head}

  # On demand, since losing a learner costs the work since the last checkpoint.
  learner:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 0, GPU: 1, memory: 22000000000}
    node_config:
      <<: *every_node
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: oppo-dist-worker} # A study's runs write to the bucket from their own nodes.

  # Spot, since losing an env actor costs only its segments of one round.
  actors:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, memory: 22000000000}
    node_config:
      <<: *every_node
      InstanceType: c7a.4xlarge
      IamInstanceProfile: {Name: oppo-dist-worker}
      InstanceMarketOptions:
        MarketType: spot
        SpotOptions: {SpotInstanceType: one-time, InstanceInterruptionBehavior: terminate}

# The project is installed from this checkout. Naming its parts keeps runs/ and .venv/ from being read or sent.
file_mounts:
  ~/oppo-dist-node/actors: actors
  ~/oppo-dist-node/learners: learners
  ~/oppo-dist-node/oppo_dist: oppo_dist
  ~/oppo-dist-node/cluster: cluster
  ~/oppo-dist-node/deploy: deploy
  ~/oppo-dist-node/README.md: README.md
  ~/oppo-dist-node/pyproject.toml: pyproject.toml
  ~/oppo-dist-node/constraints.txt: constraints.txt # Pins Ray.
rsync_exclude: [__pycache__]
cluster_synced_files: [~/oppo-dist-node/head-versions.txt]

setup_commands:
  - ~/oppo-dist-node/cluster/prepare-ubuntu.sh
head_setup_commands:
  - ~/oppo-dist-node/cluster/install.sh head boto3
worker_setup_commands:
  - ~/oppo-dist-node/cluster/install.sh worker

# Ray's default port is that of any Redis that a machine already runs, hence 6381.
head_start_ray_commands:
  - ray stop
  - >-
    ~/oppo-dist-node/cluster/node.sh head
    ray start --head --port=6381 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ~/oppo-dist-node/cluster/node.sh worker ray start --address=$RAY_HEAD_IP:6381
