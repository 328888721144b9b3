/* A host file. */
#include "../../src/discovery/hostfile.h"
#include "hosts.h"

static bool is_plain_ascii(const struct input *in)
{
    for (size_t i = 0; i < in->left; i++)
        if (!in->at[i] || in->at[i] & 0x80)
            return false;
    return true;
}

/* As Windows would save it. */
static void check_utf16(const struct input *in, const struct entries *entries)
{
    auto_buf struct buf wide = {0};
    auto_entries struct entries again = {0};
    struct err err;

    buf_add_text(&wide, "\xff\xfe");
    for (size_t i = 0; i < in->left; i++)
        buf_add(&wide, (char[]){in->at[i], 0}, 2);
    REQUIRE(hostfile_parse(&wide, &again, &err) == 0 && again.count == entries->count);
    for (size_t i = 0; i < again.count; i++)
        REQUIRE(strcmp(again.items[i].host, entries->items[i].host) == 0 &&
                again.items[i].port == entries->items[i].port);
}

void fuzz(struct input *in)
{
    auto_entries struct entries entries = {0};
    auto_buf struct buf file = {0};
    struct err err = {0};

    buf_add(&file, in->at, in->left);
    if (!accepted(hostfile_parse(&file, &entries, &err) == 0, &err))
        return;
    check_entries(&entries);
    if (entries.count < 64 && is_plain_ascii(in))
        check_utf16(in, &entries);
}
