/* A set of keys: from the environment, or from an issuer's reply. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "aws.h"
#include "tfsup/base/clock.h"

#define HARMLESS_OFFSET_MS 60000

/* A secret made with `echo` ends in a line break, which no key has. */
static char *copy_key(const char *value)
{
    size_t length = value ? strlen(value) : 0;
    while (length && isspace((unsigned char)value[length - 1]))
        length--;
    return length ? mem_strndup(value, length) : NULL;
}

struct credentials aws_keys_of(const char *access_key, const char *secret_key, const char *session_token)
{
    return (struct credentials){.access_key = copy_key(access_key),
                                .secret_key = copy_key(secret_key),
                                .session_token = copy_key(session_token)};
}

int aws_keys_of_environment(struct credentials *keys, struct err *err)
{
    const char *session_token =
        env_own("AWS_SESSION_TOKEN") ? env_own("AWS_SESSION_TOKEN") : env_own("AWS_SECURITY_TOKEN");
    *keys = aws_keys_of(env_own("AWS_ACCESS_KEY_ID"), env_own("AWS_SECRET_ACCESS_KEY"), session_token);
    if (keys->access_key && keys->secret_key)
        return 0;
    err_set(err, "%s is not set", keys->access_key ? "AWS_SECRET_ACCESS_KEY" : "AWS_ACCESS_KEY_ID");
    return err_hint(err, "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
}

bool aws_environment_has_keys(void)
{
    auto_done(credentials_done) struct credentials keys =
        aws_keys_of(env_own("AWS_ACCESS_KEY_ID"), env_own("AWS_SECRET_ACCESS_KEY"), NULL);
    return keys.access_key || keys.secret_key;
}

int64_t aws_clock_offset(const struct http_call *answer)
{
    int64_t server_ms;
    if (!http_reply_date(answer, &server_ms))
        return 0;
    int64_t offset_ms = server_ms - clock_wall_ms();
    return llabs(offset_ms) > HARMLESS_OFFSET_MS ? offset_ms : 0;
}

/* RFC 3339, to the second. */
static bool parse_time(const char *text, int64_t *wall_ms)
{
    struct tm zone = {0};
    const char *rest = clock_wall_parse(text, wall_ms);
    if (rest && *rest == '.')
        rest += 1 + strspn(rest + 1, "0123456789");
    if (rest && *rest && strcmp(rest, "UTC") != 0)
        rest = strptime(rest, "%z", &zone);
    *wall_ms -= (int64_t)zone.tm_gmtoff * 1000;
    return rest;
}

int aws_take_keys(struct fetch *fetch, const struct http_call *answer, const char *access_key, const char *secret_key,
                  const char *session_token, const char *expiration, struct err *err)
{
    struct credentials keys = aws_keys_of(access_key, secret_key, session_token);
    int64_t end_ms = 0;
    bool ends = expiration && *expiration, whole = keys.access_key && keys.secret_key;

    if (!whole || (ends && !parse_time(expiration, &end_ms))) {
        credentials_done(&keys);
        return err_set(err, "%s", whole ? "the reply's Expiration is not a time" : "the reply holds no keys");
    }
    credentials_done(&fetch->got);
    fetch->got = keys;
    fetch->lifetime_ms = ends ? end_ms - clock_wall_ms() - aws_clock_offset(answer) : CLOCK_NEVER;
    return 0;
}

bool aws_quotes(const char *message, const char *secret)
{
    auto_free char *start = secret && *secret ? mem_strndup(secret, strnlen(secret, 16)) : NULL;
    return start && strstr(message, start);
}
