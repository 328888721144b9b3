/* A store's URL, the variables, an empty word, the files f and g, and the replies of the issuers and the store.
 */
#include <string.h>

#include "server.h"
#include "tfsup/store.h"

void fuzz(struct input *in)
{
    struct err err = {0};
    auto_free char *url = store_url_normalize(input_text(in), &err);
    if (!accepted(url, &err))
        return;
    auto_free char *again = store_url_normalize(url, &err);
    REQUIRE(again && strcmp(again, url) == 0);
    if (store_url_directory(url))
        return;

    input_environment(in);
    rig_file("f", input_until(in, NEXT_PART));
    rig_file("g", input_until(in, NEXT_PART));
    server_answer_from(in);
    struct store *store = store_open(&(struct store_config){.url = url}, &err);
    if (!accepted(store, &err))
        return;
    /* The second call finds the credentials kept, or due for renewal. */
    for (int call = 0; call < 2; call++) {
        auto_buf struct buf object = {0};
        accepted(store_get(store, "k", 64, &object, &err) == 0, &err);
    }
    store_close(store);
}
