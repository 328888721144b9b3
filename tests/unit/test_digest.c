#include "unit.h"

#include <stdlib.h>

#include "tfsup/base/digest.h"

static uint64_t bit_by_bit(const unsigned char *bytes, size_t length)
{
    uint64_t crc = UINT64_MAX;
    for (size_t i = 0; i < length * 8; i++)
        crc = (crc >> 1) ^ ((crc ^ (uint64_t)(bytes[i / 8] >> i % 8)) & 1 ? UINT64_C(0x9a6c9329ac4bc9b5) : 0);
    return ~crc;
}

TEST(crc64_has_its_published_value_and_is_written_low_byte_first)
{
    assert_int_equal(digest_crc64_add(0, "123456789", 9), UINT64_C(0xae8b14860a799888));
    assert_string_equal(digest_of_crc64(1).text, "AQAAAAAAAAA=");
}

TEST(crc64_agrees_at_any_length_alignment_and_cut)
{
    static unsigned char bytes[5000];
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)rand_r(&seed);

    for (size_t round = 0; round < 500; round++) {
        const unsigned char *start = bytes + rand_r(&seed) % 16;
        size_t length = round < 300 ? round : (size_t)rand_r(&seed) % (sizeof bytes - 16);
        size_t cut = (size_t)rand_r(&seed) % (length + 1);
        uint64_t expected = bit_by_bit(start, length);
        assert_int_equal(digest_crc64_add(0, start, length), expected);
        assert_int_equal(digest_crc64_add(digest_crc64_add(0, start, cut), start + cut, length - cut), expected);
    }
}

TEST(base64_comes_back_with_any_padding)
{
    static const char bytes[] = "\xfb\xff\0\xfe\0\0";
    for (unsigned length = 0; length < sizeof bytes; length++) {
        auto_buf struct buf out = {0};
        assert_true(digest_from_base64(digest_base64(bytes, length).text, &out));
        assert_int_equal(out.length, length);
        assert_memory_equal(buf_text(&out), bytes, length);
    }
}

TEST(only_base64_is_read)
{
    static const char *const texts[] = {"QQ", "QQ=", "Q===", "====", "QQ==QQ==", "QQ==\n", " QQ=", "a-b_"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        auto_buf struct buf out = {0};
        assert_false(digest_from_base64(texts[i], &out));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crc64_has_its_published_value_and_is_written_low_byte_first),
        cmocka_unit_test(crc64_agrees_at_any_length_alignment_and_cut),
        cmocka_unit_test(base64_comes_back_with_any_padding),
        cmocka_unit_test(only_base64_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
