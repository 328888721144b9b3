/* Reads AWS's shared files, and looks settings up in them. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "aws.h"
#include "tfsup/base/read_text.h"
#include "tfsup/base/text.h"

#define LONGEST_FILE ((size_t)4 << 20)
#define BLANKS " \t\r"

struct aws_entry {
    enum aws_file file;
    char *section; /* "profile NAME" for a profile in either file */
    char *key;     /* "s3.addressing_style" for an indented one; "" marks the section's start */
    char *value;
};

struct parser {
    struct aws_files *files;
    enum aws_file file;
    char *section;
    const char *outer_key; /* the last key at the outer level */
    bool outer_is_empty;
    size_t outer_indent;
};

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (size_t length = strlen(text); length && strchr(BLANKS, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static char *unquote(char *text)
{
    size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", *text) || text[length - 1] != *text)
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static void add(struct parser *parser, const char *key, const char *value)
{
    struct aws_files *files = parser->files;
    *ARRAY_ADD(files->entries, files->count) =
        (struct aws_entry){parser->file, mem_strdup(parser->section), mem_strdup(key), mem_strdup(value)};
}

static int parse_section(struct parser *parser, char *line, struct err *err)
{
    char *end = strchr(line, ']');
    if (!end)
        return err_set(err, "the section's name lacks its \"]\"");
    *end = '\0';
    char *name = trim(line + 1);
    int kind_length = (int)strcspn(name, BLANKS);

    free(parser->section);
    if (parser->file == AWS_FILE_CREDENTIALS || strcmp(name, "default") == 0)
        parser->section = mem_format("profile %s", name);
    else
        parser->section = mem_format("%.*s %s", kind_length, name, unquote(trim(name + kind_length)));
    parser->outer_key = NULL;
    add(parser, "", "");
    return 0;
}

/* As in most of AWS's SDKs, a comment may follow a value after a blank. */
static char *clean_value(char *value)
{
    for (char *at = value; *at; at++)
        if (strchr(BLANKS, *at) && (at[1] == '#' || at[1] == ';'))
            at[1] = '\0';
    return unquote(trim(value));
}

static int parse_line(struct parser *parser, char *line, struct err *err)
{
    size_t indent = strspn(line, BLANKS);
    line = trim(line);
    if (!*line || *line == '#' || *line == ';')
        return 0;
    if (*line == '[')
        return parse_section(parser, line, err);
    if (!parser->section)
        return err_set(err, "a setting comes before any [section]");

    bool deeper = parser->outer_key && indent > parser->outer_indent;
    char *separator = strpbrk(line, "=:");
    if (!separator && deeper)
        return 0; /* the rest of a long value, which no key of ours has */
    if (!separator || separator == line)
        return err_set(err, "it is not like \"name = value\"");
    *separator = '\0';
    char *key = trim(line), *value = clean_value(separator + 1);
    for (char *at = key; *at; at++)
        *at = (char)tolower((unsigned char)*at);

    if (deeper && parser->outer_is_empty) {
        auto_free char *nested = mem_format("%s.%s", parser->outer_key, key);
        add(parser, nested, value);
        return 0;
    }
    add(parser, key, value);
    parser->outer_key = key;
    parser->outer_is_empty = !*value;
    parser->outer_indent = indent;
    return 0;
}

static int parse(struct aws_files *files, enum aws_file file, struct buf *text, struct err *err)
{
    struct parser parser = {.files = files, .file = file};
    /* Lines copied from a web page come with no-break spaces. */
    for (char *at = text->data; at && (at = strstr(at, "\xc2\xa0"));)
        at[0] = at[1] = ' ';

    int result = 0;
    char *rest = text->data;
    const char *line_end = strchr(buf_text(text), '\n') ? "\n" : "\r";
    for (size_t number = 1; rest && result == 0; number++)
        if (parse_line(&parser, strsep(&rest, line_end), err) < 0)
            result = err_wrap(err, "line %zu", number);
    free(parser.section);
    return result;
}

static int read_file(struct aws_files *files, enum aws_file file, const char *variable, const char *usual,
                     struct err *err)
{
    const char *given = env_own(variable) ? env_own(variable) : usual, *home = env_own("HOME");
    auto_free char *path = home && text_after(given, "~/") ? mem_format("%s%s", home, given + 1) : mem_strdup(given);
    auto_buf struct buf text = {0};

    buf_format(&files->looked_at, "%s%s", files->looked_at.length ? " and " : "", path);
    if (!home && given == usual) {
        buf_add_text(&files->looked_at, " (HOME is not set)");
        return 0;
    }
    /* After --user, HOME may be a directory that we cannot enter, and that says nothing of what it holds. */
    if (access(path, F_OK) < 0 && (errno == ENOENT || given == usual)) {
        buf_format(&files->looked_at, " (%s)", errno == EACCES ? "not readable" : "absent");
        return 0;
    }
    if (read_text(path, LONGEST_FILE, &text, err) < 0)
        return *err->hint ? -1 : err_hint(err, "%s must name a file that user %u can read", variable, geteuid());
    if (parse(files, file, &text, err) == 0)
        return 0;
    err_wrap(err, "%s", path);
    return err_hint(err, "write it in UTF-8, as `aws configure` does");
}

static const struct aws_entry *find(const struct aws_files *files, enum aws_file file, const char *kind,
                                    const char *name, const char *key)
{
    auto_free char *section = mem_format("%s %s", kind, name);
    for (size_t i = files->count; i--;) {
        const struct aws_entry *entry = &files->entries[i];
        if (entry->file == file && strcmp(entry->section, section) == 0 && strcmp(entry->key, key) == 0)
            return entry;
    }
    return NULL;
}

static const char *value_of(const struct aws_entry *entry)
{
    return entry && *entry->value ? entry->value : NULL;
}

int aws_files_read(struct aws_files *files, struct err *err)
{
    const char *variable = env_own("AWS_DEFAULT_PROFILE") ? "AWS_DEFAULT_PROFILE" : "AWS_PROFILE";
    *files = (struct aws_files){.profile = env_own(variable) ? env_own(variable) : "default"};
    if (read_file(files, AWS_FILE_CREDENTIALS, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", err) < 0 ||
        read_file(files, AWS_FILE_CONFIG, "AWS_CONFIG_FILE", "~/.aws/config", err) < 0)
        return -1;
    if (!env_own(variable) || find(files, AWS_FILE_CREDENTIALS, "profile", files->profile, "") ||
        find(files, AWS_FILE_CONFIG, "profile", files->profile, ""))
        return 0;
    err_set(err, "%s: there is no profile \"%s\" in %s", variable, files->profile, buf_text(&files->looked_at));
    return err_hint(err, "a profile starts with [NAME] in the credentials file, and [profile NAME] in the config file");
}

void aws_files_done(struct aws_files *files)
{
    for (size_t i = 0; i < files->count; i++) {
        free(files->entries[i].section);
        free(files->entries[i].key);
        free(files->entries[i].value);
    }
    free(files->entries);
    buf_done(&files->looked_at);
    *files = (struct aws_files){.profile = files->profile};
}

const char *aws_file_value(const struct aws_files *files, enum aws_file file, const char *profile, const char *key)
{
    return value_of(find(files, file, "profile", profile, key));
}

const char *aws_profile_value(const struct aws_files *files, const char *profile, const char *key)
{
    const char *value = aws_file_value(files, AWS_FILE_CREDENTIALS, profile, key);
    return value ? value : aws_file_value(files, AWS_FILE_CONFIG, profile, key);
}

struct aws_setting aws_setting(const struct aws_files *files, const char *variable, const char *key)
{
    struct aws_setting setting = {.value = env_own(variable)};
    auto_free char *in_profile = mem_format("%s of profile \"%s\"", key, files->profile);
    text_copy(setting.source, sizeof setting.source, setting.value ? variable : in_profile);
    if (!setting.value)
        setting.value = aws_profile_value(files, files->profile, key);
    return setting;
}

int aws_read_endpoint(const struct aws_files *files, const char *service, const char *variable,
                      struct http_endpoint *endpoint, struct err *err)
{
    const char *ignore =
        aws_setting(files, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls").value;
    const char *services = aws_profile_value(files, files->profile, "services");
    if (!env_own(variable))
        variable = "AWS_ENDPOINT_URL";
    struct aws_setting url = aws_setting(files, variable, "endpoint_url");

    *endpoint = (struct http_endpoint){.secure = true};
    if (ignore && strcasecmp(ignore, "true") == 0)
        return 0;
    if (services && !env_own(variable)) {
        auto_free char *key = mem_format("%s.endpoint_url", service);
        const char *own = value_of(find(files, AWS_FILE_CONFIG, "services", services, key));
        if (!find(files, AWS_FILE_CONFIG, "services", services, ""))
            return err_set(err, "profile \"%s\" needs a section [services %s]", files->profile, services);
        if (own)
            url.value = own;
    }
    if (!url.value || http_endpoint_parse(url.value, endpoint, err) == 0)
        return 0;
    err_wrap(err, "%s", url.source);
    return err_hint(err, "write it like https://minio.example.com:9000");
}

const char *aws_domain(const char *region)
{
    return text_after(region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}
