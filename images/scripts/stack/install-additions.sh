#!/bin/bash
# Install uv, further headers, a further ptxas, and the DeepSpeed that certification trains with.
# The last two are not on a job's PATH or sys.path: see torchkiln_core/image/layout.py.
set -euo pipefail
umask 022
# shellcheck source=images/scripts/use-host-network.sh
source /tmp/build/use-host-network.sh
export PYTHONDONTWRITEBYTECODE=1 HOME=/tmp/tools TMPDIR=/tmp/tools UV_HTTP_TIMEOUT=300
# DeepSpeed's setup.py writes a set into its metadata, in another order for each seed.
export PYTHONHASHSEED=0
mkdir /tmp/tools
tar -xf /tmp/build/tools.tar -C /tmp/tools

install_lock() {
    echo "==> installing $1"
    /tmp/tools/bin/uv pip install --python /opt/python/bin/python --no-config --no-deps \
        --no-build-isolation --require-hashes -r "/tmp/build/locks/$1.lock" --target "$2"
}

install -m 755 /tmp/tools/bin/{uv,uvx} /usr/local/bin/
if [[ -e /tmp/build/locks/headers.lock ]]; then
    install_lock headers /tmp/tools/headers
    for header in /tmp/tools/headers/nvidia/*/include/*.h; do
        [[ -e /usr/local/cuda/include/${header##*/} ]] || install -m 644 "$header" /usr/local/cuda/include
    done
    find /tmp/tools/headers -path '*stubs*' -name 'libnvidia-ml.*' \
        -exec install -m 644 -t /usr/local/cuda/lib64/stubs {} +
fi
if [[ -e /tmp/build/locks/ptxas.lock ]]; then
    install_lock ptxas /tmp/tools/nvcc
    install -D -m 755 /tmp/tools/nvcc/nvidia/*/bin/ptxas /opt/torchkiln/ptxas/bin/ptxas
    find /tmp/tools/nvcc -iname 'licen*' -type f -exec install -m 644 -t /opt/torchkiln/ptxas {} +
fi
if [[ -e /tmp/build/locks/deepspeed.lock ]]; then
    install_lock deepspeed /opt/torchkiln/deepspeed
    rm -rf /opt/torchkiln/deepspeed/{.lock,bin}
    python /opt/torchkiln/precompile.py /opt/torchkiln/deepspeed
fi
rm -rf /tmp/tools
