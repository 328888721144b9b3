/* Keras's zip file: metadata.json, config.json, and then the weights. */
#include <string.h>

#include "zip.h"

/* Many an archive has a config.json, but only Keras names its version first. */
static bool is_keras(struct zip *zip)
{
    struct span bytes;
    const struct zip_member *metadata = zip_find(zip, "metadata.json");
    return metadata && zip_bytes(zip, metadata, &bytes) && SPAN_HAS(&bytes, 0, "{\"keras_version\"");
}

bool keras_abandoned(struct zip *zip)
{
    struct span bytes;
    if (!is_keras(zip))
        return false;
    const struct zip_member *weights = zip_find(zip, "model.weights.h5");
    if (!weights)
        return !zip_find(zip, "model.weights.npz");
    return !weights->compressed && (!zip_bytes(zip, weights, &bytes) || hdf5_check(&bytes) == WHOLE_NO);
}

bool keras_is_note(struct zip *zip, const char *member)
{
    return (strcmp(member, "metadata.json") == 0 || strcmp(member, "config.json") == 0) && is_keras(zip);
}
