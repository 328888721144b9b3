/*
 * The links and empty directories of a draft. A trainer resumes from where a link leads, so a link is stored only with
 * its target. While its new target cannot be stored, the last generation's link and target stand in.
 */
#pragma once

#include "snapshot.h"

/* Adds those of the snapshot that fit the draft's files. */
void draft_add_links(const struct snapshot *snapshot, struct manifest *draft);
/* Lists, sorted, the base's links that must stay, and the files and directories that must stay for a link's sake. */
void draft_find_linked(const struct snapshot *snapshot, const struct manifest *draft, struct strlist *linked);
