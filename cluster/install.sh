#!/usr/bin/env bash
# Install the copy of the project that `ray up` put on this node, with any further packages given.
#   install.sh head|worker [PACKAGE...]
set -euo pipefail
cd "$(dirname "$0")/.."
role=$1
shift

[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv

# A worker that joins days later must compute what the others do, so it takes the versions that the head got.
if [ "$role" = head ]; then
    .venv/bin/pip install --quiet --constraint constraints.txt --editable . "$@"
    .venv/bin/pip list --format=freeze --exclude oppo-dist --exclude pip >head-versions.txt
else
    .venv/bin/pip install --quiet --constraint head-versions.txt --editable . "$@"
fi

ln -sf ../../cluster/oppo-dist-job .venv/bin/

# `ray down` and `ray exec` look for their programs on the path of an interactive shell.
line="export PATH=\"$PWD/.venv/bin:\$PATH\""
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
