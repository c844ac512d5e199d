/* A stand-in for NVML and the CUDA driver of one machine, whose GPUs are in bus order below. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, LOST = 15, BOARDS = 5 };

typedef struct { const char *name; int id, gib, major, minor, compute_mode, is_split, is_instance; } Device;

static Device devices[] = {
    {"Quadro P620", 0x11, 2, 6, 1},
    {"NVIDIA H100", 0x22, 80, 9, 0, .compute_mode = 3},
    {"NVIDIA L4", 0x33, 24, 8, 9, .compute_mode = 2},
    {"NVIDIA A100", 0x44, 40, 8, 0, .is_split = 1},
    {NULL}, /* fallen off the bus */
    {"NVIDIA A100 MIG 3g.20gb", 0x55, 20, 8, 0, .is_instance = 1},
    {"NVIDIA A100 MIG 1g.5gb", 0x66, 5, 8, 0, .is_instance = 1},
};

static void write_uuid(Device *it, char *text) {
    text += sprintf(text, it->is_instance ? "MIG" : "GPU");
    for (int i = 0; i < 16; i++) text += sprintf(text, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%x" : "%x", it->id);
}

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "580.65.06"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = BOARDS; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **it) { *it = devices + index; return (*it)->name ? 0 : LOST; }
int nvmlDeviceGetUUID(Device *it, char *text, unsigned size) { write_uuid(it, text); return 0; }
int nvmlDeviceGetName(Device *it, char *text, unsigned size) { strcpy(text, it->name); return 0; }
int nvmlDeviceGetComputeMode(Device *it, int *mode) { *mode = it->compute_mode; return 0; }
int nvmlDeviceGetMaxMigDeviceCount(Device *it, unsigned *count) { *count = 7; return 0; }
int nvmlDeviceGetMemoryInfo(Device *it, unsigned long long *memory) {
    *memory = (unsigned long long)it->gib << 30;
    return it->is_split ? NO_PERMISSION : 0;
}
int nvmlDeviceGetCudaComputeCapability(Device *it, int *major, int *minor) {
    *major = it->major, *minor = it->minor;
    return it->is_instance ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetMigMode(Device *it, unsigned *current, unsigned *pending) {
    *current = it->is_split, *pending = 1;
    return it->major < 8 ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetMigDeviceHandleByIndex(Device *it, unsigned place, Device **instance) {
    *instance = devices + BOARDS + (place > 0);
    return place == 0 || place == 2 ? 0 : NOT_FOUND;
}
int nvmlDeviceGetDriverModel(Device *it, int *current, int *pending) {
    *current = *pending = it != devices;
    return getenv("FAKE_WINDOWS") ? 0 : NOT_SUPPORTED;
}

/* CUDA shows the one device that CUDA_VISIBLE_DEVICES names, by its index or its whole UUID. */
static Device *shown;

int cuInit(unsigned flags) {
    const char *word = getenv("CUDA_VISIBLE_DEVICES"), *order = getenv("CUDA_DEVICE_ORDER");
    int fastest_first[] = {1, 0, 2, 5}, by_bus[] = {0, 1, 2, 5};
    char uuid[41];
    if (*word >= '0' && *word <= '3') shown = devices + (order && *order == 'P' ? by_bus : fastest_first)[*word - '0'];
    for (Device *it = devices; it < devices + 7; it++)
        if (write_uuid(it, uuid), !strcmp(uuid, word)) shown = it;
    return shown ? 0 : 100;
}
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return shown ? 0 : 3; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *text, int size, int device) { strcpy(text, shown->name); return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, shown->is_instance ? 0x44 : shown->id, 16); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, shown->id, 16); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)shown->gib << 30; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? shown->major : attribute == 76 ? shown->minor : 0;
    return 0;
}
