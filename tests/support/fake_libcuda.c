/* A stand-in for the CUDA driver with one GPU. It is gone once the file that FAKE_GPU_LOST names exists. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int initialised, retained, sticky;
static void *current;

static int lost(void) { return access(getenv("FAKE_GPU_LOST"), F_OK) == 0; }
static int state(void) { return !initialised ? 3 : lost() ? 999 : 0; }

void fakeFault(void) { sticky = 700; }
int fakeRetained(void) { return retained; }

int cuInit(unsigned flags) { return lost() ? 100 : !(initialised = 1); }
int cuDriverGetVersion(int *version) { *version = 13010; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return state(); }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return state(); }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Fake GPU", size); return state(); }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0xab, 16); return state(); }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 8UL << 30; return state(); }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? 8 : attribute == 76 ? 9 : 1;
    return attribute > 130 ? 1 : state();
}
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = retained > 0; return state(); }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &retained; retained++; return state(); }
int cuDevicePrimaryCtxRelease_v2(int device) { retained--; return state(); }
int cuCtxGetCurrent(void **context) { *context = current; return state(); }
int cuCtxPushCurrent_v2(void *context) { current = context; return state(); }
int cuCtxPopCurrent_v2(void **context) { *context = current; current = NULL; return state(); }
int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return state(); }
int cuThreadExchangeStreamCaptureMode(int *mode) { return 0; }
int cuStreamQuery(void *stream) { return !current ? 201 : sticky ? sticky : state(); }
