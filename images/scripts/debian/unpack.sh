#!/bin/bash
# Usage: unpack.sh PACKAGES ROOT. Unpack enough of what fetch.sh got for dpkg to run in ROOT.
set -euo pipefail
umask 022
folders=(bin lib sbin)
[[ $DEBIAN_ARCH != amd64 ]] || folders+=(lib64)
for folder in "${folders[@]}"; do
    mkdir -p "$2/usr/$folder"
    ln -s "usr/$folder" "$2/$folder"
done
while read -r name; do
    dpkg-deb --fsys-tarfile "$1/$name"_*.deb | tar -x --keep-directory-symlink -C "$2"
done < "$1/essential.txt"
