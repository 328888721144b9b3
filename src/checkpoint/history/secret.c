#include "secret.h"

#include <string.h>
#include <sys/random.h>

#include "tfsup/base/digest.h"
#include "tfsup/base/text.h"

enum { OBJECT_BYTES_MAX = 4096 };

uint64_t secret_mark_of(const char *text)
{
    struct block_hash hash;
    uint64_t mark = 0;
    auto_done(block_hasher_done) struct block_hasher hasher = {.hashes = &hash, .size = strlen(text)};
    block_hasher_add(&hasher, 0, text, strlen(text));
    for (size_t i = 0; i < sizeof mark; i++)
        mark = mark << 8 | hash.bytes[i];
    return mark ? mark : 1;
}

void secret_anchor(struct store *store, const struct store_secret *secret)
{
    if (secret->mark)
        store_anchor(store, SECRET_KEY, secret->text);
}

static int note_secret(void *found, const struct store_entry *entry, struct err *err)
{
    (void)err;
    *(bool *)found |= strcmp(entry->key, SECRET_KEY) == 0;
    return 0;
}

/* Under some policies a bucket denies the read of an absent object, so only a listing can say that there is none. */
static int look_for(struct store *store, bool *found, struct err *err)
{
    *found = false;
    return store_list(store, SECRET_PREFIX, note_secret, found, err);
}

static void keep(struct store *store, struct store_secret *secret, const char *text)
{
    if (!secret->mark) {
        text_copy(secret->text, sizeof secret->text, text);
        secret->mark = secret_mark_of(secret->text);
    }
    secret_anchor(store, secret);
}

static int load(struct store *store, struct store_secret *secret, struct err *err)
{
    auto_buf struct buf text = {0};
    if (store_get(store, SECRET_KEY, OBJECT_BYTES_MAX, &text, err) < 0) {
        err->kind = ERR_OTHER;
        return *err->hint ? -1 : err_hint(err, "let every task of the job read " SECRET_KEY " in the store");
    }
    if (strspn(buf_text(&text), "0123456789abcdef") != STORE_SECRET_DIGITS) {
        err_set(err, "the store's " SECRET_KEY " is damaged: it is not %d hexadecimal digits", STORE_SECRET_DIGITS);
        return err_hint(err, "stop the job and delete that object; the next start makes another, and loses nothing");
    }
    keep(store, secret, text.data);
    return 0;
}

int secret_read(struct store *store, struct store_secret *secret, struct err *err)
{
    bool found = false;
    if (!secret->mark && look_for(store, &found, err) < 0)
        return -1;
    secret_anchor(store, secret);
    return found ? load(store, secret, err) : 0;
}

int secret_make(struct store *store, struct store_secret *secret, struct err *err)
{
    unsigned char random[DIGEST_SHA256_BYTES];
    bool found;
    secret_anchor(store, secret);
    if (look_for(store, &found, err) < 0)
        return -1;
    if (found)
        return secret->mark ? 0 : load(store, secret, err);

    if (getrandom(random, sizeof random, 0) != sizeof random)
        return err_sys(err, "draw the store's secret");
    auto_free char *line = mem_format("%s\n", secret->mark ? secret->text : digest_hex(random).text);
    bool made = store_create(store, SECRET_KEY, line, strlen(line), err) == 0;
    if (!made && err->kind != ERR_EXISTS)
        return *err->hint ? -1 : err_hint(err, "let this task write to the store");
    if (!made || store_emulates_create_only(store))
        return load(store, secret, err);
    secret->made |= !secret->mark;
    keep(store, secret, line);
    return 0;
}
