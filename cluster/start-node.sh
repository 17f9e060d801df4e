#!/usr/bin/env bash
# Runs this host as a node of a Ray cluster, until it is interrupted.
#
#   start-node.sh OWN_IP            the head, which makes the token if there is none
#   start-node.sh OWN_IP HEAD_IP    any other host, once it has a copy of the token
#
# Jobs get their AWS_* and MLFLOW_* settings from the environment of this script.
set -euo pipefail

refuse() {
    echo "start-node.sh: $1" >&2
    exit 1
}

is_private() {
    local v4='^(10|127|169\.254|192\.168|172\.(1[6-9]|2[0-9]|3[01])|100\.(6[4-9]|[7-9][0-9]|1[01][0-9]|12[0-7]))(\.[0-9]+)+$'
    [[ $1 =~ $v4 || $1 =~ ^f[cd][0-9a-f]{2}: ]]
}

[[ $# == 1 || $# == 2 ]] || refuse "give this host's address, and the head's if this is not the head."
[[ $(id -u) != 0 ]] || refuse "jobs would run as root. Run this as an ordinary user."
for address in "$@"; do
    is_private "$address" || refuse "$address is not an address on a private network."
done
# Whichever address it is given, Ray listens on all of them.
addresses=$(hostname --all-ip-addresses)
for address in $addresses; do
    is_private "$address" || [[ ${FIREWALLED:-} == yes ]] ||
        refuse "Ray would listen on the public address $address. Block incoming connections to it, then set FIREWALLED=yes."
done

export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
if [[ ! -s $RAY_AUTH_TOKEN_PATH ]]; then
    [[ $# == 1 ]] || refuse "copy the head's token to $RAY_AUTH_TOKEN_PATH first."
    mkdir -p "$(dirname "$RAY_AUTH_TOKEN_PATH")"
    (umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$RAY_AUTH_TOKEN_PATH")
fi
chmod 600 "$RAY_AUTH_TOKEN_PATH"
# Ray asks the cloud metadata services where it runs unless it finds this file.
[[ -e ~/ray_bootstrap_config.yaml ]] || echo '{}' >~/ray_bootstrap_config.yaml

if [[ $# == 1 ]]; then
    exec ray start --block --node-ip-address="$1" --head --port=6379 --dashboard-host=127.0.0.1
fi
exec ray start --block --node-ip-address="$1" --address="$2:6379"
