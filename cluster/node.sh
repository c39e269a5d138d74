#!/usr/bin/env bash
# Run a node's `ray start` at its private address, in the environment that jobs and actors inherit.
# The head also gets a Redis, which lives as long as its Ray does.
#   node.sh head|worker ray start OPTION...
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
role=$1
shift

# The address at which ssh reached this node. On a cloud it is the private one, even for a login from outside.
read -r _ _ address _ <<<"$SSH_CONNECTION"

export PATH="$project/.venv/bin:$PATH"
export RAY_USAGE_STATS_ENABLED=0
export RAY_USAGE_STATS_REPORT_URL=disabled # Else Ray still reports that reporting is off.
unset PYTHONWARNINGS OMP_NUM_THREADS       # `ray up` sets these for its own commands.
ulimit -n "$(ulimit -Hn)"

[ "$role" = head ] || exec "$@" --node-ip-address="$address"

if ! command -v redis-server >/dev/null; then
    echo "error: the head needs redis-server; install it, and run ray up again" >&2
    exit 1
fi
password=$project/redis-password
[ -s "$password" ] || (umask 077 && python -c 'import secrets; print(secrets.token_hex(32))' >"$password")
REDISCLI_AUTH=$(<"$password")
export REDISCLI_AUTH OPPO_DIST_REDIS="redis://$address:6380"
export RAY_JOB_STOP_WAIT_TIME_S=300 # For the checkpoint that `ray job stop` asks for. Ray's default is 3 s.

"$@" --node-ip-address="$address"

ray_head=$(pgrep -n -u "$UID" -x gcs_server)
nohup setsid "$project/cluster/keep-redis.sh" "$ray_head" "$address" </dev/null >"$project/redis.log" 2>&1 &
for _ in {1..30}; do
    [ "$(redis-cli -h "$address" -p 6380 ping 2>&1)" = PONG ] && exit
    sleep 1
done
echo "error: Redis did not start" >&2
tail "$project/redis.log" >&2
exit 1
