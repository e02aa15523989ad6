# shellcheck shell=bash
# Sourced by steps that download Debian's packages by a lock, for the architecture DEBIAN_ARCH.
# shellcheck source=images/scripts/use-host-network.sh
source /tmp/build/use-host-network.sh

state=$(mktemp -d)
mkdir -p "$state/lists/partial"
touch "$state/status"
# apt as on a system that has nothing installed.
empty=(-o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
empty+=(-o "APT::Architecture=$DEBIAN_ARCH" -o "APT::Architectures=$DEBIAN_ARCH")
empty+=(-o Acquire::GzipIndexes=false -o Acquire::Languages=none)

mirror_apt() {
    host_apt "${empty[@]}" "$@"
}

download_file() {
    /usr/lib/apt/apt-helper "${apt_options[@]}" download-file "$@" > /dev/null
}

# Usage: from_snapshot NAME VERSION SHA256. The archive tells a file's SHA-1, and serves it by that.
from_snapshot() {
    local archive sha1
    archive=${DEBIAN_SNAPSHOT:-$(sed -n 's|^HOME_URL="https://www\(.*\)"|http://snapshot\1|p' /etc/os-release)}
    rm -f "$state/files.json"
    download_file "${archive%/}/mr/binary/$1/$2/binfiles" "$state/files.json" || return
    for sha1 in $(tr -d ' \n' < "$state/files.json" | grep -o '{[^{}]*}' |
        grep -E "\"($DEBIAN_ARCH|all)\"" | grep -oE '[0-9a-f]{40}'); do
        download_file "${archive%/}/file/$sha1" "$PWD/$1_snapshot.deb" "SHA256:$3" && return
    done
    rm -f "$1_snapshot.deb"*
    return 1
}

# Usage: fetch_locked LOCK. Fills the current folder, and the array `gone` with what was not found.
fetch_locked() {
    local pin hash name listed
    gone=()
    # Only those that the mirror lists: apt would refuse them all if it did not know one.
    mapfile -t listed < <(cat "$state"/lists/*_Packages | sed -n 's/^SHA256: //p' |
        grep -Fxf <(sed 's/.*sha256://' "$1") | grep -Ff - "$1" | cut -d' ' -f1)
    ((${#listed[@]} == 0)) || mirror_apt download --quiet "${listed[@]}" || true
    while read -r pin hash; do
        name=${pin%%=*}
        if [[ $(cat "$name"_*.deb 2> /dev/null | sha256sum) != "${hash#sha256:} "* ]]; then
            rm -f "$name"_*
            echo "==> $pin is not on the mirror; trying Debian's snapshot archive"
            from_snapshot "$name" "${pin#*=}" "${hash#sha256:}" < /dev/null || gone+=("$pin")
        fi
    done < "$1"
}

# Usage: depart_from_lock WHY. It ends a build that was started with --locked.
depart_from_lock() {
    if [[ $LOCKED ]]; then
        echo "The lock can't be followed: $1"
        exit 1
    fi
    echo "==> $1; taking Debian's current packages instead, so the content digest will differ"
}
