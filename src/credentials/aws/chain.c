/* Chooses the source of AWS's keys, in botocore's order, and the roles to assume with them. */
#include <string.h>
#include <strings.h>

#include "aws.h"
#include "tfsup/base/log.h"

#define EARLY_PATIENCE_MS 8000

enum aws_source { AWS_ENVIRONMENT, AWS_WEB_IDENTITY, AWS_PROFILE_KEYS, AWS_CONTAINER, AWS_INSTANCE };

struct chain {
    struct provider provider;
    const struct aws_files *files;
    const char *region;

    enum aws_source source;
    const char *profile;      /* of AWS_WEB_IDENTITY and AWS_PROFILE_KEYS */
    struct aws_role roles[8]; /* assumed in turn with the source's keys, from the last to the first */
    size_t role_count;
    struct aws_role web_role;
    bool last_resort; /* nothing was set up, so a failure means that nothing was found */
};

enum finding { FAULTY = -1, ABSENT, FOUND };

static const char *value(const struct chain *chain, const char *profile, const char *key)
{
    return aws_profile_value(chain->files, profile, key);
}

static bool has_keys(const struct aws_files *files, enum aws_file file, const char *profile)
{
    return aws_file_value(files, file, profile, "aws_access_key_id") ||
           aws_file_value(files, file, profile, "aws_secret_access_key");
}

static bool refuses(const struct chain *chain, const char *profile, const char *key, struct err *err)
{
    if (!value(chain, profile, key))
        return false;
    err_set(err, "profile \"%s\" uses %s, which tfsup does not support", profile, key);
    err_hint(err, "choose another AWS_PROFILE, or pass on its keys: aws configure export-credentials --format env");
    return true;
}

static enum finding found(struct chain *chain, enum aws_source source)
{
    chain->source = source;
    return FOUND;
}

static enum finding choose_web_identity(struct chain *chain, const char *profile, bool with_variables, struct err *err)
{
    struct aws_role *role = &chain->web_role;
    const struct {
        const char **field, *variable, *key;
    } settings[] = {
        {&role->web_identity_file, "AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file"},
        {&role->arn, "AWS_ROLE_ARN", "role_arn"},
        {&role->session_name, "AWS_ROLE_SESSION_NAME", "role_session_name"},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *given = with_variables ? env_own(settings[i].variable) : NULL;
        *settings[i].field = given ? given : value(chain, profile, settings[i].key);
    }
    if (!role->web_identity_file)
        return ABSENT;
    if (role->arn)
        return found(chain, AWS_WEB_IDENTITY);
    err_set(err, "a web identity token is given, but no role");
    return err_hint(err, "set AWS_ROLE_ARN, or the profile's role_arn");
}

/* What a profile gives without assuming a role. */
static enum finding choose_in_profile(struct chain *chain, const char *profile, bool with_variables, struct err *err)
{
    enum finding web = choose_web_identity(chain, profile, with_variables, err);
    chain->profile = profile;
    if (web != ABSENT)
        return web;
    if (refuses(chain, profile, "sso_session", err) || refuses(chain, profile, "sso_start_url", err) ||
        refuses(chain, profile, "sso_role_name", err) || refuses(chain, profile, "sso_account_id", err))
        return FAULTY;
    if (has_keys(chain->files, AWS_FILE_CREDENTIALS, profile))
        return found(chain, AWS_PROFILE_KEYS);
    if (refuses(chain, profile, "login_session", err) || refuses(chain, profile, "credential_process", err))
        return FAULTY;
    return has_keys(chain->files, AWS_FILE_CONFIG, profile) ? found(chain, AWS_PROFILE_KEYS) : ABSENT;
}

static bool assumes_role(const struct chain *chain, const char *profile)
{
    return value(chain, profile, "role_arn") && !value(chain, profile, "web_identity_token_file");
}

static enum finding choose_named_source(struct chain *chain, const char *profile, const char *name, struct err *err)
{
    if (strcasecmp(name, "Environment") == 0)
        return found(chain, AWS_ENVIRONMENT);
    if (strcasecmp(name, "Ec2InstanceMetadata") == 0)
        return found(chain, AWS_INSTANCE);
    if (strcasecmp(name, "EcsContainer") != 0)
        return err_set(err,
                       "credential_source of profile \"%s\" must be Environment, EcsContainer or Ec2InstanceMetadata",
                       profile);
    if (aws_container_is_set_up())
        return found(chain, AWS_CONTAINER);
    return err_set(err, "profile \"%s\" needs a container's credentials, and the container has none", profile);
}

static enum finding choose_roles(struct chain *chain, const char *profile, struct err *err)
{
    const struct aws_files *files = chain->files;
    while (chain->role_count < COUNT_OF(chain->roles)) {
        const char *parent = value(chain, profile, "source_profile");
        const char *named = value(chain, profile, "credential_source");
        chain->roles[chain->role_count++] = (struct aws_role){
            .arn = value(chain, profile, "role_arn"),
            .session_name = value(chain, profile, "role_session_name"),
            .external_id = value(chain, profile, "external_id"),
            .duration_seconds = value(chain, profile, "duration_seconds"),
        };
        if (refuses(chain, profile, "mfa_serial", err))
            return FAULTY;
        if (!parent == !named)
            return err_set(err, "role_arn of profile \"%s\" needs either source_profile or credential_source", profile);
        if (named)
            return choose_named_source(chain, profile, named, err);
        if (!assumes_role(chain, parent) || has_keys(files, AWS_FILE_CREDENTIALS, parent) ||
            has_keys(files, AWS_FILE_CONFIG, parent)) {
            enum finding finding = choose_in_profile(chain, parent, false, err);
            return finding != ABSENT ? finding : err_set(err, "source_profile \"%s\" has no credentials", parent);
        }
        profile = parent;
    }
    return err_set(err, "source_profile of profile \"%s\" leads in a circle, or through more than %zu roles",
                   files->profile, COUNT_OF(chain->roles));
}

static enum finding choose(struct chain *chain, struct err *err)
{
    const char *profile = chain->files->profile;
    if (aws_environment_has_keys())
        return found(chain, AWS_ENVIRONMENT);
    if (assumes_role(chain, profile))
        return choose_roles(chain, profile, err);
    enum finding finding = choose_in_profile(chain, profile, true, err);
    if (finding != ABSENT)
        return finding;
    chain->last_resort = !aws_container_is_set_up();
    return found(chain, chain->last_resort ? AWS_INSTANCE : AWS_CONTAINER);
}

/* From the files as they are now: something may have written new keys. */
static int read_profile_keys(const char *profile, struct credentials *keys, struct err *err)
{
    auto_done(aws_files_done) struct aws_files files = {0};
    if (aws_files_read(&files, err) < 0)
        return -1;
    enum aws_file file = has_keys(&files, AWS_FILE_CREDENTIALS, profile) ? AWS_FILE_CREDENTIALS : AWS_FILE_CONFIG;
    const char *session_token = aws_file_value(&files, file, profile, "aws_session_token");
    *keys = aws_keys_of(aws_file_value(&files, file, profile, "aws_access_key_id"),
                        aws_file_value(&files, file, profile, "aws_secret_access_key"),
                        session_token ? session_token : aws_file_value(&files, file, profile, "aws_security_token"));
    if (keys->access_key && keys->secret_key)
        return 0;
    return err_set(err, "profile \"%s\" lacks %s", profile,
                   keys->access_key ? "aws_secret_access_key" : "aws_access_key_id");
}

static int ask_source(const struct chain *chain, struct fetch *fetch, struct err *err)
{
    switch (chain->source) {
    case AWS_ENVIRONMENT:
        return aws_keys_of_environment(&fetch->got, err);
    case AWS_WEB_IDENTITY:
        return aws_assume_role(fetch, chain->files, chain->region, &chain->web_role, err);
    case AWS_PROFILE_KEYS:
        return read_profile_keys(chain->profile, &fetch->got, err);
    case AWS_CONTAINER:
        return aws_ask_container(fetch, err);
    case AWS_INSTANCE:
        break;
    }
    if (aws_ask_instance(fetch, chain->files, err) == 0)
        return 0;
    if (!chain->last_resort || !fetch->first)
        return -1;
    err_wrap(err,
             "found no AWS credentials: no keys in the environment; no AWS_WEB_IDENTITY_TOKEN_FILE; none for profile "
             "\"%s\" in %s; no AWS_CONTAINER_CREDENTIALS_RELATIVE_URI or _FULL_URI; and last",
             chain->files->profile, buf_text(&chain->files->looked_at));
    return err_hint(err,
                    "give the task a role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. On EC2, a container "
                    "with its own network needs the instance's metadata hop limit to be 2");
}

static int fetch_keys(struct provider *provider, struct fetch *fetch, struct err *err)
{
    const struct chain *chain = (struct chain *)provider;
    if (fetch->early)
        fetch->http.patience_ms = EARLY_PATIENCE_MS;
    if (ask_source(chain, fetch, err) < 0)
        return -1;
    for (size_t i = chain->role_count; i--;)
        if (aws_assume_role(fetch, chain->files, chain->region, &chain->roles[i], err) < 0)
            return -1;
    log_debug("took AWS credentials from %s", provider->source);
    return 0;
}

struct provider *provider_for_aws(const struct aws_files *files, const char *region, const struct http_config *http,
                                  struct err *err)
{
    static const char *const names[] = {
        [AWS_ENVIRONMENT] = "the environment",
        [AWS_WEB_IDENTITY] = "the web identity's role",
        [AWS_PROFILE_KEYS] = "the profile",
        [AWS_CONTAINER] = "the container's credentials endpoint",
        [AWS_INSTANCE] = "the instance metadata service",
    };
    auto_free struct chain *chain = provider_new(sizeof *chain, http);
    chain->files = files;
    chain->region = region;
    if (choose(chain, err) == FAULTY)
        return NULL;
    chain->provider.fetch = fetch_keys;
    chain->provider.source = chain->role_count ? "the profile's role" : names[chain->source];
    chain->provider.fixed = chain->source == AWS_ENVIRONMENT && !chain->role_count;

    /* What needs no request shows its faults now. */
    bool local = chain->source == AWS_ENVIRONMENT || chain->source == AWS_PROFILE_KEYS ||
                 (chain->source == AWS_INSTANCE && aws_instance_is_disabled());
    if (local && !chain->role_count && !provider_get(&chain->provider, &(struct lease_use){0}, err))
        return NULL;
    return take_pointer(&chain);
}
