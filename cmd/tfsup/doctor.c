#include "tfsup/doctor.h"

#include "commands.h"

int command_doctor(const struct options *options)
{
    auto_buf struct buf out = {0};
    struct err err;
    int failures = doctor_examine(options, &out, &err);
    if (failures < 0)
        return fail_with(EXIT_SETUP, &err);
    int code = print_result(&out);
    return code ? code : failures > 0;
}
