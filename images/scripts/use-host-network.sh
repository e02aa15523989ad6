# shellcheck shell=bash
# Sourced by steps that download: the host's proxy, mirrors and CA bundle, for this step alone.
# shellcheck source=/dev/null
source /run/secrets/network
if [[ -s /run/secrets/ca ]]; then
    export SSL_CERT_FILE=/run/secrets/ca
fi

# apt's helpers can't read the secrets as any other user.
apt_options=(-o APT::Sandbox::User=root -o Acquire::Retries=3 -o Dpkg::Options::=--force-unsafe-io)
[[ -z ${SSL_CERT_FILE:-} ]] || apt_options+=(-o "Acquire::https::CaInfo=$SSL_CERT_FILE")
[[ -z $APT_PROXY ]] || apt_options+=(-o "Acquire::http::Proxy=$APT_PROXY")

# apt-get, through the host's proxy and mirror. AREAS names more of Debian than `main`.
host_apt() {
    local sources suite status=0
    sources=$(mktemp -d)
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    if [[ $DEBIAN_SOURCES == *" $suite main"* ]]; then
        echo "$DEBIAN_SOURCES" > "$sources/host.list"
    else
        find /etc/apt \( -name '*.list' -o -name '*.sources' \) -exec cp -t "$sources" {} +
    fi
    sed -i -E "s/^(deb |Components:).* main\b.*/& ${AREAS:-}/" "$sources"/*
    apt-get "${apt_options[@]}" -o Dir::Etc::SourceList=- -o "Dir::Etc::SourceParts=$sources" "$@" ||
        status=$?
    rm -r "$sources"
    return "$status"
}
