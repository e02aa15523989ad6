#!/bin/bash
# Install all that fetch.sh got, into the system that unpack.sh began.
set -euo pipefail
umask 022
echo "==> installing Debian's packages"
cd /tmp/build/debs
# The date is for /etc/shadow.
export DEBIAN_FRONTEND=noninteractive SOURCE_DATE_EPOCH=1700000000
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

files=()
while read -r name; do
    files+=("$name"_*.deb)
done < essential.txt
# The others' scripts name users.
dpkg --force-unsafe-io --force-depends --install base-passwd_*.deb
dpkg --force-unsafe-io --force-depends --install "${files[@]}"
# apt's own example is the stock list of sources.
if [[ -e /usr/share/doc/apt/examples/sources.list ]]; then
    grep ^deb /usr/share/doc/apt/examples/sources.list > /etc/apt/sources.list
else
    cp /usr/share/doc/apt/examples/debian.sources /etc/apt/sources.list.d/
fi

install -m 644 /tmp/build/debian/dpkg.cfg /etc/dpkg/dpkg.cfg.d/torchkiln
echo "deb [trusted=yes] file:$PWD ./" > /tmp/here.list
options=(-o Dir::Etc::SourceList=/tmp/here.list -o Dir::Etc::SourceParts=/dev/null)
options+=(-o APT::Sandbox::User=root -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Use-Pty=false)
mapfile -t names < <(cut -d= -f1 system.lock)
apt-get "${options[@]}" update -qq
apt-get "${options[@]}" install --yes --quiet --no-install-recommends "${names[@]}"
rm /tmp/here.list
install -D -m 644 system.lock /opt/torchkiln/locks/system.lock
bash /tmp/build/debian/finish.sh
