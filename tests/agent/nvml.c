/* A stand-in for libnvidia-ml.so.1, with one GPU for each way in which real ones behave. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, TOO_SMALL = 7, NOT_LOADED = 9, LOST = 15 };
enum { BUSY, IDLE, MIG, ABSURD, FALLEN, FORBIDDEN, GPUS };
typedef unsigned long long u64;
struct process { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; };

static int gpus[GPUS] = {BUSY, IDLE, MIG, ABSURD, FALLEN, FORBIDDEN};

static int answer(int *gpu, unsigned *out, unsigned value) {
    *out = *gpu == ABSURD ? ~0u : value;
    return *gpu == FALLEN ? LOST : OK;
}

int nvmlInitWithFlags(unsigned flags) {
    while (getenv("NVML_HANGS")) pause();
    return getenv("NVML_NOT_LOADED") ? NOT_LOADED : OK;
}

int nvmlDeviceGetCount_v2(unsigned *count) { *count = GPUS; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **gpu) {
    *gpu = &gpus[index];
    return index == FORBIDDEN ? NO_PERMISSION : OK;
}

int nvmlDeviceGetUUID(int *gpu, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-%d", *gpu);
    return OK;
}

int nvmlDeviceGetUtilizationRates(int *gpu, unsigned *rates) {
    answer(gpu, &rates[0], 40);
    return *gpu == MIG ? NOT_SUPPORTED : answer(gpu, &rates[1], 30);
}

int nvmlDeviceGetMemoryInfo(int *gpu, u64 *memory) { /* Total, free and used. */
    memory[0] = *gpu == ABSURD ? ~0ull : 80;
    memory[2] = *gpu == ABSURD ? ~0ull : 20;
    return *gpu == FALLEN ? LOST : OK;
}

int nvmlDeviceGetClockInfo(int *gpu, int type, unsigned *mhz) {
    return answer(gpu, mhz, type == 1 ? 1410 : 5); /* 1 is NVML_CLOCK_SM. */
}

int nvmlDeviceGetPowerUsage(int *gpu, unsigned *milliwatts) { return answer(gpu, milliwatts, 250500); }

int nvmlDeviceGetTemperature(int *gpu, int sensor, unsigned *celsius) { return answer(gpu, celsius, 71); }

int REASONS(int *gpu, u64 *bits) { /* Its name depends on the driver's age. */
    *bits = *gpu == BUSY ? 0x4 | 0x20 : *gpu == ABSURD ? ~0ull : 0x1 | 0x2;
    return *gpu == FALLEN ? LOST : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(int *gpu, unsigned *count, struct process *found) {
    if (*gpu != BUSY) return *gpu == IDLE ? OK : *gpu == FALLEN ? LOST : NO_PERMISSION;
    *count = 2;
    if (!found) return TOO_SMALL;
    found[0] = (struct process){7, 10, 0, 0};
    found[1] = (struct process){8, ~0ull, 0, 0};
    return OK;
}
