# Google Cloud. Put the project's id in both marked places, and then from the root of the checkout:
#   ray up cluster/gcp.yaml
# docs/guides/cluster.md is the manual. This file has been validated, and never run on Google Cloud.
cluster_name: oppo-dist
auth_mode: token
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: FILL-IN
  region: us-central1
  availability_zone: us-central1-a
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
      machineType: t2d-standard-4
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 100
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580

  # On demand, since losing a learner costs the work since the last checkpoint.
  learner:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 0, GPU: 1, memory: 22000000000}
    node_config:
      machineType: g2-standard-8 # Comes with one L4.
      disks: *disks
      scheduling: {onHostMaintenance: TERMINATE}
      # A study's runs write to the bucket from their own nodes. This is the account that Ray makes for the head.
      serviceAccounts: &account
        - email: ray-autoscaler-sa-v1@FILL-IN.iam.gserviceaccount.com
          scopes: ["https://www.googleapis.com/auth/devstorage.read_write"]

  # Spot, since losing an env actor costs only its segments of one round.
  actors:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, memory: 44000000000}
    node_config:
      machineType: t2d-standard-16
      disks: *disks
      serviceAccounts: *account
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE # By default a preempted node is only stopped, and `ray down` misses it.
        onHostMaintenance: TERMINATE
        automaticRestart: false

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
  - ~/oppo-dist-node/cluster/install.sh head google-api-python-client cryptography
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
