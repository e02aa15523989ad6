#!/bin/bash
# Unpack the toolkit of a variant whose wheels have no nvcc into /tmp/nvcc, for link_cuda.py.
set -euo pipefail
# shellcheck source=images/scripts/use-host-network.sh
source /tmp/build/use-host-network.sh
if [[ -e /tmp/build/locks/nvcc.lock ]]; then
    bash /tmp/build/stack/install-conda.sh /tmp/build/locks/nvcc.lock /tmp/nvcc
fi
[[ -e /tmp/build/locks/debian.lock ]] || exit 0

# Unpacked, not installed: installing would bring a driver, and a second copy of each library.
echo "==> fetching nvcc from Debian"
export AREAS=non-free
mkdir -p /tmp/nvcc/apt/lists/partial
cd /tmp/nvcc
state=(-o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt")
host_apt "${state[@]}" update --error-on=any
while read -r package hash; do
    host_apt "${state[@]}" download --quiet "$package" < /dev/null ||
        { echo "$package has left Debian's archive, or failed to download" && exit 1; }
    echo "${hash#sha256:} $(echo ./*.deb)" | sha256sum --check --quiet ||
        { echo "hash mismatch for $package" && exit 1; }
    # 2.7 GB of one package are static copies of libraries that torch brings.
    dpkg-deb --fsys-tarfile ./*.deb |
        tar -x --exclude='libcu[bfrs]*.a' --exclude='libn*.a'
    rm ./*.deb
done < /tmp/build/locks/debian.lock
