"""Python packages that do not match torch, or an install that is not whole."""

from __future__ import annotations

from ..declare import (
    Hint,
    Kind,
    Sign,
    any_of,
    perhaps,
)

KINDS = (
    Kind(
        "numpy-mismatch",
        "A compiled package was built for another NumPy than the one installed. torch before 2.3 "
        "needs NumPy 1.",
        "python -m pip install 'numpy<2'   # or upgrade the packages that were built for NumPy 1",
        (
            *any_of(
                "compiled using NumPy 1.x cannot be run in",
                "_ARRAY_API not found",
                "numpy.dtype size changed",
                "numpy.ndarray size changed",
                "module compiled against API version",
                "module compiled against ABI version",
            ),
            *perhaps(
                "Numpy is not available",
                "multiarray failed to import",
                then="python-package-missing host-pythonpath-leaks-in",
            ),
            *perhaps(
                "No module named 'numpy.", line=r"numpy\._?core", then="host-pythonpath-leaks-in"
            ),
            *perhaps(
                "module 'numpy' has no attribute",
                line=r"'(float|int|bool|object|float_|Inf|NaN|dtypes|typeDict)'",
            ),
        ),
        check="`python -c 'import torch; torch.ones(1).numpy()'` fails, and numpy.__version__ is "
        "of another major than the package expects.",
        general=True,
    ),
    Kind(
        "torchvision-mismatch",
        "torchvision or torchaudio is not the build that goes with this torch, or with the code "
        "that imports it.",
        "Install torch, torchvision and torchaudio in one command, from one source, in releases "
        "that go together.",
        (
            *any_of(
                "operator torchvision::nms does not exist",
                "Couldn't load custom C++ ops",
                "No module named 'torchvision.transforms.functional_tensor'",
            ),
            Sign("were compiled with different CUDA", "(?i)torch(vision|audio)"),
            Sign("Could not run 'torchvision::", r"'CUDA' backend"),
            *perhaps(
                "partially initialized module 'torchvision' has no attribute 'extension'",
                "No such operator torchvision::",
                "Failed to load image Python extension",
            ),
        ),
        check="`pip list` shows different +cu suffixes, or `pip check` names the pair.",
    ),
    Kind(
        "source-tree-shadows-torch",
        "A folder or file named torch, such as a source checkout, is imported in place of the "
        "installed package.",
        "Start Python from another folder, or rename yours.",
        (
            *any_of(
                "Failed to load PyTorch C extensions",
                "It appears that PyTorch has loaded the `torch/_C` folder",
                "'torch' is not a package",
            ),
            *perhaps(
                "name '_C' is not defined",
                near=r"(?<!-packages)/torch/__init__\.py",
                then="torch-imported-twice",
            ),
            *perhaps(
                "No module named 'torch._C'",
                "No module named 'torch.version'",
                then="torch-install-broken",
            ),
        ),
        check="The traceback's torch/__init__.py is outside site-packages.",
    ),
    Kind(
        "torch-imported-twice",
        "torch was imported a second time in one process, after a failed import, an upgrade or a "
        "change to sys.modules. This is not the environment's fault.",
        "Restart the interpreter or the notebook's kernel, and import torch once.",
        (
            *perhaps("name '_C' is not defined", then="torch-install-broken"),
            *perhaps(
                "already has a docstring",
                "Only a single TORCH_LIBRARY can be used to register the namespace triton",
            ),
        ),
        check="`python -c 'import torch'` works in a new process.",
    ),
    Kind(
        "torch-install-broken",
        "torch's files are incomplete or of mixed releases, as after an interrupted install, or "
        "one by both pip and conda.",
        "Uninstall torch until none is left, delete its folder in site-packages, and install it "
        "again.",
        (
            *any_of(
                "file too short",
                "invalid ELF header",
                "ELF load command",
                "cannot read file data",
                line=r"-packages/(torch|nvidia|triton)/",
            ),
            *perhaps("libtorch_global_deps.so: cannot open", "Unable to find torch_shm_manager"),
            *perhaps("cannot import name", line=r"from 'torch[\w.]{0,60}' \(unknown location"),
        ),
        check="It works in a new environment with the same versions.",
    ),
    Kind(
        "device-plugin-broken",
        "A package has registered itself as a kind of device for torch, and can't be loaded. It "
        "may be gone, and have left its metadata behind.",
        "Uninstall it and delete its .egg-info folder, or: export TORCH_DEVICE_BACKEND_AUTOLOAD=0",
        (Sign("Failed to load the backend extension: "),),
        general=True,
    ),
    Kind(
        "dependency-version-skew",
        "A package that torch or the build imports is of a release that it does not work with.",
        "Run `pip check`, and install the releases that it asks for.",
        (
            Sign(
                "cannot import name",
                r"from '(typing_extensions|sympy|pkg_resources|setuptools|packaging|mpmath|"
                r"networkx|jinja2|markupsafe)\b",
            ),
            *any_of(
                "module 'distutils' has no attribute 'version'",
                "module 'mpmath' has no attribute",
                "module 'sympy' has no attribute",
            ),
        ),
        hints=(
            Hint(
                "pkg_resources|distutils",
                "Use an earlier setuptools, such as 69.5.1, or a later torch.",
            ),
        ),
        check="`pip check` names the package.",
        general=True,
    ),
    Kind(
        "no-wheel-for-platform",
        "There is no build of this package for this Python, system or CPU at the source that pip "
        "was given.",
        "Use a 64-bit Python that the release supports. A version with +cu in it needs PyTorch's "
        "own index.",
        (
            *any_of(
                "No matching distribution found for",
                "Could not find a version that satisfies the requirement",
                line=r"(for|requirement) (torch|triton|pytorch|nvidia-|xformers|flash)",
            ),
            *any_of(
                "is not a supported wheel on this platform",
                "doesn't have a source distribution or wheel for the current platform",
            ),
        ),
        general=True,
    ),
    Kind(
        "python-package-missing",
        "A package that torch or a build needs is not installed in this Python.",
        "Install it with `python -m pip install`, using the Python that runs the job.",
        (
            Sign(
                "No module named ",
                r"named '(numpy|sympy|filelock|jinja2|networkx|typing_extensions|mpmath|fsspec|"
                r"packaging|wheel|psutil|pybind11|ninja|distutils|pkg_resources|torchvision|"
                r"torchaudio|flash_attn|flashinfer|deepspeed|xformers|cupy|apex)'",
            ),
            *perhaps(
                "No module named ",
                line=r"named '(sympy|jinja2|networkx|mpmath|packaging|pkg_resources|setuptools)\.",
                then="dependency-version-skew",
            ),
        ),
        hints=(Hint("distutils|pkg_resources", "It comes with 'setuptools<81'."),),
        check="`python -m pip show NAME` finds nothing.",
        general=True,
    ),
)
