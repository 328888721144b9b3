/* What a generation's paths would mean to a trainer, once they are restored. No I/O. */
#pragma once

#include "manifest.h"

/*
 * Where the link leads, as the kernel would find it: a file's path, or a directory's with its slash. NULL unless every
 * step stays among the manifest's own files, links and directories. So nothing else on a disk can lead it outside.
 */
char *layout_resolve(const struct manifest *manifest, const struct link *link);
/* Removes the links that lead nowhere, and the empty directories whose place is taken. */
void layout_prune(struct manifest *manifest);

/* Adds to a sorted list the series of its numbered directories, for the next. */
void layout_add_series(const struct manifest *manifest, struct strlist *series);
/*
 * Whether the path lies in a directory that has none of the manifest's files but is named like a save. A trainer that
 * resumes from its highest number would pick that, and find nothing.
 */
bool layout_feigns_save(const struct manifest *manifest, const struct strlist *series, const char *path);
