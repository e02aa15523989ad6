# Every variant is built from this file. `torchkiln build` supplies the context and the arguments,
# from matrix.yaml and recipes/. It keeps to what BuildKit 0.8 and Podman 4.3 both understand.
#
# The secrets `network` and `ca` carry the host's proxy, mirrors and CA bundle. Scripts are
# bind-mounted, so that they leave no layer and a change redoes only the steps from theirs on.
# Each step has an _INPUTS argument, a hash of what it mounts: Podman's cache would not notice.
ARG BASE_IMAGE
# With `--base`, both of these are `on-own-base`.
ARG SYSTEM=bootstrapped
ARG BOTTOM=scratch

# BASE_IMAGE only downloads. No file of it reaches the image, so any Debian of that release will do.
FROM --platform=${BUILDPLATFORM} ${BASE_IMAGE} AS debs
ARG GCC
ARG DEBIAN_ARCH
ARG LOCKED
ARG DEBS_INPUTS
RUN --mount=type=bind,source=scripts/debian,target=/tmp/build/debian \
    --mount=type=bind,source=debian-packages.txt,target=/tmp/build/debian-packages.txt \
    --mount=type=bind,source=system.lock,target=/tmp/build/system.lock \
    --mount=type=bind,source=scripts/use-host-network.sh,target=/tmp/build/use-host-network.sh \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    bash /tmp/build/debian/fetch.sh /debs && bash /tmp/build/debian/unpack.sh /debs /essential

FROM scratch AS bootstrapped
COPY --from=debs /essential /
ARG GCC
# The lock is mounted only so that it counts among this step's inputs.
ARG BOOTSTRAP_INPUTS
RUN --mount=type=bind,source=scripts/debian,target=/tmp/build/debian \
    --mount=type=bind,source=system.lock,target=/tmp/build/system.lock \
    --mount=type=bind,from=debs,source=/debs,target=/tmp/build/debs \
    ["/bin/bash", "/tmp/build/debian/bootstrap.sh"]

FROM ${BASE_IMAGE} AS on-own-base
USER root
ARG GCC
ARG OWN_BASE_INPUTS
RUN --mount=type=bind,source=scripts/debian,target=/tmp/build/debian \
    --mount=type=bind,source=debian-packages.txt,target=/tmp/build/debian-packages.txt \
    --mount=type=bind,source=scripts/use-host-network.sh,target=/tmp/build/use-host-network.sh \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    bash /tmp/build/debian/install-current.sh

FROM ${SYSTEM} AS stack
ENV PATH=/opt/python/bin:/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENV CUDA_HOME=/usr/local/cuda
ARG BOTTOM
ARG DEBIAN_ARCH
ARG STACK_LOCKED
ARG STACK_INPUTS
RUN --mount=type=bind,source=scripts/stack,target=/tmp/build/stack \
    --mount=type=bind,source=scripts/debian,target=/tmp/build/debian \
    --mount=type=bind,source=tools.tar,target=/tmp/build/tools.tar \
    --mount=type=bind,source=locks,target=/tmp/build/locks \
    --mount=type=bind,source=scripts/use-host-network.sh,target=/tmp/build/use-host-network.sh \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    LOCKED=${STACK_LOCKED} bash /tmp/build/stack/install.sh

# What changes least comes first: Docker pulls again every layer above one that has changed.
FROM ${BOTTOM} AS image
COPY --from=stack /layers/cuda /
COPY --from=stack /layers/cublas /
COPY --from=stack /layers/cudnn /
COPY --from=stack /layers/torch /
COPY --from=stack /layers/triton /
COPY --from=stack /layers/python /
COPY --from=stack /layers/debian /

# Under Apptainer and Pyxis, ENV beats a user's `export`: it holds only what nobody wants changed.
# /usr/local/nvidia is where GKE mounts the driver. /.local is where pip installs for an unknown uid.
ENV PATH=/opt/python/bin:/usr/local/cuda/bin:/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/.local/bin
ENV CUDA_HOME=/usr/local/cuda

# Enroot's default capability leaves libcuda out. Any driver of the same CUDA major will do.
# NVIDIA_VISIBLE_DEVICES stays unset: where `nvidia` is the default runtime, `all` would hand every
# GPU to a pod that asked for none, and under Pyxis any value would override the job's own.
ARG CUDA_MAJOR
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV NVIDIA_REQUIRE_CUDA="cuda>=${CUDA_MAJOR}.0"
# A host's PYTHONHOME kills Python before any hook runs. Empty means unset, and keeps it out.
ENV PYTHONHOME=""
# Enroot's PyTorch hook looks for this, and then turns Slurm's variables into RANK and WORLD_SIZE.
ARG TORCH
ENV PYTORCH_VERSION=${TORCH}
# torch 2.16 would run the ccache that it finds, with settings that can give a stale object.
ENV TORCH_NO_COMPILER_WRAPPER=1

ARG BASE_ENV_NAMES
ARG CORE_INPUTS
RUN --mount=type=bind,source=scripts/install-core.sh,target=/tmp/build/install-core.sh \
    --mount=type=bind,source=scripts/record-reads.py,target=/tmp/build/record-reads.py \
    --mount=type=bind,source=files,target=/tmp/build/files \
    --mount=type=bind,source=variant.json,target=/tmp/build/variant.json \
    --mount=type=bind,source=torchkiln_core,target=/tmp/build/torchkiln_core \
    bash /tmp/build/install-core.sh \
    && torchkiln seal PATH CUDA_HOME PYTHONHOME NVIDIA_DRIVER_CAPABILITIES NVIDIA_REQUIRE_CUDA \
    PYTORCH_VERSION TORCH_NO_COMPILER_WRAPPER ${BASE_ENV_NAMES}

ARG VARIANT
ARG TORCHKILN_VERSION
ARG TRITON
ARG PYTHON
ARG CUDA
LABEL org.opencontainers.image.title="torchkiln" \
      org.opencontainers.image.description="torch ${TORCH} for CUDA ${CUDA}, with all that torch.compile needs" \
      org.opencontainers.image.version="${TORCH}-${VARIANT}" \
      org.opencontainers.image.licenses="MIT AND BSD-3-Clause AND LicenseRef-NVIDIA-CUDA-EULA AND LicenseRef-Debian" \
      torchkiln.variant="${VARIANT}" \
      torchkiln.version="${TORCHKILN_VERSION}" \
      torchkiln.torch="${TORCH}" \
      torchkiln.triton="${TRITON}" \
      torchkiln.python="${PYTHON}" \
      torchkiln.cuda="${CUDA}"

VOLUME /cache
CMD ["bash"]

# A project's packages, or those of `--with`. Here BASE_IMAGE is the variant's own image.
# The secret `project` has the logins for its indexes. The cache keeps downloads and built wheels.
FROM ${BASE_IMAGE} AS packages
ARG GCC
ARG APT_INPUTS
RUN --mount=type=bind,source=scripts/debian,target=/tmp/build/debian \
    --mount=type=bind,source=scripts/use-host-network.sh,target=/tmp/build/use-host-network.sh \
    --mount=type=bind,source=project/debian-packages.txt,target=/tmp/build/debian-packages.txt \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    [ ! -s /tmp/build/debian-packages.txt ] || bash /tmp/build/debian/install-current.sh

ARG RELEASED_INPUTS
RUN --mount=type=bind,source=scripts/project,target=/tmp/build/project \
    --mount=type=bind,source=scripts/use-host-network.sh,target=/tmp/build/use-host-network.sh \
    --mount=type=bind,source=project/released.json,target=/tmp/build/released.json \
    --mount=type=bind,source=project/files,target=/tmp/build/files \
    --mount=type=cache,id=torchkiln,target=/tmp/build/cache,sharing=locked \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    --mount=type=secret,id=project --mount=type=secret,id=netrc \
    bash /tmp/build/project/install.sh install_released.py

ARG LOCAL_INPUTS
RUN --mount=type=bind,source=scripts/project,target=/tmp/build/project \
    --mount=type=bind,source=scripts/use-host-network.sh,target=/tmp/build/use-host-network.sh \
    --mount=type=bind,source=project/local.json,target=/tmp/build/local.json \
    --mount=type=bind,source=project/code,target=/tmp/build/code \
    --mount=type=bind,source=project/git,target=/tmp/build/git \
    --mount=type=cache,id=torchkiln,target=/tmp/build/cache,sharing=locked \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    --mount=type=secret,id=project --mount=type=secret,id=netrc \
    bash /tmp/build/project/install.sh install_local.py \
    && echo "==> writing the manifest" \
    && python -B -c 'from torchkiln_core.image import stack; stack.record()' && torchkiln seal

# Its code. Here BASE_IMAGE is the stage above, which is built only when the packages change.
FROM ${BASE_IMAGE} AS code
COPY project/code/app /app
COPY project/code/opt/torchkiln/local /opt/torchkiln/local
# The record of builds depends on what was built earlier, and so would change the content digest.
RUN rm -f /opt/torchkiln/local/builds.json \
    && torchkiln seal --only /app --only /opt/torchkiln/local
ARG FOLDER
WORKDIR ${FOLDER}
