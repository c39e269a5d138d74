#!/usr/bin/env bash
# Run Redis in the foreground with redis.conf, on loopback and at a private ADDRESS.
# The password is REDISCLI_AUTH. It reaches Redis through a pipe, so that no file or command line shows it.
#   start-redis.sh ADDRESS [OPTION...]
set -euo pipefail
: "${REDISCLI_AUTH:?must hold the password}" "${1:?must be the private address of this machine}"

addresses=127.0.0.1
[ "$1" = 127.0.0.1 ] || addresses+=" $1"
password=$(printf %s "$REDISCLI_AUTH" | od -An -v -tx1 | tr -d '\n' | tr -s ' ' | sed 's/ $//; s/ /\\x/g')

exec redis-server - "${@:2}" < <(
    cat "$(dirname "$0")/redis.conf"
    printf 'bind %s\nrequirepass "%s"\n' "$addresses" "$password"
)
