#!/usr/bin/env bash
# Give a new cloud machine the system packages that install.sh and node.sh need.
set -euo pipefail

cloud-init status --wait >/dev/null || true # It holds apt's locks while the machine first boots.
sudo systemctl mask redis-server            # The package would start a Redis that has no password.
sudo apt-get update -qq
sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qq python3-venv redis-server
