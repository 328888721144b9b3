/* The store that is a prefix in an S3 bucket, at AWS or on a compatible server. */
#pragma once

#include "../bucket/bucket.h"
#include "tfsup/base/digest.h"

#define S3_REGION_SIZE 64
#define S3_DNS_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define S3_NAME_CHARACTERS S3_DNS_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"

enum s3_checksums {
    S3_CRC32C,
    S3_CRC32C_AND_MD5, /* the server takes CRC32C but shows no sign of checking it */
    S3_MD5,
};

/* What the server does with If-None-Match. */
enum s3_conditions { S3_CONDITIONS_UNTRIED, S3_CONDITIONS_OBEYED, S3_CONDITIONS_IGNORED, S3_CONDITIONS_REFUSED };

struct s3 {
    struct bucket bucket;
    struct http_endpoint endpoint; /* with no host for AWS's own, which follows the region */
    bool path_style;
    const char *encryption, *kms_key; /* NULL leaves it to the bucket */
    struct aws_files files;

    /* Corrected by what the server answers. */
    char region[S3_REGION_SIZE];
    enum s3_checksums checksums;
    enum s3_conditions conditions;
    bool deletes_singly, ignores_encryption;
};

struct s3_request {
    struct bucket_request request;
    char signed_region[S3_REGION_SIZE];
    bool region_corrected;
    /* Of an upload. */
    struct digest_text payload_hash, md5; /* the second is empty until a server needs it */
    bool sent_crc;
};

/* request.c */
int s3_address(struct bucket_request *request, struct err *err);
enum http_verdict s3_judge(struct bucket_request *request, struct err *err);

/* refusal.c */
enum http_verdict s3_judge_refusal(struct bucket_request *request, struct err *err);
bool s3_code_may_pass(const char *code);
bool s3_region_is_valid(const char *region);
/* Whether the server says that it lacks a feature, with `word` in its reason if the status alone is not clear. */
bool s3_lacks_feature(const struct bucket_request *request, const char *word);

/* write.c */
int s3_create(struct store *store, const char *key, const void *bytes, size_t length, struct err *err);
int s3_build_upload(struct bucket_request *request, struct err *err);
enum http_verdict s3_review_upload(struct bucket_request *request, enum http_verdict verdict, struct err *err);

/* delete.c */
int s3_delete(struct store *store, const struct strlist *keys, struct err *err);
int s3_abort_uploads(struct store *store, const char *prefix, const struct store_judge *judge, struct err *err);
