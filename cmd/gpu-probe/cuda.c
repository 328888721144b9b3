/* Counts the devices and uses the memory of each, through the runtime that the trainer will load. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "probe.h"

enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };
enum { PATTERN_WORDS = 1 << 20 };

static void *runtime;

static void *load_from(const char *place, const char *name)
{
    char pattern[PATH_MAX];
    glob_t found;
    if (!*place)
        return dlopen(name, RTLD_NOW);
    snprintf(pattern, sizeof pattern, "%s/%s", place, name);
    if (glob(pattern, 0, NULL, &found) != 0)
        return NULL;
    void *library = dlopen(found.gl_pathv[0], RTLD_NOW);
    if (!library)
        fail(-1, dlerror());
    return library;
}

static void load(char *const *places)
{
    /* TensorFlow's comes first, as another framework in the image may have brought a newer one. */
    static const char *const names[] = {"libcudart.so.12", "libcudart.so.13", "libcudart.so.11.0", NULL};
    for (; *places; places++)
        for (const char *const *name = names; *name; name++)
            if ((runtime = load_from(*places, *name)))
                return;
    fail(-1, "");
}

static void must(int error)
{
    if (error)
        fail(error, ((const char *(*)(int))need_symbol(runtime, "cudaGetErrorString"))(error));
}

/* The structure grows with each release, but always starts with the name. */
static void note_name(void)
{
    static _Alignas(16) char properties[16384];
    if (CALL(runtime, "cudaGetDeviceProperties", (void *, int), properties, 0) == 0)
        snprintf(report.usage.name, sizeof report.usage.name, "%s", properties);
}

static void note_fullness(int device)
{
    size_t unused = 0, total = 0;
    if (CALL(runtime, "cudaMemGetInfo", (size_t *, size_t *), &unused, &total) != 0 || unused >= total)
        return;
    int percent = (int)(100 * (total - unused) / total);
    if (percent > report.fullest_percent) {
        report.fullest_percent = percent;
        report.fullest_device = device;
    }
}

static void use_device(int device)
{
    static uint32_t written[PATTERN_WORDS], read_back[PATTERN_WORDS];
    void *memory = NULL;
    for (uint32_t i = 0; i < PATTERN_WORDS; i++)
        written[i] = (i + (uint32_t)device + 1) * 2654435761U;

    report.device = device;
    begin_step(PROBE_OPEN);
    must(CALL(runtime, "cudaSetDevice", (int), device));
    begin_step(PROBE_ALLOCATE);
    must(CALL(runtime, "cudaMalloc", (void **, size_t), &memory, sizeof written));
    note_fullness(device);
    if (device < GPU_LIMIT)
        CALL(runtime, "cudaDeviceGetPCIBusId", (char *, int, int), report.buses[device], sizeof *report.buses, device);
    begin_step(PROBE_WRITE);
    must(CALL(runtime, "cudaMemcpy", (void *, const void *, size_t, int), memory, written, sizeof written,
              HOST_TO_DEVICE));
    begin_step(PROBE_READ);
    must(CALL(runtime, "cudaMemcpy", (void *, const void *, size_t, int), read_back, memory, sizeof written,
              DEVICE_TO_HOST));
    begin_step(PROBE_COMPARE);
    if (memcmp(written, read_back, sizeof written) != 0)
        fail(-1, "it holds other bytes than were written");
    begin_step(PROBE_RELEASE);
    must(CALL(runtime, "cudaFree", (void *), memory));
    must(CALL(runtime, "cudaDeviceReset", (void), ));
}

void probe_cuda(char *const *places, bool use_each)
{
    load(places);
    begin_step(PROBE_COUNT);
    CALL(runtime, "cudaDriverGetVersion", (int *), &report.driver_version);
    CALL(runtime, "cudaRuntimeGetVersion", (int *), &report.runtime_version);
    must(CALL(runtime, "cudaGetDeviceCount", (int *), &report.count));
    if (!use_each)
        return;
    for (int device = 0; device < report.count; device++)
        use_device(device);
    note_name();
}
