#include "tfsup/base/read_text.h"

#include <iconv.h>
#include <string.h>

#include "tfsup/base/fs.h"
#include "tfsup/base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static bool has_zero(const struct buf *bytes)
{
    return strlen(buf_text(bytes)) < bytes->length;
}

/* Static glibc has UCS-2 built in and would have to load UTF-16, which only adds the characters above U+FFFF. */
static int convert(struct buf *bytes, const char *encoding, struct err *err)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return err_sys(err, "convert it from UTF-16");

    auto_buf struct buf text = {0};
    size_t left = bytes->length, room = left / 2 * 3;
    char *from = bytes->data, *to = buf_reserve(&text, room);
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    if (left) {
        err_set(err, "its UTF-16 is cut short, is invalid or has a character such as an emoji at byte %zu",
                bytes->length - left + 1);
        return err_hint(err, "save it as UTF-8");
    }
    buf_clear(bytes);
    buf_add(bytes, text.data, (size_t)(to - text.data));
    return 0;
}

int read_text_in_place(struct buf *bytes, struct err *err)
{
    bool little = text_after(buf_text(bytes), "\xff\xfe"), big = text_after(buf_text(bytes), "\xfe\xff");
    /* In UTF-16 each ASCII character has a zero byte. A random secret has none, and may begin like a mark. */
    bool utf16 = (little || big) && (has_zero(bytes) || bytes->length == 2);
    if (utf16 && convert(bytes, little ? "UCS-2LE" : "UCS-2BE", err) < 0)
        return -1;
    if (has_zero(bytes)) {
        err_set(err, "it is not text in UTF-8: it has zero bytes, as UTF-16 without a byte order mark does");
        return err_hint(err, "save it as UTF-8");
    }
    if (text_after(buf_text(bytes), BYTE_ORDER_MARK))
        buf_drop_front(bytes, strlen(BYTE_ORDER_MARK));
    return 0;
}

int read_text(const char *path, size_t max, struct buf *text, struct err *err)
{
    if (fs_read(path, max, text, err) < 0)
        return -1;
    return read_text_in_place(text, err) < 0 ? err_wrap(err, "%s", path) : 0;
}
