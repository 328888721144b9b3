#include "tfsup/store.h"

#include "azure/azure.h"
#include "gcs/gcs.h"
#include "s3/s3.h"

/* The back ends whose credentials may come from a service, which opening does not ask. */
static const struct {
    const struct store_backend *backend;
    int (*sign_in)(struct store *store, struct err *err);
} signers[] = {
    {&store_s3_backend, s3_sign_in},
    {&store_gcs_backend, gcs_sign_in},
    {&store_azure_backend, azure_sign_in},
};

int store_check(const char *url, struct err *err)
{
    struct store *store = store_open(&(struct store_config){.url = url}, err);
    int result = store ? 0 : -1;
    for (size_t i = 0; store && i < COUNT_OF(signers); i++)
        if (store->backend == signers[i].backend && signers[i].sign_in(store, err) < 0)
            result = err_wrap(err, "open %s", store->config.url);
    store_close(store);
    return result;
}

bool store_emulates_create_only(const struct store *store)
{
    const struct s3 *s3 = store->backend == &store_s3_backend ? store->state : NULL;
    return s3 && (s3->conditions == S3_CONDITIONS_IGNORED || s3->conditions == S3_CONDITIONS_REFUSED);
}
