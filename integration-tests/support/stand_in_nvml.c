/* Stands in for NVIDIA's libnvidia-ml.so.1: GPUs with fixed readings, of which the second cannot measure power.
   If LOST_GPU is set, the first has fallen off the bus. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, GPU_IS_LOST = 15 };
typedef uintptr_t device; /* 1 + the GPU's index */

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, SUCCESS; }
int nvmlDeviceGetTemperature(device gpu, int sensor, unsigned *celsius) { return *celsius = 60 + gpu, SUCCESS; }
int nvmlDeviceGetClockInfo(device gpu, int clock, unsigned *mhz) { return *mhz = 1400 + clock, SUCCESS; }
int nvmlDeviceGetCurrentClocksThrottleReasons(device gpu, uint64_t *reasons) { return *reasons = 4, SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *gpu) {
  *gpu = index + 1;
  return index == 0 && getenv("LOST_GPU") ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetUUID(device gpu, char *uuid, unsigned length) {
  return snprintf(uuid, length, "GPU-%u", (unsigned)gpu), SUCCESS;
}

int nvmlDeviceGetPowerUsage(device gpu, unsigned *milliwatts) {
  *milliwatts = 250500;
  return gpu == 1 ? SUCCESS : NOT_SUPPORTED;
}

struct utilization { unsigned gpu, memory; };
int nvmlDeviceGetUtilizationRates(device gpu, struct utilization *rates) {
  *rates = (struct utilization){40 * gpu, 7};
  return SUCCESS;
}

struct memory { unsigned version; uint64_t total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(device gpu, struct memory *bytes) {
  *bytes = (struct memory){bytes->version, 80ull << 30, 0, 78ull << 30, 2ull << 30};
  return SUCCESS;
}
