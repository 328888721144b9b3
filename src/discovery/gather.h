/* Gathers a job in the look's roster, where DNS never lists all of it in one answer. Without a roster these do nothing.
 */
#pragma once

#include "look.h"

/* Follows source_read() for one source, with its result, and may replace that, the reading and the error. */
enum discovery_result gather_source(struct look *look, size_t source, enum discovery_result result, struct err *err);
/*
 * Once the sources are read: keeps the entry that DNS gave this task alive, or adds one where DNS hides it. It bears on
 * the next look.
 */
void gather_self(const struct look *look);
