/* What a new generation holds: the snapshot's files, and what must be carried over from the last. */
#pragma once

#include "snapshot.h"

/* Files still to be sent have an empty key. */
void draft_manifest(const struct snapshot *snapshot, struct manifest *draft);
