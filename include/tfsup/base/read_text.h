/*
 * The one reader of files that people write. It gives their text without a byte order mark or zero bytes. UTF-16, which
 * must begin with its mark, becomes UTF-8. Other bytes stay as they are, valid UTF-8 or not: a comment may be in any
 * code page, and a secret may be random bytes.
 */
#pragma once

#include "tfsup/base/buf.h"
#include "tfsup/base/err.h"

/* Fills the empty `text`. Errors name the file; one of more than `max` bytes is an error. */
int read_text(const char *path, size_t max, struct buf *text, struct err *err);
/* The same for bytes that were already read, in place. The caller says in an error where they came from. */
int read_text_in_place(struct buf *bytes, struct err *err);
