/* Strict parsers and small helpers for text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What follows `prefix`, or NULL if `text` does not start with it. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* Copies what fits, and always ends it. */
void text_copy(char *to, size_t size, const char *from);
/* A copy without any of `blanks` at its ends. The caller frees it. */
char *text_trimmed(const char *text, const char *blanks);

/* Decimal digits and nothing else: no sign, no space, at most `max`. */
bool text_to_number(const char *text, uint64_t max, uint64_t *number);

/* Runs of digits compare by value: "w-2" comes before "w-10". Zero only for equal texts. */
int text_compare_natural(const char *a, const char *b);

/* The number of single-character edits between two words, ignoring case. For "did you mean". */
size_t text_distance(const char *a, const char *b);

/* The length of the valid UTF-8 sequence at the start of `text`, or 0. */
size_t text_utf8_length(const char *text);
/* Likewise, but 0 also for a control character, which a terminal might obey. */
size_t text_printable_length(const char *text);

/* A few words, returned by value so that a call fits in an argument list: text_of_bytes(n).text */
struct phrase {
    char text[48];
};

struct phrase text_of_number(uint64_t number);
struct phrase text_of_bytes(uint64_t bytes); /* "1.5 MiB" */
