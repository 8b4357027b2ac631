// NCCL under torch's real process group. The data really moves: each message is a file in /dev/shm.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <functional>
#include <random>
#include <vector>

#include "machine.h"

int current_card();

struct ncclComm {
    std::string id;
    int rank, count, splits = 0;
    std::vector<int> sent = std::vector<int>(count), received = std::vector<int>(count);

    std::string path(int from, int to, int number) {
        return "/dev/shm/nccl-" + id + "-" + std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number);
    }

    void send(int to, const void* data, size_t size) {
        std::string name = path(rank, to, sent.at(to)++);
        std::ofstream(name + "~").write((const char*)data, size);
        rename((name + "~").c_str(), name.c_str());
    }

    // Waits for ever, as NCCL does. Ranks that disagree on a size would corrupt memory there, and abort here.
    void receive(int from, size_t size, std::function<void(const void*)> use) {
        std::string name = path(from, rank, received.at(from)++);
        int file;
        while ((file = open(name.c_str(), O_RDONLY)) < 0) usleep(200);
        if (size_t(lseek(file, 0, SEEK_END)) != size) abort();
        void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
        if (size) use(data);
        munmap(data, size);
        close(file);
        unlink(name.c_str());
    }

    void receive_into(int from, void* place, size_t size) {
        receive(from, size, [&](const void* data) { memcpy(place, data, size); });
    }
};

namespace {

size_t width(ncclDataType_t type) {
    switch (type) {
    case ncclInt8: case ncclUint8: return 1;
    case ncclFloat16: case ncclBfloat16: return 2;
    case ncclInt32: case ncclUint32: case ncclFloat32: return 4;
    default: return 8;
    }
}

template <typename Stored, typename Exact = Stored>
void combine(void* total, const void* more, size_t count, ncclRedOp_t op, int divisor) {
    auto each = [&](auto function) {
        std::transform((Stored*)total, (Stored*)total + count, (const Stored*)more, (Stored*)total,
                       [&](Stored a, Stored b) { return Stored(function(Exact(a), Exact(b))); });
    };
    if (op == ncclMax) each([](Exact a, Exact b) { return std::max(a, b); });
    else if (op == ncclMin) each([](Exact a, Exact b) { return std::min(a, b); });
    else if (op == ncclSum || op == ncclAvg) each([&](Exact a, Exact b) { return (a + b) / divisor; });
    else abort();
}

// Adds every other rank's message to `total`, which holds this rank's own.
void reduce(ncclComm_t comm, void* total, size_t count, ncclDataType_t type, ncclRedOp_t op) {
    auto function = type == ncclFloat32 ? combine<float> : type == ncclFloat64 ? combine<double>
        : type == ncclFloat16 ? combine<__half, float> : type == ncclBfloat16 ? combine<__nv_bfloat16, float>
        : width(type) == 8 ? combine<int64_t> : width(type) == 4 ? combine<int32_t> : combine<uint8_t>;
    for (int step = 1; step < comm->count; step++) {
        int divisor = op == ncclAvg && step == comm->count - 1 ? comm->count : 1;
        comm->receive((comm->rank + step) % comm->count, count * width(type),
                      [&](const void* more) { function(total, more, count, op, divisor); });
    }
}

// Within a group, every send comes before any receive.
thread_local int group_depth = 0;
thread_local std::vector<std::function<void()>> waiting;

std::string variable(const char* name) { return getenv(name) ? getenv(name) : ""; }

void log_network() {
    std::string file = variable("NCCL_DEBUG_FILE");
    if (size_t at = file.find("%p"); at != std::string::npos) file.replace(at, 2, std::to_string(getpid()));
    if (variable("NCCL_DEBUG") == "INFO") std::ofstream(file) << "node:1:1 [0] NCCL INFO Using network Socket\n";
}

}  // namespace

// Later releases repeat each collective with one more argument, which these ignore.
#define ALSO_WITH_CONFIG(name) asm(".globl " #name "Config\n.set " #name "Config, " #name)

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    *id = {};
    snprintf(id->internal, sizeof id->internal, "%x", std::random_device()());
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int count, ncclUniqueId id, int rank) {
    *comm = new ncclComm{id.internal, rank, count};
    log_network();
    // NCCL refuses two ranks on one card of one host.
    std::vector<size_t> places(count);
    size_t own = std::hash<std::string>()(variable("NCCL_HOSTID") + bus_id(current_card()));
    ncclAllGather(&own, places.data(), 1, ncclUint64, *comm, nullptr);
    return std::count(places.begin(), places.end(), own) > 1 ? ncclInvalidUsage : ncclSuccess;
}
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int count, ncclUniqueId id, int rank, ncclConfig_t*) { return ncclCommInitRank(comm, count, id, rank); }
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* part, ncclConfig_t*) {
    std::vector<std::array<int, 3>> members(comm->count);
    std::array<int, 3> own{color, key, comm->rank};
    ncclAllGather(&own, members.data(), own.size(), ncclInt32, comm, nullptr);
    int count = 0, rank = 0;
    for (auto& member : members) count += member[0] == color, rank += member[0] == color && member < own;
    std::string id = comm->id + "." + std::to_string(comm->splits++) + "." + std::to_string(color);
    *part = color == NCCL_SPLIT_NOCOLOR ? nullptr : new ncclComm{id, rank, count};
    return ncclSuccess;
}
ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommAbort(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommRegister(const ncclComm_t, void* memory, size_t, void** handle) { *handle = memory; return ncclSuccess; }
ncclResult_t ncclCommDeregister(const ncclComm_t, void*) { return ncclSuccess; }
ncclResult_t ncclCommCount(const ncclComm_t comm, int* count) { *count = comm->count; return ncclSuccess; }
ncclResult_t ncclCommUserRank(const ncclComm_t comm, int* rank) { *rank = comm->rank; return ncclSuccess; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) { *error = ncclSuccess; return ncclSuccess; }

ncclResult_t ncclGroupStart() { group_depth++; return ncclSuccess; }
ncclResult_t ncclGroupEnd() {
    if (--group_depth) return ncclSuccess;
    for (auto& receive : waiting) receive();
    waiting.clear();
    return ncclSuccess;
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int to, ncclComm_t comm, cudaStream_t) {
    comm->send(to, data, count * width(type));
    return ncclSuccess;
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int from, ncclComm_t comm, cudaStream_t) {
    ncclGroupStart();
    waiting.push_back([=] { comm->receive_into(from, data, count * width(type)); });
    return ncclGroupEnd();
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t) {
    if (comm->rank == root)
        for (int to = 0; to < comm->count; to++) comm->send(to, in, count * width(type));
    comm->receive_into(root, out, count * width(type));
    return ncclSuccess;
}
ALSO_WITH_CONFIG(ncclBroadcast);

ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
    return ncclBroadcast(data, data, count, type, root, comm, stream);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    if (comm->rank != root) return ncclSend(in, count, type, root, comm, stream);
    memmove(out, in, count * width(type));
    reduce(comm, out, count, type, op);
    return ncclSuccess;
}
ALSO_WITH_CONFIG(ncclReduce);

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t) {
    for (int to = 0; to < comm->count; to++)
        if (to != comm->rank) comm->send(to, in, count * width(type));
    memmove(out, in, count * width(type));
    reduce(comm, out, count, type, op);
    return ncclSuccess;
}
ALSO_WITH_CONFIG(ncclAllReduce);

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    for (int root = 0; root < comm->count; root++) ncclReduce((const char*)in + root * count * width(type), out, count, type, op, root, comm, stream);
    return ncclSuccess;
}
ALSO_WITH_CONFIG(ncclReduceScatter);

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
    for (int root = 0; root < comm->count; root++) ncclBroadcast(in, (char*)out + root * count * width(type), count, type, root, comm, stream);
    return ncclSuccess;
}
ALSO_WITH_CONFIG(ncclAllGather);

ncclResult_t ncclAlltoAll(const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t) {
    size_t size = count * width(type);
    for (int to = 0; to < comm->count; to++) comm->send(to, (const char*)in + to * size, size);
    for (int from = 0; from < comm->count; from++) comm->receive_into(from, (char*)out + from * size, size);
    return ncclSuccess;
}
ALSO_WITH_CONFIG(ncclAlltoAll);
}
