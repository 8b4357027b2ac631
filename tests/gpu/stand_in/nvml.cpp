// NVML, under the real nvidia-ml-py. A fault that a test sets is on the last card, so that every card must be read.

#include <cstdint>
#include <cstring>

#include "machine.h"

namespace {

// From nvml.h, which the image does not have.
enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6 };
struct FieldValue { uint32_t id, scope; int64_t timestamp, latency; int type, status; uint64_t value; };
struct FabricInfo { char cluster[16]; int status; uint32_t clique; uint8_t state; };
using Card = intptr_t;  // Its number plus one.

bool started = false;

long of(Card card, const char* name, long usual) {
    return card == card_count() || setting("ALL_FAULTY", 0) ? setting(name, usual) : usual;
}

// A negative setting is an error code in place of the value.
template <typename Value>
int answer(Value* place, Card card, const char* name, long usual) {
    long value = setting("READ_ERROR", 0) ? -setting("READ_ERROR", 0) : of(card, name, usual);
    if (value >= 0) *place = value;
    return !started ? UNINITIALIZED : value < 0 ? -value : SUCCESS;
}

}  // namespace

extern "C" {

int nvmlInit_v2() { started = true; return setting("NVML_ERROR", SUCCESS); }
int nvmlInit() { return nvmlInit_v2(); }
int nvmlInitWithFlags(unsigned) { return nvmlInit_v2(); }
int nvmlShutdown() { return SUCCESS; }
const char* nvmlErrorString(int) { return "Unknown Error"; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = card_count(); return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card* card) { *card = index + 1; return SUCCESS; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, Card* card) {
    for (*card = 1; *card <= card_count(); ++*card)
        if (bus_id(*card - 1) == id) return SUCCESS;
    return NOT_FOUND;
}
int nvmlDeviceGetMemoryInfo(Card, uint64_t* total_free_used) { total_free_used[0] = total_free_used[1] = 80ul << 30; return SUCCESS; }

int nvmlDeviceGetTotalEccErrors(Card card, int uncorrected, int lifetime, uint64_t* count) {
    // A healthy card has corrected errors, and old ones in rows that it has since remapped.
    return uncorrected && !lifetime ? answer(count, card, "ECC", 0) : answer(count, card, "HARMLESS", 7);
}
int nvmlDeviceGetMemoryErrorCounter(Card card, int uncorrected, int, int location, uint64_t* count) {
    return uncorrected && location == 7 ? answer(count, card, "SRAM", 0) : answer(count, card, "HARMLESS", 7);
}
int nvmlDeviceGetRemappedRows(Card card, unsigned* corrected, unsigned* uncorrected, unsigned* pending, unsigned* failed) {
    *corrected = *uncorrected = 1;
    *failed = of(card, "REMAP_FAILED", 0);
    return answer(pending, card, "REMAP_PENDING", 0);
}
int nvmlDeviceGetFieldValues(Card card, int count, FieldValue* fields) {
    for (FieldValue* field = fields; field < fields + count; field++)
        field->status = field->id == 230 ? answer(&field->value, card, "RECOVERY", 0) : NOT_SUPPORTED;
    return SUCCESS;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(Card card, uint64_t* reasons) { return answer(reasons, card, "THROTTLE", 0x5); }
int nvmlDeviceGetCurrPcieLinkWidth(Card card, unsigned* width) { return answer(width, card, "PCIE_WIDTH", 16); }
int nvmlDeviceGetMaxPcieLinkWidth(Card card, unsigned* width) { return answer(width, card, "PCIE_MAX_WIDTH", 16); }
int nvmlDeviceGetNvLinkState(Card card, unsigned link, unsigned* active) {
    long links = setting("NVLINKS", 12), up = 0;
    if (link >= links) return links ? INVALID_ARGUMENT : NOT_SUPPORTED;
    int status = answer(&up, card, "NVLINKS_UP", links);
    *active = link < up;
    return status;
}
int nvmlDeviceGetGpuFabricInfo(Card card, FabricInfo* fabric) {
    fabric->status = of(card, "FABRIC_STATUS", SUCCESS);
    return answer(&fabric->state, card, "FABRIC_STATE", 3);
}
}
