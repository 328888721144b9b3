#include "tfsup/base/mem.h"

#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *present(void *memory)
{
    if (!memory) {
        fputs("tfsup: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *mem_alloc(size_t count, size_t size)
{
    return present(calloc(count ? count : 1, size ? size : 1));
}

void *mem_resize(void *old, size_t count, size_t size)
{
    return present(reallocarray(old, count ? count : 1, size ? size : 1));
}

void *mem_grow(void *items, size_t count, size_t size)
{
    /* The allocator knows the capacity, so no array has to keep it. */
    if (!items || malloc_usable_size(items) / size <= count)
        items = mem_resize(items, 2 * count + 4, size);
    memset((char *)items + count * size, 0, size);
    return items;
}

char *mem_strdup(const char *text)
{
    return present(strdup(text));
}

char *mem_strndup(const char *text, size_t length)
{
    return present(strndup(text, length));
}

char *mem_format(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return present(length < 0 ? NULL : text);
}

void *take_pointer(void *pointer_to_pointer)
{
    void *pointer, *none = NULL;
    memcpy(&pointer, pointer_to_pointer, sizeof pointer);
    memcpy(pointer_to_pointer, &none, sizeof none);
    return pointer;
}

void mem_free_at(void *pointer_to_pointer)
{
    free(take_pointer(pointer_to_pointer));
}

int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

void fd_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}
