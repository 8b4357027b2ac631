#!/bin/sh
# Usage: build.sh FOLDER
# Runs in an image. Compiles the stand-in libraries against that image's own CUDA and NCCL headers.
set -eu
cd "$(dirname "$0")"
mkdir -p "$1"

# Weak, so that what is written by hand wins. Those that work with no GPU are left to the real libraries.
{
    nm -D --defined-only "$CUDA_HOME/lib64/libcudart.so" | awk '{ print $3 }'
    sed -n 's/^CUresult CUDAAPI \(cu[A-Za-z0-9_]*\).*/\1/p; s/^ *#define cu[A-Za-z0-9]* .*\(cu[A-Za-z0-9]*_v[0-9]\).*/\1/p' \
        "$CUDA_HOME/include/cuda.h"
} | sed 's/@.*//' | grep -E '^(cu|__cuda(Get|Launch)Kernel)' |
    grep -vE '^cuda(GetErrorName|GetErrorString|RuntimeGetVersion)$' |
    sort -u | sed 's/.*/__attribute__((weak)) int &(void) { return 0; }/' >"$1/nothing.c"
gcc -c -fPIC "$1/nothing.c" -o "$1/nothing.o"

compile() { g++ -std=c++17 -O3 -shared -fPIC -static-libstdc++ -Wl,--exclude-libs,ALL "-I$CUDA_HOME/include" "$@"; }
compile cuda.cpp nccl.cpp "$1/nothing.o" -ldl -Wl,-soname,libcuda.so.1 -o "$1/libcuda.so.1"
compile nvml.cpp -Wl,-soname,libnvidia-ml.so.1 -o "$1/libnvidia-ml.so.1"
ln -sf libcuda.so.1 "$1/libcuda.so"
printf '#!/bin/sh\necho 999.99.99\n' >"$1/nvidia-smi"
chmod +x "$1/nvidia-smi"
