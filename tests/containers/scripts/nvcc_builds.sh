#!/bin/bash
# What nvcc makes of a maximum with a negation, and whether it warns.
set -euo pipefail
cd /tmp
echo '__global__ void k(int* p) { p[3] = max(max(-p[0], p[1]), p[2]); } int main() {}' > k.cu

said() { grep -q integer-max-nvcc errors && echo warned || echo silent; }
negation() {
    nvcc "-arch=$1" -cubin k.cu 2> errors
    cuobjdump -sass k.cubin > code
    echo "$(grep -qE -- '-U?R[0-9]' code && echo kept || echo lost), $(said)"
}
echo "sm_90: $(negation sm_90)"
echo "sm_90 with the toolkit's ptxas: $(TORCHKILN_SKIP=ptxas negation sm_90)"
echo "sm_80: $(negation sm_80)"
for flag in -rdc=true -dlto; do
    nvcc -arch=sm_90 -rdc=true "$flag" k.cu 2> errors
    echo "$flag: linked, $(said)"
done
