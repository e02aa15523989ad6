#!/bin/bash
# Name the compilers, and remove all that would differ between two builds.
set -euo pipefail
umask 022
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
