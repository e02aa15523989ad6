#!/bin/bash
# Usage: fetch.sh FOLDER. Download a whole Debian system there, by /tmp/build/system.lock.
# If that is empty, the current packages are taken. FOLDER gets:
#   *.deb, Packages   a repository for apt
#   system.lock       the pins of what it holds
#   essential.txt     the packages that dpkg and apt need in order to run
set -euo pipefail
umask 022
echo "==> fetching Debian's packages"
# shellcheck source=images/scripts/debian/locked.sh
source /tmp/build/debian/locked.sh
mkdir -p "$1/partial"
cd "$1"
mirror_apt update --error-on=any

essential=('?essential' apt)
# Otherwise usrmerge is chosen, which pulls in Perl.
! grep -qx 'Package: usr-is-merged' "$state"/lists/*_Packages || essential+=(usr-is-merged)
package_names() {
    sed -e 's/ *#.*//' -e '/^$/d' -e "s/@GCC@/$GCC/"
}
mapfile -t wanted < <(package_names < /tmp/build/debian-packages.txt)
mapfile -t required < <(grep -v '# optional:' /tmp/build/debian-packages.txt | package_names)

take_current() {
    mirror_apt -o "Dir::Cache::Archives=$PWD" install --yes --quiet --download-only \
        --no-install-recommends "${essential[@]}" "${wanted[@]}" "$@"
}

write_index() {
    local file
    for file in *.deb; do
        dpkg-deb --field "$file"
        printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' "$file" "$(stat -c %s "$file")" \
            "$(sha256sum < "$file")"
    done > Packages
    sed -nE 's/^(Package|Version|SHA256): //p' Packages | paste - - - |
        sed 's/\t/=/; s/\t/ sha256:/' | LC_ALL=C sort > system.lock
}

# Print the names of these packages and of all that they need, from this folder alone.
needed_here() {
    local options=("${empty[@]}" -o Dir::State::Lists=here -o Dir::Etc::SourceParts=/dev/null)
    options+=(-o "Dir::Etc::SourceList=$state/here.list" -o APT::Sandbox::User=root)
    mkdir -p "$state/here/partial"
    echo "deb [trusted=yes] file:$PWD ./" > "$state/here.list"
    apt-get "${options[@]}" update -qq
    apt-get "${options[@]}" install --simulate --no-install-recommends "$@" |
        sed -n 's/^Inst \([^ ]*\).*/\1/p' | LC_ALL=C sort
}

if [[ -s /tmp/build/system.lock ]]; then
    fetch_locked /tmp/build/system.lock
    why=${gone[*]:+neither the mirror nor the snapshot archive has ${gone[*]}}
    if [[ -z $why ]]; then
        write_index
        needed_here "${essential[@]}" "${required[@]}" > /dev/null || why="the lock lacks a package"
    fi
    if [[ $why ]]; then
        depart_from_lock "$why"
        # The other locked packages stay, unless a current one does not go with them.
        take_current ./*.deb || { rm -f ./*.deb && take_current; }
        write_index
    fi
else
    take_current
    write_index
fi
needed_here "${essential[@]}" > essential.txt
rm -rf partial lock "$state"
