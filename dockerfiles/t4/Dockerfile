# DeepSpeed 0.20.3 on torch 2.16.0, CUDA 13.2 and Python 3.12, for t4 (x86_64).
# Needs NVIDIA driver 580.65.06 or later. Rendered by envforge from its lock; building it does not need envforge:
#
#     docker build .
#
# Behind a proxy that re-signs TLS, add `--secret id=ca,src=BUNDLE.pem`. For mirrors, see build/online.sh.
# Building proves nothing about the image: `envforge validate IMAGE` does.

ARG BASE_IMAGE=debian:12-slim
# Runs the installers and is thrown away. It must have apt and Python 3.10 or later.
ARG INSTALLER_IMAGE=${BASE_IMAGE}


FROM ${INSTALLER_IMAGE} AS installers
COPY build/online.sh build/bootstrap.sh build/installers.txt /installers/
RUN --mount=type=secret,id=ca --mount=type=secret,id=indexes \
    sh /installers/online.sh sh /installers/bootstrap.sh
COPY build/install-wheels.sh build/trim.py build/unused.txt build/stripped.txt /installers/


# Python, gcc 13, libaio and the RDMA libraries, from conda-forge.
FROM installers AS conda
COPY build/install_conda.py packages/conda.txt /tmp/
RUN --mount=type=secret,id=ca --mount=type=secret,id=indexes \
    PYTHONPATH=/installers sh /installers/online.sh python3 /tmp/install_conda.py /tmp/conda.txt /opt/envforge


# Layers run from what changes least to what changes most. Nothing in this stage depends on the GPU family.
FROM ${BASE_IMAGE} AS stack
RUN --mount=from=conda,source=/opt/envforge,target=/tmp/conda --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    /tmp/conda/bin/python -BS /tmp/repeatable.py \
    sh -c 'mkdir -p /opt/envforge && cp -a /tmp/conda/. /opt/envforge'
ENV PATH=/opt/envforge/bin:/opt/cuda/bin:/usr/local/nvidia/bin:${PATH} \
    CUDA_HOME=/opt/cuda

# cuDNN.
RUN --mount=from=installers,source=/installers,target=/installers --mount=source=packages/cudnn.txt,target=/tmp/packages/cudnn.txt \
    --mount=type=secret,id=ca --mount=type=secret,id=indexes --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    sh /installers/install-wheels.sh /tmp/packages/cudnn.txt

# Dense and structured-sparse linear algebra.
RUN --mount=from=installers,source=/installers,target=/installers --mount=source=packages/cublas.txt,target=/tmp/packages/cublas.txt \
    --mount=type=secret,id=ca --mount=type=secret,id=indexes --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    sh /installers/install-wheels.sh /tmp/packages/cublas.txt

# Solvers, sparse algebra and FFT.
RUN --mount=from=installers,source=/installers,target=/installers --mount=source=packages/solvers.txt,target=/tmp/packages/solvers.txt \
    --mount=type=secret,id=ca --mount=type=secret,id=indexes --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    sh /installers/install-wheels.sh /tmp/packages/solvers.txt

# Collectives: the only NCCL in the image.
RUN --mount=from=installers,source=/installers,target=/installers --mount=source=packages/nccl.txt,target=/tmp/packages/nccl.txt \
    --mount=type=secret,id=ca --mount=type=secret,id=indexes --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    sh /installers/install-wheels.sh /tmp/packages/nccl.txt

# The rest of CUDA.
RUN --mount=from=installers,source=/installers,target=/installers --mount=source=packages/cuda.txt,target=/tmp/packages/cuda.txt \
    --mount=type=secret,id=ca --mount=type=secret,id=indexes --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    sh /installers/install-wheels.sh /tmp/packages/cuda.txt

# Triton.
RUN --mount=from=installers,source=/installers,target=/installers --mount=source=packages/triton.txt,target=/tmp/packages/triton.txt \
    --mount=type=secret,id=ca --mount=type=secret,id=indexes --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    sh /installers/install-wheels.sh /tmp/packages/triton.txt

# torch.
RUN --mount=from=installers,source=/installers,target=/installers --mount=source=packages/torch.txt,target=/tmp/packages/torch.txt \
    --mount=type=secret,id=ca --mount=type=secret,id=indexes --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    sh /installers/install-wheels.sh /tmp/packages/torch.txt

# What torch and DeepSpeed import, and the tools that build extensions.
RUN --mount=from=installers,source=/installers,target=/installers --mount=source=packages/dependencies.txt,target=/tmp/packages/dependencies.txt \
    --mount=type=secret,id=ca --mount=type=secret,id=indexes --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    sh /installers/install-wheels.sh /tmp/packages/dependencies.txt

# Makes one toolkit of nvcc and torch's own CUDA libraries, and tells gcc and the loader where things are.
RUN --mount=source=build/link_toolchain.py,target=/tmp/link_toolchain.py --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    python /tmp/link_toolchain.py --nvcc wheels

# Certificates, an account for any user id, and folders that any user can write.
RUN --mount=source=build/prepare_system.py,target=/tmp/prepare_system.py --mount=source=build/any_user.c,target=/tmp/any_user.c \
    --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py python /tmp/prepare_system.py


FROM stack AS ops
RUN --mount=from=installers,source=/installers,target=/installers --mount=source=packages/deepspeed.txt,target=/tmp/packages/deepspeed.txt \
    --mount=type=secret,id=ca --mount=type=secret,id=indexes \
    sh /installers/online.sh pip download --no-deps --no-build-isolation --require-hashes --dest /sdist \
        --requirement /tmp/packages/deepspeed.txt
# Without DS_ACCELERATOR, a build with no GPU is recorded as a CPU build, and GPU hosts then ignore its ops.
# The cache lets a build for another GPU family compile only the CUDA files. Its id covers the compilers and headers.
RUN --mount=source=build/build_deepspeed.py,target=/tmp/build_deepspeed.py \
    --mount=source=build/compile_together.py,target=/tmp/compile_together.py \
    --mount=source=build/compiling.py,target=/tmp/compiling.py --mount=type=secret,id=jobs --mount=type=secret,id=afresh \
    --mount=type=cache,id=envforge-e74749e22414581c,target=/var/cache/compiled,sharing=locked \
    PYTHONHASHSEED=0 DS_ACCELERATOR=cuda TORCH_CUDA_ARCH_LIST="7.5" \
    python /tmp/build_deepspeed.py --sdist /sdist/*.tar.gz --output /wheels --march x86-64-v3 --simd __AVX256__ \
        --op fused_adam=DS_BUILD_FUSED_ADAM \
        --op fused_lamb=DS_BUILD_FUSED_LAMB \
        --op fused_lion=DS_BUILD_FUSED_LION \
        --op cpu_adam=DS_BUILD_CPU_ADAM \
        --op cpu_lion=DS_BUILD_CPU_LION \
        --op cpu_adagrad=DS_BUILD_CPU_ADAGRAD \
        --op async_io=DS_BUILD_AIO


FROM stack AS image
RUN --mount=from=ops,source=/wheels,target=/tmp/wheels --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py \
    pip install --isolated --no-cache-dir --no-compile --no-index --no-deps --find-links /tmp/wheels deepspeed

# NVIDIA's container runtime reads the NVIDIA_ variables. GKE mounts the driver at /usr/local/nvidia instead.
ENV NVIDIA_VISIBLE_DEVICES="all" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0" \
    LD_LIBRARY_PATH="/usr/local/nvidia/lib:/usr/local/nvidia/lib64" \
    TORCH_CUDA_ARCH_LIST="7.5" \
    PYTHONNOUSERSITE="1" \
    LANG="C.UTF-8"
WORKDIR /workspace
ENTRYPOINT ["/bin/bash", "/opt/envforge/share/envforge/enter.sh"]
CMD ["bash"]

# The lock, pip's guard against replacing the stack, the login shell's PATH and the start-up settings.
RUN --mount=source=rootfs,target=/tmp/rootfs --mount=source=build/repeatable.py,target=/tmp/repeatable.py \
    python -BS /tmp/repeatable.py cp -RP /tmp/rootfs/. /
ENV UV_CONSTRAINT=/opt/envforge/share/envforge/constraints.txt
LABEL org.opencontainers.image.title="DeepSpeed training environment" \
      org.opencontainers.image.description="DeepSpeed 0.20.3 on torch 2.16.0 and CUDA 13.2, for t4" \
      org.opencontainers.image.version="t4-torch2.16.0-cu132-ds0.20.3" \
      org.opencontainers.image.base.name="debian:12-slim" \
      envforge.version="0.1.0" \
      envforge.lock="/opt/envforge/share/envforge/envforge.lock" \
      envforge.lock.sha256="f9789f2531589d91b7640cd8999391f80ec90f36eefa58023f38c30c54be4ca6" \
      envforge.toolchain="e74749e22414581c" \
      envforge.caches="/var/cache/envforge" \
      envforge.gpus="t4" \
      envforge.archs="7.5" \
      envforge.min-driver="580.65.06" \
      envforge.python="3.12" \
      envforge.torch="2.16.0" \
      envforge.cuda="13.2" \
      envforge.nccl="2.32.3" \
      envforge.deepspeed="0.20.3"
