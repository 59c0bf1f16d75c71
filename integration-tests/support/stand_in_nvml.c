/* Stands in for NVIDIA's libnvidia-ml.so.1: two GPUs with fixed readings, of which the second cannot measure power. */
#include <stdint.h>
#include <stdio.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3 };
typedef uintptr_t device; /* 1 + the GPU's index */

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *gpu) { return *gpu = index + 1, SUCCESS; }
int nvmlDeviceGetTemperature(device gpu, int sensor, unsigned *celsius) { return *celsius = 60 + gpu, SUCCESS; }
int nvmlDeviceGetClockInfo(device gpu, int clock, unsigned *mhz) { return *mhz = 1400 + clock, SUCCESS; }
int nvmlDeviceGetCurrentClocksThrottleReasons(device gpu, uint64_t *reasons) { return *reasons = 4, SUCCESS; }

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
