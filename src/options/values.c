/* From an option's text to its value. */
#include <signal.h>
#include <string.h>
#include <strings.h>

#include "table.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/signal_name.h"
#include "tfsup/checkpoint.h"
#include "tfsup/store.h"

#define PARSER(name)                                                                                                   \
    int name(const struct option *option __attribute__((unused)), const char *text, void *field,                       \
             struct err *err __attribute__((unused)))

/* The place of `text` among words that single spaces separate, or -1. */
static int find_word(const char *words, const char *text)
{
    for (int place = 0; *words; place++) {
        size_t length = strcspn(words, " ");
        if (length == strlen(text) && strncasecmp(words, text, length) == 0)
            return place;
        words += length + (words[length] == ' ');
    }
    return -1;
}

PARSER(parse_text)
{
    *(const char **)field = text;
    return 0;
}

PARSER(parse_switch)
{
    int place = find_word("0 1 false true no yes off on", text);
    if (place < 0) {
        err_set(err, "neither on nor off");
        return err_hint(err, "write 1 or 0, true or false, yes or no, on or off");
    }
    *(bool *)field = place % 2;
    return 0;
}

PARSER(parse_filter)
{
    if (parse_switch(option, strcasecmp(text, "default") == 0 ? "on" : text, field, err) == 0)
        return 0;
    err_set(err, "no such filter");
    return err_hint(err, "write default or off");
}

PARSER(parse_number)
{
    uint64_t number;
    if (!text_to_number(text, (uint64_t)option->max, &number) || (int)number < option->min) {
        if (!*text || text[strspn(text, "0123456789")])
            err_set(err, "not a number that fits (at most %d)", option->max);
        else if (text_to_number(text, (uint64_t)option->max, &number))
            err_set(err, "less than %d", option->min);
        else
            err_set(err, "past the limit of %d", option->max);
        return err_hint(err, "write a whole number from %d to %d", option->min, option->max);
    }
    *(int *)field = (int)number;
    return 0;
}

PARSER(parse_port)
{
    *(int *)field = PORT_AUTO;
    if (strcasecmp(text, "auto") == 0 || parse_number(option, text, field, err) == 0)
        return 0;
    return err_hint(err, "write a whole number from %d to %d, or auto", option->min, option->max);
}

PARSER(parse_gpus)
{
    *(int *)field = GPUS_ALL;
    if (strcasecmp(text, "all") == 0 || parse_number(option, text, field, err) == 0)
        return 0;
    return err_hint(err, "write how many GPUs this task needs, or all; CUDA_VISIBLE_DEVICES says which it may use");
}

PARSER(parse_processes)
{
    *(int *)field = PROCESSES_BY_GPU;
    if (strcasecmp(text, "gpu") == 0 || parse_number(option, text, field, err) == 0)
        return 0;
    return err_hint(err, "write how many trainers this task runs, from 1 to %d, or gpu for one on each GPU",
                    option->max);
}

PARSER(parse_choice)
{
    *(int *)field = find_word(option->choices, text);
    if (*(int *)field >= 0)
        return 0;
    err_set(err, "no such choice");
    return err_hint(err, "write one of: %s", option->choices);
}

PARSER(parse_either)
{
    int place;
    int result = parse_choice(option, text, &place, err);
    *(bool *)field = place == 1;
    return result;
}

PARSER(parse_task)
{
    *(const char **)field = text;
    return checkpoint_check_task(text, err);
}

PARSER(parse_duration)
{
    if (duration_parse(text, field))
        return 0;
    err_set(err, "not a duration");
    return err_hint(err, "write it like 500ms, 30s, 5m, 1h30m or 1d; a bare number means seconds");
}

PARSER(parse_period)
{
    if (parse_duration(option, text, field, err) < 0)
        return -1;
    if (*(int64_t *)field > 0)
        return 0;
    err_set(err, "no time at all");
    return err_hint(err, "write a longer one, like 15s");
}

PARSER(parse_period_or_off)
{
    return parse_duration(option, strcasecmp(text, "off") == 0 ? "0" : text, field, err);
}

PARSER(parse_signal)
{
    *(int *)field = signal_parse(text);
    int signal = *(int *)field;
    if (signal > 0 && signal != SIGSTOP && signal != SIGCONT && signal != SIGCHLD)
        return 0;
    err_set(err, "not a signal that stops a program");
    return err_hint(err, "write a name like TERM or SIGUSR1, or a number from 1 to 64");
}

static int parse_mappings(const char *text, int (*parse_side)(const char *text), struct mapping *rules, struct err *err)
{
    auto_strlist struct strlist pairs = {0};
    strlist_split(&pairs, text, ", \t");
    if (!pairs.count)
        return err_set(err, "holds no rule");
    for (size_t i = 0; i < pairs.count; i++) {
        char *rest = pairs.items[i];
        int from = parse_side(strsep(&rest, ":")), to = rest ? parse_side(rest) : -1;
        if (from < 0 || to < 0)
            return err_set(err, "not a list of FROM:TO");
        if (rules[from].set && rules[from].to != to)
            return err_set(err, "two rules for %s", pairs.items[i]);
        rules[from] = (struct mapping){.set = true, .to = (uint8_t)to};
    }
    return 0;
}

PARSER(parse_rewrites)
{
    struct mapping *rules = field;
    int result = parse_mappings(text, signal_parse, rules, err);
    if (result == 0 && (rules[0].set || rules[SIGKILL].set || rules[SIGSTOP].set || rules[SIGCHLD].set))
        result = err_set(err, "KILL, STOP, CHLD and 0 are never passed on, so they cannot be rewritten");
    return result < 0 ? err_hint(err, "write two signals, as in TERM:USR1, or HUP:0 to drop one") : 0;
}

static int parse_exit_code(const char *text)
{
    uint64_t code;
    return text_to_number(text, EXIT_CODE_LIMIT - 1, &code) ? (int)code : -1;
}

PARSER(parse_exit_map)
{
    if (parse_mappings(text, parse_exit_code, field, err) < 0)
        return err_hint(err, "write two codes from 0 to 255, as in 42:143");
    return 0;
}

int options_parse_listen(const char *text, struct listen_option *listen, struct err *err)
{
    struct address address;
    uint64_t port;

    *listen = (struct listen_option){.off = find_word("off false no 0", text) >= 0};
    if (listen->off)
        return 0;
    if (text_to_number(text, UINT16_MAX, &port))
        listen->at.port = (uint16_t)port;
    else if (endpoint_parse(text, &listen->at, err) < 0)
        return -1;

    const char *host = listen->at.host;
    if (listen->at.port && (!*host || strcmp(host, "localhost") == 0 || address_parse(host, 0, &address)))
        return 0;
    err_set(err, "not an address to listen on");
    return err_hint(err, "write :8222, 127.0.0.1:8222 or off; the host must be an address, not a name");
}

PARSER(parse_listen)
{
    return options_parse_listen(text, field, err);
}

/* Without a shell nothing expands these, and the data would go to a directory of that name on a disk that is about to
 * vanish. */
int refuse_unexpanded(const char *text, struct err *err)
{
    if (*text != '~' && *text != '$')
        return 0;
    err_set(err, "it starts with %c, which only a shell expands", *text);
    return err_hint(err, "write the whole path, or put ./ before a name that really starts so");
}

PARSER(parse_path)
{
    if (refuse_unexpanded(text, err) < 0)
        return -1;
    char *path = fs_absolute(text, err);
    if (!path)
        return -1;
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--)
        path[end - 1] = '\0';
    *(char **)field = path;
    return 0;
}

PARSER(parse_list)
{
    strlist_split(field, text, ",");
    return 0;
}

PARSER(parse_paths)
{
    auto_strlist struct strlist paths = {0};
    strlist_split(&paths, text, ",");
    for (size_t i = 0; i < paths.count; i++) {
        char *path = fs_absolute(paths.items[i], err);
        if (!path)
            return -1;
        strlist_add_owned(field, path);
    }
    return 0;
}

PARSER(parse_path_or_url)
{
    const char *path = text_after(text, "file://");
    if (path && *path == '/')
        return parse_path(option, path, field, err);
    if (!strstr(text, "://"))
        return parse_path(option, text, field, err);
    *(char **)field = mem_strdup(text);
    return 0;
}

PARSER(parse_store)
{
    if (refuse_unexpanded(text, err) < 0)
        return -1;
    *(char **)field = store_url_normalize(text, err);
    return *(char **)field ? 0 : -1;
}

PARSER(parse_generation)
{
    uint64_t number;
    auto_free char *url = refuse_unexpanded(text, err) < 0 ? NULL : checkpoint_url_split(text, &number, err);
    if (!url)
        return -1;
    *(char **)field = number ? mem_format("%s%s", url, strrchr(text, '#')) : take_pointer(&url);
    return 0;
}
