// CUDA's driver and runtime, as far as torch and Triton ask. Device memory is host memory, and all work is done at once.
// build.sh adds every other function, kernel launches among them, as one that does nothing.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <sstream>
#include <vector>

#include "machine.h"

namespace {

const size_t MEMORY = 80ul << 30;
std::vector<int> visible;
thread_local int current = 0;
pid_t started_by = 0;

template <typename Handle>
Handle new_handle() { return reinterpret_cast<Handle>(new char); }

// As the real driver does, it reads its variable once, and does not work in a process forked after that.
int start() {
    if (int error = setting("INIT_ERROR", 0)) return error;
    if (!started_by) {
        started_by = getpid();
        const char* chosen = getenv("CUDA_VISIBLE_DEVICES");
        std::istringstream entries(chosen ? chosen : "0,1,2,3,4,5,6,7");
        for (int card; entries >> card && card >= 0 && card < card_count(); entries.ignore()) visible.push_back(card);
    }
    return started_by != getpid() ? CUDA_ERROR_NOT_INITIALIZED : visible.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

// The two APIs number their attributes alike.
int attribute(int which) {
    switch (which) {
    case cudaDevAttrComputeMode: return setting("EXCLUSIVE", 0) ? cudaComputeModeExclusiveProcess : 0;
    case cudaDevAttrComputeCapabilityMajor: return setting("SM", 80) / 10;
    case cudaDevAttrComputeCapabilityMinor: return setting("SM", 80) % 10;
    case cudaDevAttrMaxThreadsPerBlock: return 1024;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMultiProcessorCount: return 108;
    case cudaDevAttrMaxRegistersPerBlock: return 65536;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 166912;
    case cudaDevAttrClockRate: case cudaDevAttrMemoryClockRate: return 1410000;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    default: return 0;
    }
}

cudaError_t allocate(void** memory, size_t size) {
    return posix_memalign(memory, 4096, size) ? cudaErrorMemoryAllocation : cudaSuccess;
}

}  // namespace

int current_card() { return visible.at(current); }

extern "C" {

CUresult cuInit(unsigned) { return CUresult(start()); }
CUresult cuDriverGetVersion(int* version) { *version = setting("DRIVER_CUDA", CUDA_VERSION); return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int index) { *device = index; return CUresult(start()); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) { *value = attribute(which); return CUDA_SUCCESS; }
CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) { snprintf(id, size, "%s", bus_id(visible.at(device)).c_str()); return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) { *flags = 0; *active = 1; return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { *context = CUcontext(&visible); return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { *device = current; return CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult error, const char** name) { *name = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : nullptr; return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }
CUresult cuModuleLoad(CUmodule* module, const char*) { *module = new_handle<CUmodule>(); return CUDA_SUCCESS; }
CUresult cuModuleLoadData(CUmodule* module, const void*) { *module = new_handle<CUmodule>(); return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { *function = new_handle<CUfunction>(); return CUDA_SUCCESS; }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) { *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0; return CUDA_SUCCESS; }
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute, CUdeviceptr pointer) { *(CUdeviceptr*)value = pointer; return CUDA_SUCCESS; }

cudaError_t cudaDriverGetVersion(int* version) { return cudaError_t(cuDriverGetVersion(version)); }
cudaError_t cudaGetDeviceCount(int* count) { int error = start(); *count = error ? 0 : visible.size(); return cudaError_t(error); }
cudaError_t cudaGetDevice(int* device) { *device = current; return cudaError_t(start()); }
cudaError_t cudaSetDevice(int device) {
    if (int error = start()) return cudaError_t(error);
    if (device < 0 || device >= int(visible.size())) return cudaErrorInvalidDevice;
    current = device;
    return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) { *value = attribute(which); return cudaSuccess; }
cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) { return cudaError_t(cuDeviceGetPCIBusId(id, size, device)); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { *can = 1; return cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { *least = 0; *greatest = -5; return cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int device) {
    *card = {};
    snprintf(card->name, sizeof card->name, "%s", getenv("STAND_IN_NAME"));
    card->uuid.bytes[0] = 1 + visible.at(device);
    card->major = attribute(cudaDevAttrComputeCapabilityMajor);
    card->minor = attribute(cudaDevAttrComputeCapabilityMinor);
    card->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
    card->totalGlobalMem = MEMORY;
    card->warpSize = 32;
    card->l2CacheSize = 1 << 20;
    card->maxThreadsPerBlock = card->maxThreadsDim[0] = card->maxThreadsDim[1] = 1024;
    card->maxThreadsPerMultiProcessor = 2048;
    card->regsPerMultiprocessor = card->maxGridSize[0] = card->maxGridSize[1] = card->maxGridSize[2] = 65536;
    card->sharedMemPerBlock = card->sharedMemPerBlockOptin = card->sharedMemPerMultiprocessor = 166912;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t size) { return allocate(memory, size); }
cudaError_t cudaHostAlloc(void** memory, size_t size, unsigned) { return allocate(memory, size); }
cudaError_t cudaFree(void* memory) { free(memory); return cudaSuccess; }
cudaError_t cudaFreeHost(void* memory) { free(memory); return cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t* left, size_t* total) { *left = setting("FREE", MEMORY); *total = MEMORY; return cudaSuccess; }
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) { memmove(to, from, size); return cudaSuccess; }
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t) { return cudaMemcpy(to, from, size, kind); }
cudaError_t cudaMemsetAsync(void* memory, int byte, size_t size, cudaStream_t) { memset(memory, byte, size); return cudaSuccess; }
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void*) { *found = {}; return cudaSuccess; }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { *stream = new_handle<cudaStream_t>(); return cudaSuccess; }
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) { *status = cudaStreamCaptureStatusNone; return cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { *event = new_handle<cudaEvent_t>(); return cudaSuccess; }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) { *milliseconds = 50; return cudaSuccess; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long, cudaDriverEntryPointQueryResult* found) {
    *function = dlsym(RTLD_DEFAULT, name);
    if (found) *found = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}
}

// Its later arguments differ between releases.
extern "C" cudaError_t capture_info(cudaStream_t stream, cudaStreamCaptureStatus* status) asm("cudaStreamGetCaptureInfo");
cudaError_t capture_info(cudaStream_t stream, cudaStreamCaptureStatus* status) { return cudaStreamIsCapturing(stream, status); }
