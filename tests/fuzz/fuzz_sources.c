/* A role, a count, and the value of --workers or its like. */
#include "../../src/discovery/reading.h"
#include "hosts.h"

void fuzz(struct input *in)
{
    auto_done(source_done) struct source source = {0};
    struct err err = {0};
    int role = input_byte(in) % (ROLE_COUNT + 1) - 1, expected = input_byte(in) - 1;
    const char *text = input_text(in);

    if (!accepted(source_init(&source, role, text, expected, &err) == 0, &err))
        return;
    REQUIRE(discovery_source_needs_count(text) == (source_is_dns(&source) || source.kind == SOURCE_TEMPLATE));
    REQUIRE(expected < 0 || source.expected == expected);
    REQUIRE(source.written.count == (source_is_written(&source) ? (size_t)source.expected : 0));
    check_entries(&source.written);

    /* A second list stands for a short answer, from which the missing names are guessed. */
    auto_entries struct entries found = {0};
    if (source_is_written(&source) || hostlist_expand(input_text(in), &found, &err) < 0)
        return;
    entries_sort_targets(&found);
    if (source.expected < 0 ? found.count == 0 : source.expected && found.count != (size_t)source.expected) {
        shortfall_of_source(&source, &found, &err);
        REQUIRE(*err.text);
    }
}
