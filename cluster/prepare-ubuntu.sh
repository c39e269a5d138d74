#!/usr/bin/env bash
# Give a new cloud machine the system packages that install.sh and node.sh need.
set -euo pipefail

cloud-init status --wait >/dev/null || true # It holds apt's locks while the machine first boots.
sudo systemctl mask redis-server            # The package would start a Redis that has no password.
# Unattended upgrades take them again later, and `update` ignores the option that waits for one.
for tries_left in {60..0}; do
    sudo apt-get update -qq && break
    ((tries_left)) || exit 1
    sleep 10
done
sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qq python3-venv redis-server
