-- Copy to MODULEPATH/torchkiln/VARIANT.lua, once for each variant, and set the folder of the SIFs.
local folder = os.getenv("TORCHKILN_SIF_FOLDER") or "/opt/containers"
local sif = pathJoin(folder, "torchkiln-" .. myModuleVersion() .. ".sif")

whatis("torch, with all that torch.compile needs, in an Apptainer image")
help([[
kiln python train.py     runs a command in the image, with the node's GPUs
kiln torchkiln certify   certifies this node
$TORCHKILN_SIF           is the image, for srun and for your own apptainer lines
]])

if mode() == "load" and not isFile(sif) then
    LmodError(sif .. " does not exist: pull it, or correct the folder in " .. myFileName())
end

family("torchkiln")
setenv("TORCHKILN_SIF", sif)
set_shell_function(
    "kiln",
    'apptainer exec --nv --no-eval "$TORCHKILN_SIF" "$@"',
    'apptainer exec --nv --no-eval "$TORCHKILN_SIF" $*'
)
