/* A command's result. */
#include <unistd.h>

#include "commands.h"
#include "tfsup/base/fs.h"

int print_result(const struct buf *text)
{
    struct err err;
    if (fs_write_all(STDOUT_FILENO, text->data, text->length) == 0)
        return 0;
    err_sys(&err, "write to standard output");
    return fail_with(EXIT_SETUP, &err);
}
