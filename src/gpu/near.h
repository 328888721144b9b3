/* Which cores share a GPU's memory controller, as the kernel lists them. */
#pragma once

#include <sched.h>
#include <stddef.h>

/* `bus` is a PCI address in at most `size` bytes. The set stays empty if the machine does not say. */
void gpu_find_near(const char *bus, size_t size, cpu_set_t *cores);
