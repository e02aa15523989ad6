#!/bin/bash
# Add the current releases of debian-packages.txt to a system that exists, with no lock.
set -euo pipefail
umask 022
echo "==> installing Debian's packages"
# shellcheck source=images/scripts/use-host-network.sh
source /tmp/build/use-host-network.sh
export DEBIAN_FRONTEND=noninteractive

install -m 644 /tmp/build/debian/dpkg.cfg /etc/dpkg/dpkg.cfg.d/torchkiln
mapfile -t packages < <(sed -e 's/ *#.*//' -e '/^$/d' -e "s/@GCC@/$GCC/" /tmp/build/debian-packages.txt)
host_apt update --error-on=any
[[ -e /opt/torchkiln/locks/system.lock ]] || host_apt upgrade --yes --quiet
host_apt install --yes --quiet --no-install-recommends "${packages[@]}"
bash /tmp/build/debian/finish.sh
