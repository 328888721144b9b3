#include "unit.h"

#include <stdlib.h>
#include <unistd.h>

#include <curl/curl.h>

#include "../../src/store/parallel.h"

TEST(urls_are_normalized)
{
    static const char *const cases[][2] = {
        {"/a/b", "/a/b"},
        {"/a//./b/", "/a/b"},
        {"a/b", "/tmp/a/b"},
        {".", "/tmp"},
        {"run:1", "/tmp/run:1"},
        {"file:///a b", "/a b"},
        {"file://localhost/a", "/a"},
        {"s3://pail", "s3://pail"},
        {"s3://pail/", "s3://pail"},
        {"S3://my.pail/a/me@host/", "s3://my.pail/a/me@host"},
    };
    assert_int_equal(chdir("/tmp"), 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct err err;
        auto_free char *url = store_url_normalize(cases[i][0], &err);
        assert_non_null(url);
        assert_string_equal(url, cases[i][1]);
        assert_ptr_equal(store_url_directory(url), *url == '/' ? url : NULL);

        auto_free char *again = store_url_normalize(url, &err);
        assert_string_equal(again, url);
    }
}

TEST(bad_urls_get_a_hint_and_keep_their_secrets)
{
    static const char *const cases[][2] = {
        {"", "empty"},
        {"/", "root"},
        {"/a\n", "control"},
        {" s3://pail", "space"},
        {"\"s3://pail\"", "scheme"},
        {"file://a/b", "absolute"},
        {"s3:/pail", "two slashes"},
        {"s3:pail", "two slashes"},
        {"s3://", "bucket"},
        {"s3:///a", "bucket"},
        {"s3://host:9000/pail", "bucket"},
        {"s3://pail//", "empty"},
        {"s3://pail/a//b", "empty"},
        {"s3://pail/../b", "empty"},
        {"s3://pail/\xff", "UTF-8"},
        {"s3://id:hush@pail/a", "no keys"},
        {"s3://id:hush/hush@pail/a", "no keys"},
        {"s3://pail/a?signature=hush", "no query"},
        {"https://id:hush@host/a", "https://"},
        {"ftp://id:hush@host/a", "ftp://"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct err err;
        assert_null(store_url_normalize(cases[i][0], &err));
        assert_contains(err.text, cases[i][1]);
        assert_true(*err.hint);
        assert_false(strstr(err.text, "hush") || strstr(err.hint, "hush"));
    }
}

TEST(parts_keep_to_the_limits_at_every_size)
{
    const uint64_t mib = UINT64_C(1) << 20, largest = UINT64_C(5) << 40;
    for (uint64_t size = largest; size; size -= size / 50 + 1) {
        uint64_t part = part_size_for_upload(size), count = (size + part - 1) / part;
        assert_in_range(part, 5 * mib, 5120 * mib);
        assert_in_range(count, 1, size <= 256000 * mib ? 1000 : 10000);
    }
}

static struct xml *parse(const char *text)
{
    return xml_parse(text, strlen(text));
}

TEST(xml_is_read_whole_or_not_at_all)
{
    static const char *const bad[] = {"", " ", "<a>", "<a/><b/>", "text", "<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_null(parse(bad[i]));

    auto_buf struct buf text = {0};
    for (int i = 0; i < 200; i++)
        buf_add_text(&text, i < 100 ? "<a>" : "</a>");
    assert_null(parse(text.data));

    buf_clear(&text);
    buf_add_text(&text, " \n<?xml version=\"1.0\"?><a xmlns=\"x\"><b/>");
    xml_add_element(&text, "c", " <&>]]> é");
    buf_add_text(&text, "</a>");
    struct xml *root = parse(text.data);
    assert_string_equal(xml_text(root, "c"), " <&>]]> é");
    assert_string_equal(xml_text(root, "d"), "");
    xml_free(root);
}

TEST(encoding_is_undone_by_decoding)
{
    char all[256] = {0}, plus[] = "a+b%2B", cut[] = "a%4", nul[] = "%00";
    for (int i = 0; i < 255; i++)
        all[i] = (char)(i + 1);
    auto_buf struct buf encoded = {0};
    http_encode(&encoded, all, "/");
    assert_true(http_decode(encoded.data) && http_decode(plus));
    assert_string_equal(encoded.data, all);
    assert_string_equal(plus, "a b+");
    assert_false(http_decode(cut) || http_decode(nul));
}

TEST(libcurl_speaks_only_http_and_resolves_with_c_ares)
{
    const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);
    assert_string_equal(curl->protocols[0], "http");
    assert_string_equal(curl->protocols[1], "https");
    assert_null(curl->protocols[2]);
    assert_non_null(curl->ares);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(urls_are_normalized),
        cmocka_unit_test(bad_urls_get_a_hint_and_keep_their_secrets),
        cmocka_unit_test(parts_keep_to_the_limits_at_every_size),
        cmocka_unit_test(xml_is_read_whole_or_not_at_all),
        cmocka_unit_test(encoding_is_undone_by_decoding),
        cmocka_unit_test(libcurl_speaks_only_http_and_resolves_with_c_ares),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
