#!/bin/bash
# Install debian-packages.txt, and remove all that would differ between two builds.
set -euo pipefail
umask 022
echo "==> installing Debian's packages"
# shellcheck source=images/scripts/use-host-network.sh
source /tmp/build/use-host-network.sh
export DEBIAN_FRONTEND=noninteractive

# apt's helpers can't read the secrets as any other user.
options=(-o APT::Sandbox::User=root -o Acquire::Retries=3 -o Dpkg::Options::=--force-unsafe-io)
[[ -z ${SSL_CERT_FILE:-} ]] || options+=(-o "Acquire::https::CaInfo=$SSL_CERT_FILE")
[[ -z $APT_PROXY ]] || options+=(-o "Acquire::http::Proxy=$APT_PROXY")
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
if [[ $DEBIAN_SOURCES == *" $suite main"* ]]; then
    echo "$DEBIAN_SOURCES" > /tmp/sources.list
    options+=(-o Dir::Etc::SourceList=/tmp/sources.list -o Dir::Etc::SourceParts=-)
fi

cat > /etc/dpkg/dpkg.cfg.d/torchkiln <<'END'
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*
path-exclude=/usr/share/man/*
END
mapfile -t packages < <(sed -e 's/ *#.*//' -e '/^$/d' -e "s/@GCC@/$GCC/" /tmp/build/debian-packages.txt)
apt-get "${options[@]}" update --error-on=any
apt-get "${options[@]}" upgrade --yes --quiet
apt-get "${options[@]}" install --yes --quiet --no-install-recommends "${packages[@]}"

for pair in gcc:gcc cc:gcc g++:g++ c++:g++; do
    ln -sfn "${pair#*:}-$GCC" "/usr/bin/${pair%:*}"
done
# A batch job's PATH often lacks /sbin.
ln -sfn /sbin/ldconfig /usr/bin/ldconfig
# Apptainer binds the host's over it, and would follow a link onto the zone's own file.
cp --remove-destination "$(readlink -f /etc/localtime)" /etc/localtime 2>/dev/null || touch /etc/localtime

# Runtimes mount over /root, so the image keeps nothing there.
rm -rf /root/.bashrc /root/.profile /tmp/sources.list /var/lib/apt/lists/* /var/cache/apt/* \
    /var/cache/debconf/*-old /var/cache/ldconfig/* /var/lib/dpkg/*-old
find /var/log -type f -delete
# `torchkiln verify` must be able to read every file as any user.
find /etc /var /root -xdev ! -type l ! -name '*shadow*' ! -perm -o=r -exec chmod go+rX {} +
