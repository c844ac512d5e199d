/* A stand-in for CUPTI's callback API, with its one subscriber. fakeCall plays the driver's part. */
#include <stddef.h>

typedef struct { int site; const char *function; void *parameters; int *status; const char *symbol; } Data;
typedef void (*Callback)(void *, int, unsigned, Data *);

static const char *names[] = {NULL, "cuMemAlloc", "cuLaunchKernel", "cuGraphLaunch_ptsz", "cuLaunchHostFunc"};
static Callback subscriber;
static int enabled[5];

int cuptiSubscribe(void **handle, Callback callback, void *data) {
    if (subscriber) return 39;
    subscriber = callback;
    *handle = enabled;
    return 0;
}
int cuptiUnsubscribe(void *handle) { subscriber = NULL; return 0; }
int cuptiEnableCallback(unsigned on, void *handle, int domain, unsigned id) { enabled[id] = on; return 0; }
int cuptiGetCallbackName(int domain, unsigned id, const char **name) { return id < 5 ? !(*name = names[id]) : 1; }

void fakeCall(unsigned id, const char *symbol, int status) {
    for (int site = 0; site < 2 && subscriber && enabled[id]; site++)
        subscriber(NULL, 1, id, &(Data){site, names[id], NULL, &status, symbol});
}
