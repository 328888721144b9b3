/* Chance must not make a file look like a cut one. The end-to-end tests cut real files. */
#include "unit.h"

#include <sys/mman.h>
#include <unistd.h>

#include "../../src/checkpoint/formats/formats.h"

enum { BYTES_MAX = 512 };

static uint64_t next_random(uint64_t *seed)
{
    *seed ^= *seed << 13;
    *seed ^= *seed >> 7;
    return *seed ^= *seed << 17;
}

/* Random files of bytes from `alphabet`, or of any without one, that begin with `head`. */
static unsigned false_alarms(unsigned files, const char *head, const char *alphabet)
{
    struct progress_meter progress = {.lock = -1};
    auto_close int fd = memfd_create("random", MFD_CLOEXEC);
    uint64_t seed = 0x9e3779b97f4a7c15 + (unsigned char)head[strlen(head) / 2];
    size_t letters = alphabet ? strlen(alphabet) : 0;
    unsigned alarms = 0;
    while (files--) {
        unsigned char bytes[BYTES_MAX];
        size_t length = 2 + next_random(&seed) % (files % 4 ? 40 : BYTES_MAX - 2);
        for (size_t i = 0; i < length; i++) {
            uint64_t number = next_random(&seed) >> 20;
            bytes[i] = (unsigned char)(i < strlen(head) ? head[i]
                                       : letters        ? alphabet[number % letters]
                                                        : (char)number);
        }
        assert_int_equal(pwrite(fd, bytes, length, 0), length);
        struct span file;
        span_init(&file, fd, length, &progress);
        alarms += format_shows_kind(&file) && format_check(&file, "data", false) == WHOLE_NO;
    }
    return alarms;
}

TEST(random_data_and_text_are_never_cut)
{
    assert_int_equal(false_alarms(100000, "", NULL), 0);
    assert_int_equal(false_alarms(50000, "", "abcdelostu NPKQRX(){}[]\".,0123\n"), 0);
}

/* Each stands for 16,384 random files. */
TEST(nor_is_random_data_that_begins_like_a_pickle)
{
    const char *const heads[] = {"\x80\2", "\x80\3", "\x80\4", "\x80\5"};
    for (size_t i = 0; i < COUNT_OF(heads); i++)
        assert_int_equal(false_alarms(100000, heads[i], NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_data_and_text_are_never_cut),
        cmocka_unit_test(nor_is_random_data_that_begins_like_a_pickle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
