/* One option's setting, by its name: its text and origin, and the parsing of that text into its field. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "table.h"

struct phrase options_variable(const char *name)
{
    struct phrase variable;
    snprintf(variable.text, sizeof variable.text, VARIABLE_PREFIX "%s", name);
    for (char *at = variable.text; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    return variable;
}

const char *origin_name(enum origin origin)
{
    static const char *const names[] = {[ORIGIN_DEFAULT] = "default",
                                        [ORIGIN_PLATFORM] = "platform",
                                        [ORIGIN_VARIABLE] = "variable",
                                        [ORIGIN_FLAG] = "flag"};
    return names[origin];
}

const struct option *options_find(const char *name)
{
    for (size_t i = 0; i < option_count; i++)
        if (strcmp(option_table[i].name, name) == 0)
            return &option_table[i];
    return NULL;
}

struct setting *options_setting(const struct options *options, const char *name)
{
    return &options->settings[options_find(name) - option_table];
}

enum origin options_origin(const struct options *options, const char *name)
{
    return options_setting(options, name)->origin;
}

bool options_given(const struct options *options, const char *name)
{
    return options_origin(options, name) > ORIGIN_PLATFORM;
}

bool options_have_role_command(const struct options *options)
{
    for (int role = 0; role < ROLE_COUNT; role++)
        if (options->launch.commands[role])
            return true;
    return false;
}

/* The id is one segment of a URL's path, whatever it holds. */
int options_expand_job_id(const struct options *options, char **url, struct err *err)
{
    static const char mark[] = "%job_id%";
    const char *id = options_setting(options, "job-id")->value, *rest = *url;
    if (!strstr(rest, mark))
        return 0;
    if (!id || strpbrk(id, "/?#\\") || !id[strspn(id, ".")]) {
        err_set(err, "it uses %s, and --job-id %s", mark, id ? "is no plain name" : "is not set");
        return err_hint(err, "give --job-id a name without slashes, the same on every task and at every restart");
    }
    auto_buf struct buf text = {0};
    for (const char *at; (at = strstr(rest, mark)); rest = at + strlen(mark))
        buf_format(&text, "%.*s%s", (int)(at - rest), rest, id);
    buf_add_text(&text, rest);
    free(*url);
    *url = buf_take(&text);
    return 0;
}

int options_apply(struct options *options, const char *name, struct err *err)
{
    const struct option *option = options_find(name);
    struct setting *setting = &options->settings[option - option_table];
    void *field = (char *)options + option->at;

    if (!setting->value) {
        if (option->parse == parse_number || option->parse == parse_choice)
            *(int *)field = -1;
        return 0;
    }
    if ((!option->is_url || options_expand_job_id(options, &setting->value, err) == 0) &&
        option->parse(option, setting->value, field, err) == 0)
        return 0;
    if (!strstr(setting->value, "://")) /* a URL may hold a secret */
        err_wrap(err, "bad value \"%.200s\"", setting->value);
    if (setting->origin == ORIGIN_VARIABLE)
        return err_wrap(err, "%s (--%s)", options_variable(option->name).text, option->name);
    return err_wrap(err, "--%s", option->name);
}
