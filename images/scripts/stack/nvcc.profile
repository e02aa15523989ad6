TOP                 = $(_HERE_)/..
CICC_PATH           = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR  = $(TOP)/nvvm/libdevice
PATH               += $(CICC_PATH):$(_HERE_):
INCLUDES           += "-I$(TOP)/include" $(_SPACE_)
SYSTEM_INCLUDES    += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)
LIBRARIES          =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
