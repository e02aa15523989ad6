# shellcheck shell=bash
# Sourced by steps that download: the host's proxy, mirrors and CA bundle, for this step alone.
# shellcheck source=/dev/null
source /run/secrets/network
if [[ -s /run/secrets/ca ]]; then
    export SSL_CERT_FILE=/run/secrets/ca
fi
