#include "fingerprint.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "../formats/zip.h"
#include "tfsup/base/blocks.h"
#include "tfsup/base/digest.h"
#include "tfsup/base/log.h"

/* tf.compat.v1 writes its graph as PREFIX.meta beside each checkpoint. */
static bool is_meta_graph(const struct snapshot *snapshot, const char *path)
{
    struct stat info;
    if (!text_ends_with(path, ".meta"))
        return false;
    auto_free char *index = mem_format("%.*s.index", (int)(strlen(path) - strlen(".meta")), path);
    auto_close int fd = tree_open_file(snapshot->root, index, &info);
    return fd >= 0;
}

/* No trainer runs yet, so a file that is open for writing takes some program's output. */
static bool is_no_state(struct snapshot *snapshot, const struct snapshot_entry *entry)
{
    return entry->kind == FILE_PLAIN &&
           (name_only_describes(entry->file.path) || is_meta_graph(snapshot, entry->file.path) ||
            snapshot_is_open(snapshot, entry));
}

static bool add_bytes(struct digest *digest, struct span *bytes)
{
    char piece[64 << 10];
    auto_free struct block_hash *hashes = blocks_new(bytes->size);
    auto_done(block_hasher_done) struct block_hasher hasher = {.hashes = hashes, .size = bytes->size};
    for (uint64_t at = 0; at < bytes->size; at += sizeof piece) {
        size_t step = bytes->size - at < sizeof piece ? (size_t)(bytes->size - at) : sizeof piece;
        if (!span_read(bytes, at, piece, step))
            return false;
        block_hasher_add(&hasher, at, piece, step);
    }
    digest_add(digest, &bytes->size, sizeof bytes->size);
    digest_add(digest, hashes, blocks_in(bytes->size) * sizeof *hashes);
    return true;
}

/* A zip file counts by its members, without their dates. */
static bool add_content(struct digest *digest, struct span *file)
{
    auto_done(zip_done) struct zip zip = {0};
    if (!SPAN_HAS(file, 0, ZIP_SIGNATURE) || zip_open(&zip, file) != WHOLE_YES)
        return add_bytes(digest, file);
    for (size_t i = 0; i < zip.count; i++) {
        const struct zip_member *member = &zip.members[i];
        struct span bytes;
        if (keras_is_note(&zip, member->name))
            continue;
        if (!zip_bytes(&zip, member, &bytes))
            return add_bytes(digest, file);
        digest_add(digest, member->name, strlen(member->name) + 1);
        if (!add_bytes(digest, &bytes))
            return false;
    }
    return true;
}

/* An index speaks for its shards. Of a SavedModel's graph, only that it is there. */
static int add_line(const struct snapshot *snapshot, const struct snapshot_entry *entry, struct strlist *lines,
                    struct err *err)
{
    const char *path = entry->file.path;
    auto_close int fd = snapshot_open(snapshot, entry, err);
    if (fd < 0)
        return -1;
    if (entry->has_index || strcmp(name_of(path), "saved_model.pb") == 0) {
        strlist_add_owned(lines, mem_format("%s\t%08" PRIx32, path, entry->digest));
        return 0;
    }
    struct span file;
    struct digest digest;
    span_init(&file, fd, entry->file.size, snapshot->rules->progress);
    digest_init(&digest, DIGEST_SHA256);
    int result = add_content(&digest, &file) ? 0 : err_sys(err, "read %s", path);
    strlist_add_owned(lines, mem_format("%s\t%s", path, digest_finish(&digest).text));
    return result;
}

int fingerprint_of_snapshot(struct snapshot *snapshot, struct fingerprint *fingerprint, struct strlist *files,
                            struct err *err)
{
    auto_strlist struct strlist lines = {0};
    const char *passed_over = NULL;
    size_t passed_count = 0;
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct snapshot_entry *entry = &snapshot->entries[i];
        if (entry->superseded || entry->kind == FILE_LOG)
            continue;
        if (is_no_state(snapshot, entry))
            passed_over = passed_count++ ? passed_over : entry->file.path;
        else if (add_line(snapshot, entry, &lines, err) < 0)
            return -1;
    }
    if (passed_count)
        log_info("%zu files in %s, such as %s, are taken to hold no training state and may differ between tasks",
                 passed_count, snapshot->rules->dir, passed_over);
    if (!lines.count)
        return 0;

    struct digest digest;
    digest_init(&digest, DIGEST_SHA256);
    strlist_sort(&lines);
    for (size_t i = 0; i < lines.count; i++) {
        digest_add(&digest, lines.items[i], strlen(lines.items[i]) + 1);
        if (files)
            strlist_add_owned(files, mem_strndup(lines.items[i], strcspn(lines.items[i], "\t")));
    }
    snprintf(fingerprint->text, sizeof fingerprint->text, "%.16s", digest_finish(&digest).text);
    return 0;
}
