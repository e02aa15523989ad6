// For conda-forge's torch, which leaves SLEEF to a package of its own.
#pragma once
#include "/opt/python/include/sleef.h"

// Inductor does not link libsleef, but libtorch_cpu does. Using one of the latter's symbols keeps
// the linker from dropping it as unneeded.
#ifndef __CUDACC__
extern char torchkiln_from_torch_cpu __asm__("aoti_torch_device_type_cpu");
static void* const torchkiln_keeps_torch_cpu __attribute__((used)) = &torchkiln_from_torch_cpu;
#endif
