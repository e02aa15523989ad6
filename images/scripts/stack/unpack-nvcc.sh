#!/bin/bash
# Unpack the toolkit of a variant whose wheels have no nvcc into /tmp/nvcc, for link_cuda.py.
set -euo pipefail
if [[ -e /tmp/build/locks/nvcc.lock ]]; then
    bash /tmp/build/stack/install-conda.sh /tmp/build/locks/nvcc.lock /tmp/nvcc
fi
[[ -e /tmp/build/locks/debian.lock ]] || exit 0

# Unpacked, not installed: installing would bring a driver, and a second copy of each library.
echo "==> fetching nvcc from Debian"
export AREAS=non-free
# shellcheck source=images/scripts/debian/locked.sh
source /tmp/build/debian/locked.sh
mkdir -p /tmp/nvcc
cd /tmp/nvcc
mirror_apt update --error-on=any
fetch_locked /tmp/build/locks/debian.lock
if ((${#gone[@]})); then
    depart_from_lock "neither the mirror nor the snapshot archive has ${gone[*]}"
    mirror_apt download --quiet "${gone[@]%%=*}"
fi
for file in ./*.deb; do
    # 2.7 GB of one package are static copies of libraries that torch brings.
    dpkg-deb --fsys-tarfile "$file" | tar -x --exclude='libcu[bfrs]*.a' --exclude='libn*.a'
done
rm -r ./*.deb "$state"
