#include "commands.h"
#include "tfsup/doctor.h"

int command_plan(const struct options *options)
{
    auto_buf struct buf out = {0};
    struct err err;
    int code = doctor_plan(options, &out, &err);
    return code ? fail_with(code, &err) : print_result(&out);
}
