/* Moves files over HTTP side by side, large ones in parts. A back end supplies the call for each step. */
#pragma once

#include "backend.h"

struct parallel_part {
    uint32_t crc32c;            /* of the bytes moved; the part's call sets it */
    struct block_hasher hasher; /* the part's call feeds it those bytes */
    char *receipt;              /* what the service gave for it, if anything */
};

struct parallel_file {
    const struct store_file *file;
    int fd;
    uint64_t part_size;
    size_t part_count;
    struct parallel_part *parts;
    char *session; /* the service's name for an upload in parts; PARALLEL_BEGIN's call sets it */
    uint64_t mark; /* random: lets a back end recognise the object that this very upload made */
};

/* The checksum of the whole file, once all its parts have moved. */
uint32_t parallel_crc32c(const struct parallel_file *file);

/* Only an upload in several parts has other steps than PARALLEL_PART. */
enum parallel_step_kind { PARALLEL_BEGIN, PARALLEL_PART, PARALLEL_FINISH, PARALLEL_ABORT };

struct parallel_step {
    struct parallel_file *file;
    enum parallel_step_kind kind;
    size_t part;
    uint64_t offset, length;
};

/* Suits every service that takes 10,000 parts of 8 MiB or more. A file of up to 16 MiB is one part. */
uint64_t part_size_for_upload(uint64_t file_size);

struct parallel_method {
    bool uploads;
    bool begins_at_once; /* the service has no PARALLEL_BEGIN, so there is no session and no PARALLEL_ABORT either */
    uint64_t (*part_size)(uint64_t file_size);
    /* The step outlives the call. */
    struct http_call *(*call_new)(struct store *store, const struct parallel_step *step);
    void (*call_free)(struct http_call *call);
};

int parallel_transfer(struct store *store, const struct parallel_method *method, const struct store_transfer *transfer,
                      struct err *err);

/* One small call for each key. The first that fails ends them all, and its key leads the error. */
int parallel_each_key(struct store *store, const struct strlist *keys,
                      struct http_call *(*call_new)(struct store *store, const char *key),
                      void (*call_free)(struct http_call *call), struct err *err);
