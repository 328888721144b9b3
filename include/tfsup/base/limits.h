/* Past one of these, tfsup refuses and names it. docs/options.md lists them for users. */
#pragma once

#include <stddef.h>

#define LIMIT_TASKS 4096
#define LIMIT_PROCESSES 256          /* that one task starts as trainers */
#define LIMIT_TF_CONFIG_BYTES 131061 /* the kernel's 128 KiB for one variable, less "TF_CONFIG=" and the NUL */
#define LIMIT_HOST_FILE_BYTES ((size_t)1 << 20)
#define LIMIT_CHECKPOINT_FILES 100000
#define LIMIT_MANIFEST_BYTES ((size_t)64 << 20)
#define LIMIT_CODE_BYTES ((size_t)4 << 30)
#define LIMIT_CODE_ENTRIES 1000000
#define LIMIT_GANG_MESSAGE_BYTES ((size_t)1 << 20)
#define LIMIT_HTTP_REQUEST_BYTES ((size_t)16 << 10)
#define LIMIT_HTTP_REQUEST_MS 5000
