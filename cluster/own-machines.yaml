# Your own machines. Fill in the addresses, the user and the key, then from the root of the checkout:
#   ray up cluster/own-machines.yaml
# docs/guides/cluster.md is the manual, and lists what the machines need.
cluster_name: oppo-dist
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10 # On a private network.
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: FILL-IN
  ssh_private_key: ~/.ssh/oppo-dist # It is copied to the head, so make one for this cluster alone.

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

head_setup_commands:
  - ~/oppo-dist-node/cluster/install.sh head
worker_setup_commands:
  - ~/oppo-dist-node/cluster/install.sh worker

# `ray stop` ends every Ray process that the user has on the machine.
# Ray's default port is that of any Redis that a machine already runs, hence 6381.
head_start_ray_commands:
  - ray stop
  # Only Ray's first autoscaler records the head in a list of machines. Drop --num-cpus=0 to put env actors on the head.
  - >-
    RAY_enable_autoscaler_v2=0 ~/oppo-dist-node/cluster/node.sh head
    ray start --head --port=6381 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
    --num-cpus=0
worker_start_ray_commands:
  - ray stop
  - ~/oppo-dist-node/cluster/node.sh worker ray start --address=$RAY_HEAD_IP:6381
