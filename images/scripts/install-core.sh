#!/bin/bash
# Install torchkiln_core, its command and the cache volume.
set -euo pipefail
umask 022
echo "==> installing torchkiln_core, and writing the manifest"
site=$(python -c 'import sysconfig; print(sysconfig.get_paths()["purelib"])')
cp -r /tmp/build/torchkiln_core "$site/"
chmod -R u=rwX,go=rX "$site/torchkiln_core"
find "$site/torchkiln_core" -type f -exec chmod 644 {} +
python -B /opt/torchkiln/precompile.py "$site/torchkiln_core"

install -m 644 /tmp/build/variant.json /opt/torchkiln/
install -m 755 /tmp/build/files/torchkiln /opt/python/bin/
ln -sfn /opt/python/bin/torchkiln /usr/local/bin/
install -D -m 644 /tmp/build/files/profile.sh /etc/profile.d/torchkiln.sh
install -d -m 1777 /cache
