#!/bin/bash
# Build the link-time libcuda that a full toolkit has and the wheels lack, from cuda.h.
# Every function returns CUDA_ERROR_STUB_LIBRARY.
set -euo pipefail
stubs=/usr/local/cuda/lib64/stubs
mkdir -p "$stubs"
for define in -DPLAIN -DCUDA_API_PER_THREAD_DEFAULT_STREAM; do
    gcc -E -P "$define" /usr/local/cuda/include/cuda.h | grep -oP 'CUresult\s+\Kcu\w+(?=\s*\()'
done | LC_ALL=C sort -u | sed 's/.*/int &(void) { return 34; }/' |
    gcc -x c - -shared -fPIC -s -Wl,-soname,libcuda.so.1 -o "$stubs/libcuda.so"

# The linker searches gcc's own folder and the loader never does. So -lcuda links on any host,
# with no variable set, and the real driver is still the one that is loaded.
for name in libcuda.so libcuda.so.1; do
    ln -s "$stubs/libcuda.so" "$(dirname "$(gcc -print-libgcc-file-name)")/$name"
done
