/* One platform, and the helpers that all of them use. */
#pragma once

#include "tfsup/base/json.h"
#include "tfsup/base/limits.h"
#include "tfsup/base/mem.h"
#include "tfsup/platform.h"

/* Both functions run in PID 1 at every start, so they must not touch files, DNS or the network. */
struct platform {
    const char *name;
    /* The name of a variable which shows that this platform started us, or NULL. */
    const char *(*detect)(void);
    /*
     * Fills in the report, the grace and the job id first: they are used even after an error. An error ends the run
     * only if the user gave no peers. With --platform NAME it is called whatever `detect` says.
     */
    int (*describe)(const struct discovery_config *given, struct platform_report *report, struct err *err);
};

extern const struct platform platform_aws_batch, platform_azure_batch, platform_ecs, platform_gcp_batch,
    platform_kubernetes, platform_mpi, platform_nomad, platform_sagemaker, platform_skypilot, platform_slurm,
    platform_tony, platform_vertex;

#define UNUSED __attribute__((unused))
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

bool platform_counts_given(const struct discovery_config *given);
/* The first of NAMES(...) that is set and not empty, or NULL. */
const char *platform_first_set(const char *const *names);
/* Fails unless all are set, and names each one that is not. */
int platform_require(const char *const *names, struct err *err);
/* A copy of the variable's value, or NULL. */
char *platform_text(const char *name);
/* Leaves `number` alone if the variable is not set. */
int platform_number(const char *name, int least, int most, int *number, struct err *err);
/* Requires both variables, and sets `rank` and `count`. */
int platform_rank_of(const char *rank, const char *count, struct platform_report *report, struct err *err);
/* Adds the entries of a variable that holds a list, with its ranges expanded. */
int platform_split(const char *name, struct strlist *hosts, struct err *err);
/* The list as one text, for `hosts` or `roles`. */
char *platform_join_list(const struct strlist *hosts);
/* Sets `hosts` and `count`; and `local_rank`, if `rank` is set. */
void platform_set_pool(struct platform_report *report, const struct strlist *hosts);
/* This machine's first IPv4 address that is neither loopback nor link-local, or NULL. The caller frees it. */
char *platform_own_address(void);

/* The JSON object in a variable, or NULL with an error. */
cJSON *platform_json(const char *name, struct err *err);
/* Adds the texts of a JSON array. `what` names it in an error. */
int platform_json_list(const cJSON *array, const char *what, struct strlist *texts, struct err *err);
/* Only for a platform_lister. A file that is missing or half written is WAITING. */
enum discovery_result platform_json_file(const char *path, cJSON **json, struct err *err);
