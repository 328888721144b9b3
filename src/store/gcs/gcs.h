/* The store that is a prefix in a Cloud Storage bucket. It uses the XML API, which alone has parallel uploads. */
#pragma once

#include "../bucket/bucket.h"

#define GCS_EMULATOR_VARIABLE "STORAGE_EMULATOR_HOST"

/* As Google's clients do, we send an emulator no credentials: the store has no provider until it asks for them. */
struct gcs {
    struct bucket bucket;
    struct http_endpoint endpoint;
    bool emulated;
};

/* request.c */
int gcs_address(struct bucket_request *request, struct err *err);
enum http_verdict gcs_judge(struct bucket_request *request, struct err *err);
