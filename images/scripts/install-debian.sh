#!/bin/bash
# Install debian-packages.txt, and remove all that would differ between two builds.
set -euo pipefail
umask 022
echo "==> installing Debian's packages"
# shellcheck source=images/scripts/use-host-network.sh
source /tmp/build/use-host-network.sh
export DEBIAN_FRONTEND=noninteractive

cat > /etc/dpkg/dpkg.cfg.d/torchkiln <<'END'
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*
path-exclude=/usr/share/man/*
END
mapfile -t packages < <(sed -e 's/ *#.*//' -e '/^$/d' -e "s/@GCC@/$GCC/" /tmp/build/debian-packages.txt)
host_apt update --error-on=any
host_apt upgrade --yes --quiet
host_apt install --yes --quiet --no-install-recommends "${packages[@]}"

for pair in gcc:gcc cc:gcc g++:g++ c++:g++; do
    ln -sfn "${pair#*:}-$GCC" "/usr/bin/${pair%:*}"
done
# A batch job's PATH often lacks /sbin.
ln -sfn /sbin/ldconfig /usr/bin/ldconfig
# Apptainer binds the host's over it, and would follow a link onto the zone's own file.
cp --remove-destination "$(readlink -f /etc/localtime)" /etc/localtime 2>/dev/null || touch /etc/localtime

# Runtimes mount over /root, so the image keeps nothing there.
rm -rf /root/.bashrc /root/.profile /var/lib/apt/lists/* /var/cache/apt/* \
    /var/cache/debconf/*-old /var/cache/ldconfig/* /var/lib/dpkg/*-old
find /var/log -type f -delete
# `torchkiln verify` must be able to read every file as any user.
find /etc /var /root -xdev ! -type l ! -name '*shadow*' ! -perm -o=r -exec chmod go+rX {} +
