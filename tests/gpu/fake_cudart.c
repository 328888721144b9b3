/* A CUDA runtime with FAKE_GPU_COUNT devices in ordinary memory. The file FAKE_GPU_FAULT may name a fault. */
#include <errno.h>
#include <signal.h>

#include "fake.h"

enum { OUT_OF_MEMORY = 2, STUB = 34, INSUFFICIENT_DRIVER = 35, UNAVAILABLE = 46, NO_DEVICE = 100, ECC = 214 };
enum { NOT_LICENSED = 102, MPS_CONNECTION_FAILED = 805 };

int cudaDriverGetVersion(int *version);
int cudaRuntimeGetVersion(int *version);
int cudaGetDeviceCount(int *count);
int cudaGetDeviceProperties(char *properties, int device);
int cudaDeviceGetPCIBusId(char *id, int size, int device);
int cudaSetDevice(int device);
int cudaMalloc(void **memory, size_t size);
int cudaMemGetInfo(size_t *unused, size_t *total);
int cudaMemcpy(void *to, const void *from, size_t size, int kind);
int cudaFree(void *memory);
int cudaDeviceReset(void);
const char *cudaGetErrorString(int error);

static int visible[64], current;

/* A device's fault strikes the machine's last one alone. */
static bool device_has(const char *fault)
{
    return current == fake_count() - 1 && fake_has(fault);
}

int cudaDriverGetVersion(int *version)
{
    *version = fake_has("no-driver") ? 0 : fake_has("old-driver") ? 11040 : 12040;
    return 0;
}

int cudaRuntimeGetVersion(int *version)
{
    *version = 12020;
    return 0;
}

/* As the real one: the list ends at an entry that names nothing, and a process gets one MIG instance. */
static int read_visible(const char *list)
{
    char copy[4096], *rest = copy;
    int count = 0;
    snprintf(copy, sizeof copy, "%s", list);
    for (const char *name; (name = strsep(&rest, ",")) && fake_index(name) >= 0;) {
        visible[count++] = fake_index(name);
        if (*name == 'M')
            break;
    }
    return count;
}

int cudaGetDeviceCount(int *count)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    fake_hang_on("hang");
    if (fake_has("no-driver") || fake_has("old-driver"))
        return INSUFFICIENT_DRIVER;
    if (fake_has("stub"))
        return STUB;
    if (fake_has("no-addresses"))
        return OUT_OF_MEMORY;
    if (fake_has("no-mps"))
        return MPS_CONNECTION_FAILED;
    if (access("/dev/nvidiactl", R_OK | W_OK) < 0 && errno != ENOENT)
        return NO_DEVICE;
    for (int i = 0; i < fake_count(); i++)
        visible[i] = i;
    *count = list ? read_visible(list) : fake_count();
    return *count ? 0 : NO_DEVICE;
}

/* The name tells a test who asked, and whether under a filter: tfsup's denies unshare. */
int cudaGetDeviceProperties(char *properties, int device)
{
    (void)device;
    snprintf(properties, 256, "Fake GPU for user %u%s", getuid(), unshare(0) < 0 ? ", filtered" : "");
    return 0;
}

int cudaDeviceGetPCIBusId(char *id, int size, int device)
{
    snprintf(id, (size_t)size, "0000:%02X:00.0", 0xA0 + visible[device]);
    return 0;
}

int cudaSetDevice(int device)
{
    current = visible[device];
    return device_has("busy") ? UNAVAILABLE : device_has("unlicensed") ? NOT_LICENSED : 0;
}

int cudaMalloc(void **memory, size_t size)
{
    if (device_has("crash"))
        raise(SIGKILL);
    return device_has("full") || !(*memory = malloc(size)) ? OUT_OF_MEMORY : 0;
}

/* As on the real one, the caller's own context takes some. */
int cudaMemGetInfo(size_t *unused, size_t *total)
{
    *total = (size_t)16 << 30;
    *unused = device_has("crowded") ? (size_t)1 << 29 : *total - ((size_t)1 << 29);
    return 0;
}

int cudaMemcpy(void *to, const void *from, size_t size, int kind)
{
    if (current == fake_count() - 1)
        fake_hang_on("copy-hang");
    memcpy(to, from, size);
    if (kind == 1 && device_has("corrupt"))
        ((char *)to)[size - 1] ^= 1;
    return kind == 2 && device_has("ecc") ? ECC : 0;
}

int cudaFree(void *memory)
{
    free(memory);
    return 0;
}

int cudaDeviceReset(void)
{
    return 0;
}

const char *cudaGetErrorString(int error)
{
    return error == ECC             ? "uncorrectable ECC error encountered"
           : error == OUT_OF_MEMORY ? "out of memory"
           : error == UNAVAILABLE   ? "CUDA-capable device(s) is/are busy or unavailable"
                                    : "another error";
}
