/* What workers that train in step must have in common: the content of all that a trainer might resume from. */
#pragma once

#include "snapshot.h"

/* Leaves `fingerprint` as it is if no file counts. `files` may be NULL; it gets the paths of those that do, sorted. */
int fingerprint_of_snapshot(struct snapshot *snapshot, struct fingerprint *fingerprint, struct strlist *files,
                            struct err *err);
