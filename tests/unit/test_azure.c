#include "unit.h"

#include <stdlib.h>
#include <string.h>

#include "../../src/store/azure/azure.h"

#define MIB (UINT64_C(1) << 20)

TEST(blocks_keep_to_the_services_limits)
{
    for (uint64_t size = 4000 * MIB * 50000; size; size -= size / 50 + 1) {
        uint64_t block = azure_block_size(size);
        assert_true(block <= 4000 * MIB);
        assert_true((size + block - 1) / block <= 50000);
    }
}

TEST(any_key_comes_back_from_its_blobs_name)
{
    static const char *const pieces[] = {"a", ".", "/x", "\\", "\u201b", "5C", "2E", "\n", "\xff", "\xe2", "\u00e9"};
    const struct bucket bucket = {.prefix = (char[]){"job/"}};
    unsigned seed = 1;
    for (int round = 0; round < 5000; round++) {
        auto_buf struct buf key = {0};
        buf_add_char(&key, 'k');
        for (int count = rand_r(&seed) % 8; count; count--)
            buf_add_text(&key, pieces[(size_t)rand_r(&seed) % COUNT_OF(pieces)]);

        auto_free char *name = azure_name_of(&bucket, key.data);
        auto_free char *back = azure_key_of(&bucket, name);
        assert_false(strpbrk(name, "\\\n\xff") || strstr(name, "./") || name[strlen(name) - 1] == '.');
        assert_non_null(back);
        assert_string_equal(back, key.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_keep_to_the_services_limits),
        cmocka_unit_test(any_key_comes_back_from_its_blobs_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
