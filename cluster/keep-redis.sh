#!/usr/bin/env bash
# Keep a Redis running at ADDRESS for as long as process PID lives, so that `ray down` ends it too.
#   keep-redis.sh PID ADDRESS
set -u

redis=
while kill -0 "$1" 2>/dev/null; do
    if ! kill -0 "$redis" 2>/dev/null; then
        "$(dirname "$0")/../deploy/start-redis.sh" "$2" &
        redis=$!
    fi
    sleep 1
done
kill "$redis"
