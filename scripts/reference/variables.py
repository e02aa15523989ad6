"""The environment variables that torchkiln reads or sets.

Their meanings are written here, so that no job's start-up pays for them. tests/unit/test_manual.py
holds the page against the source.
"""

from torchkiln.build import host_tools
from torchkiln.util import network
from torchkiln_core.cache import known, location, pruning, roots
from torchkiln_core.host import launcher
from torchkiln_core.startup import runner
from torchkiln_core.startup.repairs.known_bugs import AVOIDANCES
from torchkiln_core.util.versions import dotted

from .markdown import code, document, paragraph, table

# In each table the key is one name, or several with spaces between them.
OURS_IN_AN_IMAGE = {
    "TORCHKILN": "`off` turns off every repair and [patch](patches.md), and so do `0`, `false` "
    "and `no`. `warn` prints what the repairs would replace, and changes nothing. Default: on.",
    "TORCHKILN_SKIP": "The [repairs](../startup.md), [patches](patches.md) and groups of patches "
    "to leave out, separated by commas. An unknown name gives a warning that lists the known ones.",
    "TORCHKILN_DEADLINE": "The seconds that all the repairs of one process may take together. "
    f"Default: {runner.SECONDS:g}, or ten times that on an emulated CPU.",
    "TORCHKILN_CACHE": "The folder under which compiled code is kept. Default: the first "
    "[suitable place](../cache.md#where-it-goes), starting with `/cache`.",
    "TORCHKILN_CACHE_SIZE": "The size to which the cache is pruned, with a unit: B, K, M, G or T. "
    f"Default: {pruning.DEFAULT_CAP}.",
    "TORCHKILN_SNAPSHOTS": "With `on`, `TORCHKILN_CACHE` holds [snapshots]"
    "(../cache.md#snapshots), which are archives of compiled code, and the job compiles on a "
    "local disk. With `off`, the job compiles in that folder. Default: `auto`, which is `on` if "
    "the folder is on a network file system.",
    "TORCHKILN_SHARED_CACHE": "The [shared caches](../cache.md#a-teams-cache) to take compiled "
    "code from, separated by `:`. Your job runs that code, so name only folders whose writers you "
    "trust.",
    "TORCHKILN_SHARE_TO": "A shared cache to which each job offers what it compiles.",
    "TORCHKILN_REGIONAL": "With `1`, `torch.compile(model)` compiles the model's like blocks "
    "[only once](../cache.md#compiling-a-repeated-block-once).",
    "TORCHKILN_DEBUG": "With any value, `certify` prints the whole stderr of a failed scenario.",
}
OURS_ON_THE_HOST = {
    "TORCHKILN_ENGINE": "`docker`, `podman` or `apptainer`, where `--engine` is not given. "
    "Default: the first of them that works.",
    "TORCHKILN_SCRATCH": "A folder for what builds download and unpack. With [Apptainer "
    "alone](../without-docker.md), the default is `APPTAINER_TMPDIR`, `TMPDIR` or `/var/tmp`.",
    "TORCHKILN_PLATFORM": "`linux/amd64` or [`linux/arm64`](../variants.md#arm64), where "
    "`--platform` is not given. Default: this host's.",
    "TORCHKILN_CACHE": "The default of `--cache` for `run`, `cache` and `why`. The folder is "
    "mounted at `/cache`.",
    "TORCHKILN_SHARED_CACHE TORCHKILN_SHARE_TO": "`run` mounts these folders, and passes the "
    "variables on to the job.",
    "TORCHKILN TORCHKILN_SKIP TORCHKILN_DEADLINE TORCHKILN_CACHE_SIZE TORCHKILN_SNAPSHOTS "
    "TORCHKILN_REGIONAL": ("`run`, `bake`, `cache` and `why` pass these on to the image."),
    "TORCHKILN_DEBUG": "As in an image. `run` passes it on too.",
    "TORCHKILN_DEBIAN_MIRROR": "The address of a mirror of Debian, for builds. Default: the one "
    "that the host's apt uses, if the host is Debian.",
    "TORCHKILN_DEBIAN_SECURITY_MIRROR": "The same for Debian's security updates. Default: the "
    "host's, or else the address of the first mirror with `-security` added.",
    "TORCHKILN_DEBIAN_SNAPSHOT": "The address of a stand-in for Debian's snapshot archive, from "
    "which a build takes a locked package that the mirror has dropped.",
    **{
        f"TORCHKILN_{name.upper()}": f"The path of your own {name}, to use instead of the locked "
        "one that torchkiln would download."
        for name in host_tools.SPECS
    },
}
OURS_ELSEWHERE = {
    "TORCHKILN_SIF_FOLDER": "The folder in which the Lmod file, `scripts/lmod/torchkiln.lua`, "
    "looks for SIFs. Default: `/opt/containers`.",
    "TORCHKILN_SIF": "Set by the Lmod file to the path of the loaded variant's SIF.",
    "TORCHKILN_REPOSITORY": "A variable of the GitHub repository: the `HOST/NAME` to which the "
    "[release workflow](../publishing.md#from-a-version-tag) publishes.",
    "TORCHKILN_RUNNER": "A variable of the GitHub repository: the label of a runner with a GPU, "
    "on which the workflows certify.",
    "TORCHKILN_ALLOW_NO_GPU": "A variable of the GitHub repository. If it is `true`, the release "
    "workflow also publishes images that were not certified on a GPU.",
    "TORCHKILN_CHECK": "Internal. `check` names in it the folder where the script's processes "
    "leave what they find.",
    "TORCHKILN_JOB": "Internal. The processes of a job that shares have it in common, and note "
    "under it what they compile.",
    "TORCHKILN_STATE": "Internal. It tells a child process which settings came from the repairs, "
    "and which probes need not be repeated.",
    "TORCHKILN_CURRENT_MODULES": "Internal. It tells a job's workers which of a project's built "
    "modules their parent has found to be current.",
    "TORCHKILN_BUILDING": "Internal. While a package is built from source, it lets the build's "
    "own environment see the image's torch.",
    "TORCHKILN_VERSION": "Internal. The build argument that labels an image with torchkiln's "
    "version.",
}
IMAGE_ENV = {
    "PATH": "Has the image's Python and CUDA toolkit first.",
    "CUDA_HOME": "`/usr/local/cuda`.",
    "PYTHONHOME": "Empty, to keep out the host's value under Apptainer. It would stop Python.",
    "NVIDIA_DRIVER_CAPABILITIES": "`compute,utility`, so that Enroot mounts libcuda.",
    "NVIDIA_REQUIRE_CUDA": "Asks for a driver that supports the image's major release of CUDA.",
    "PYTORCH_VERSION": "The version of torch. Enroot's hook for PyTorch looks for it.",
    "TORCH_NO_COMPILER_WRAPPER": "`1`, so that torch does not run ccache itself, with less careful "
    "settings than [torchkiln's](../cache.md#extensions).",
}
REPAIRED = {
    **{
        cache.variable: f"If unset, the folder `{cache.folder}/` of [the cache](../cache.md)."
        for cache in known.CACHES.values()
    },
    "TORCH_EXTENSIONS_DIR": "If unset, [a folder of this job's own](../cache.md#extensions).",
    location.PRECOMPILE: f"If unset, 0 where the cache has less than {roots.ENOUGH >> 20} MB free.",
    "FLASHINFER_CXX_LAUNCHER FLASHINFER_NVCC_LAUNCHER": "If unset when FlashInfer is imported, "
    "[ccache](../cache.md#extensions).",
    "TMPDIR": "Replaced if compilers can't use it. Set if `/tmp` is unusable or too small.",
    "HOME": "If it does not exist, or is an empty `/`, a folder beside the cache.",
    "USER": "Set if the uid has no name, since torch asks for one.",
    "PYTHONUSERBASE": "Set for a user without a home, so that `pip install` works.",
    "HF_HUB_CACHE HF_DATASETS_CACHE HF_MODULES_CACHE HF_ASSETS_CACHE HF_XET_CACHE TORCH_HOME "
    "TRITON_HOME VLLM_CONFIG_ROOT MPLCONFIGDIR CUPY_CACHE_DIR NUMBA_CACHE_DIR TVM_FFI_CACHE_DIR "
    "SGLANG_CACHE_DIR TILELANG_CACHE_DIR": "Where the "
    "library's folder can't be written, a folder beside the cache. Models and data sets in the "
    "first folder stay in use, through links.",
    "PATH": "The image's folders are appended. A compiler or tool that does not work gets the "
    "image's own put before it.",
    "CC CXX": "Replaced by the image's gcc or g++ if it can't build with Triton's and Inductor's "
    "flags.",
    "CUDA_HOME CUDA_PATH": "Replaced by `/usr/local/cuda` if it names no toolkit that suits torch.",
    "LD_LIBRARY_PATH": "Gains the driver's folder if the loader would miss it. The image's "
    "libstdc++, or the real libcuda, is put before one that can't work.",
    "PYTHONPATH": "An entry that is another Python's standard library is removed.",
    "TRITON_LIBCUDA_PATH": "If unset, a folder with a libcuda to link against.",
    "TRITON_PTXAS_PATH TRITON_PTXAS_BLACKWELL_PATH": "If unset, [the ptxas]"
    "(../variants.md#which-ptxas) that suits the GPU and the driver. Triton 3.3 spells the second "
    "`TRITON_PTXAS-BLACKWELL_PATH`.",
    "TORCH_CUDA_ARCH_LIST": "If unset while no GPU is visible, the variant's architectures. An "
    "entry that nvcc does not build for is removed.",
    "FORCE_CUDA": "In an image, `1` if it is unset while no GPU is visible.",
    "TORCHINDUCTOR_COMPILE_THREADS MAX_JOBS": "If unset, the number of compile workers or build "
    "jobs that fits this rank's share of the CPUs and the memory.",
    "OMP_DYNAMIC": "`true` becomes `false`, since a tuned CPU kernel is wrong with fewer threads "
    "than it asked for.",
    "OMP_NUM_THREADS MKL_NUM_THREADS": "Lowered to `OMP_THREAD_LIMIT`, for the same reason.",
    "PYTORCH_ALLOC_CONF PYTORCH_CUDA_ALLOC_CONF": "Unset if malformed, since torch would abort.",
    **{
        each.variable: f"If unset, {each.value} from torch {dotted(each.first)} up to, but not "
        f"including, {dotted(each.mended)}. That [avoids the miscompile]"
        f"(../miscompiles.md#what-the-image-avoids) `{each.miscompile}`."
        for each in AVOIDANCES
    },
}
READ_IN_AN_IMAGE = {
    " ".join(roots.SCRATCH_VARIABLES): "A batch job's own disk, which is the place for the cache "
    "if `/cache` can't be used.",
    "CUDA_DEVICE_ORDER": "How CUDA_VISIBLE_DEVICES numbers the GPUs that a ptxas is chosen for.",
    "LOCAL_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_SIZE MPI_LOCALNRANKS SLURM_STEP_TASKS_PER_NODE": "How "
    "many ranks share the node's CPUs and memory.",
    " ".join((*launcher.LOCAL_RANK, "SLURM_STEP_ID")): "Which rank this is, and of which launch, "
    "so that each message is printed once on a node.",
    "WORLD_SIZE OMPI_COMM_WORLD_SIZE PMI_SIZE PMI_LOCAL_SIZE SLURM_STEP_NUM_NODES": "Whether the "
    "job has several nodes.",
    "NCCL_NET NCCL_NET_PLUGIN NCCL_IB_DISABLE NCCL_IB_HCA NCCL_CONF_FILE FI_PROVIDER": "Whether "
    "NCCL will use [the fast network](../guides/fabric.md).",
    "SLURM_JOB_ID PBS_JOBID LSB_JOBID JOB_ID": "That this is a batch job, whose scratch folders "
    "will not last.",
    "KUBERNETES_SERVICE_HOST": "That this is a pod, where a cache may be open to the pod's group.",
    "APPTAINER_CONTAINER SINGULARITY_CONTAINER": "That the image is a SIF, whose files are worth "
    "[reading ahead](../cache.md#starting-sooner).",
    "CUDA_VISIBLE_DEVICES": "Which GPUs the job may use.",
    "OMP_THREAD_LIMIT": "The most threads that OpenMP will give to a CPU kernel.",
    "CPATH": "Whether another torch's headers would be used, which gives a warning. Outside an "
    "image, Python's headers may be added to it.",
    "KERNELS_CACHE HF_HUB_OFFLINE HF_ENDPOINT": "Where `kernels` looks. An image with "
    "[baked kernels](../cache.md#baking) may set the first two, if you have not.",
    "NVIDIA_CTK_LIBCUDA_DIR": "Where NVIDIA's container toolkit has put the driver.",
    "HF_HOME HUGGINGFACE_HUB_CACHE XDG_CACHE_HOME XDG_CONFIG_HOME": "Where libraries would write.",
    "LOGNAME LNAME USERNAME": "That the user has a name, even without `USER`.",
}
READ_ON_THE_HOST = {
    " ".join(network.PROXIES): "The proxy, in lower or upper case, for builds and for `run`.",
    " ".join(network.CA_VARIABLES): "The CA bundle, for builds, registries and `run`. The first "
    "that is set counts. Default: the system's.",
    "UV_DEFAULT_INDEX UV_INDEX_URL PIP_INDEX_URL": "The index of wheels. The first that is set "
    "counts. Default: pip's `index-url`.",
    "UV_INDEX UV_EXTRA_INDEX_URL PIP_EXTRA_INDEX_URL": "Further indexes, for a project's packages. "
    "The first that is set counts. Default: pip's `extra-index-url`.",
    "UV_INDEX_NAME_USERNAME UV_INDEX_NAME_PASSWORD": "The login for the project's index NAME.",
    "NETRC": "A file with logins for indexes. Default: `~/.netrc`.",
    "CONDA_CHANNEL_ALIAS MAMBA_CHANNEL_ALIAS": "A server that mirrors conda-forge.",
    "CONDARC": "The file whose `channel_alias` names that server otherwise. Default: `~/.condarc`.",
    "XDG_CACHE_HOME": "Its folder `torchkiln` holds downloaded tools and the logs of builds. "
    "Default: `~/.cache`.",
    "CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER": "Passed on, so that a container uses only your "
    "share of the GPUs.",
    "DOCKER_CONFIG REGISTRY_AUTH_FILE XDG_RUNTIME_DIR XDG_CONFIG_HOME": "Where Docker and Podman "
    "keep their logins for registries.",
    "COSIGN_KEY COSIGN_PASSWORD": "The private key for `publish --sign`, and its password.",
    "ACTIONS_ID_TOKEN_REQUEST_URL SIGSTORE_ID_TOKEN GITHUB_WORKFLOW_REF GITHUB_SERVER_URL": "A CI "
    "job's identity, for [signing without a key](../publishing.md#signatures).",
}
GIVEN_BY_THE_HOST = {
    "HF_* HUGGINGFACE_* HUGGING_FACE_* TRANSFORMERS_* TORCH_LOGS": "`run` and `bake` pass these "
    "on, and also the variables for the proxy and for indexes. An image from elsewhere gets "
    "those that may hold a login only with `--trust`.",
    "NCCL_* TORCH_NCCL_* FI_*": "`run` and `bake` pass on these settings of the network.",
    "HF_HOME TORCH_HOME": "`run` and `bake` mount these folders, and Hugging Face's other caches "
    "that you name, so that the host and the job share their downloads.",
    " ".join((*network.CA_VARIABLES, "GIT_SSL_CAINFO")): "`run` and `bake` point these at the "
    "host's CA bundle.",
    "TORCH_CUDA_ARCH_LIST FORCE_CUDA MAX_JOBS": "`build` sets these while a project's packages "
    "are built from source, so that no GPU is needed. `build --env` overrides them.",
}


def _table(meanings: dict[str, str], column: str = "meaning") -> str:
    rows = ((code(*names.split()), meaning) for names, meaning in meanings.items())
    return table(("variable", column), rows)


def page() -> str:
    return document(
        "Environment variables",
        "scripts/reference/variables.py",
        paragraph(
            """This page lists torchkiln's own variables first, and then the variables of other
            programs that it reads or sets. None has to be set. The *repairs* are the code that
            [checks and mends a job's settings](../startup.md) when Python starts in an image."""
        ),
        "## torchkiln's own, in an image",
        paragraph(
            """Set these before Python starts. Apptainer passes your shell's variables into the
            container, and `torchkiln run` passes these on under any engine. With plain
            Docker or Podman, use `-e`."""
        ),
        _table(OURS_IN_AN_IMAGE),
        "## torchkiln's own, on the host",
        _table(OURS_ON_THE_HOST),
        "## torchkiln's own, elsewhere",
        _table(OURS_ELSEWHERE),
        "## Set by the image's ENV",
        paragraph(
            """Under Apptainer an image's ENV wins over your shell's `export`. To change one of
            these there, use `apptainer exec --env`."""
        ),
        _table(IMAGE_ENV, "value"),
        paragraph(
            """`NVIDIA_VISIBLE_DEVICES` is [left unset](../building.md#what-is-in-the-image) on
            purpose. Under Enroot and Pyxis, set it yourself."""
        ),
        "## Set by the repairs",
        paragraph(
            """A value of your own stays if it works. If a trial shows that it can't, it is
            replaced, and one line on stderr says why. `torchkiln env` prints what the repairs
            would set in the container at hand."""
        ),
        _table(REPAIRED, "what the repairs do"),
        paragraph(
            """The repairs also remove any other variable, or entry of a list such as `CPATH`, that
            makes the image's compilers fail. They remove a folder for tools or compiled code that
            is on a mount which does not answer, and they make relative paths absolute."""
        ),
        "## Read by the repairs",
        _table(READ_IN_AN_IMAGE, "what it tells them"),
        "## Read on the host",
        _table(READ_ON_THE_HOST),
        "## Given to a container by the host",
        _table(GIVEN_BY_THE_HOST),
    )
