// Stands in for NVIDIA's driver: it loads any kernel, and prints each launch instead of running it.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_IMAGE = 200 };
enum { MAX_THREADS_PER_BLOCK = 0, POINTERS = 5 };
typedef struct { unsigned grid[3], block[3], shared_bytes; } Launch;

int cuCtxGetCurrent(void **context) { *context = (void *)1; return SUCCESS; }
int cuDeviceGet(int *device, int number) { *device = number; return SUCCESS; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = 49152; return SUCCESS; }
int cuGetErrorString(int error, const char **text) { *text = "the stand-in refused"; return SUCCESS; }
int cuModuleUnload(void *module) { return SUCCESS; }

int cuModuleLoadData(void **module, const char *image) {
  *module = (void *)1;
  return memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : SUCCESS;
}

int cuModuleGetFunction(char **function, void *module, const char *name) {
  *function = strdup(name);
  return SUCCESS;
}

int cuFuncGetAttribute(int *value, int attribute, char *function) {
  *value = attribute == MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return SUCCESS;
}

int cuPointerGetAttribute(uint64_t *on_device, int attribute, uint64_t pointer) {
  *on_device = pointer;
  return SUCCESS;
}

int cuLaunchKernelEx(const Launch *launch, char *function, uint64_t **arguments, void **extra) {
  printf("%s %u %u", function, launch->grid[0], launch->block[0]);
  for (int at = 0; at < POINTERS; at++) printf(" %llu", (unsigned long long)*arguments[at]);
  printf("\n");
  return fflush(stdout);
}
