/* The table's rows, and the parsers that they name. */
#pragma once

#include "tfsup/options.h"

struct option;

/* Stores the value of `text` in `field`. The error need not name the option or the text: the caller adds both. */
typedef int option_parser(const struct option *option, const char *text, void *field, struct err *err);

#define VARIABLE_PREFIX "TFSUP_"

#define FOR_COMMAND(command) (1U << (command))
/* For options that say where one task stands, which `tfsup local` decides itself. */
#define FOR_ONE_TASK (FOR_COMMAND(COMMAND_RUN) | FOR_COMMAND(COMMAND_PLAN) | FOR_COMMAND(COMMAND_DOCTOR))
#define FOR_A_RUN (FOR_ONE_TASK | FOR_COMMAND(COMMAND_LOCAL))
/* For options by which a command finds the supervisor beside it. */
#define FOR_ASKING (FOR_COMMAND(COMMAND_HEALTH) | FOR_COMMAND(COMMAND_STATUS))

struct option {
    const char *section; /* on the first row of each */
    const char *name;
    const char *value; /* what help calls its value; NULL for a switch */
    option_parser *parse;
    size_t at; /* its field in struct options */
    const char *fallback;
    const char *help;
    const char *choices; /* parse_choice: separated by spaces; the field gets the place of one */
    int min, max;        /* parse_number */
    unsigned commands;   /* 0 means FOR_A_RUN */
    char letter;
    bool repeats;   /* repeated flags are joined with commas */
    bool is_url;    /* %job_id% is replaced in it */
    bool secret;    /* has no flag, since anyone can read a command line, and is never shown */
    bool flag_only; /* has no variable, and is no setting of a run */
};

struct command_row {
    const char *name; /* NULL for a run */
    const char *usage;
    const char *help;
};

extern const struct option option_table[];
extern const size_t option_count;
extern const struct command_row command_table[];
extern const size_t command_count;

bool option_applies(const struct option *option, enum command command);
/* "-g, --signal-group" or "--port N|auto"; for a secret, its variable. */
void options_add_flag(struct buf *out, const struct option *option);
void options_add_usage(struct buf *out, const struct command_row *row);
/* Those of `tfsup checkpoint`, separated by spaces. */
void options_add_verbs(struct buf *out);

option_parser parse_text;          /* const char * */
option_parser parse_switch;        /* bool */
option_parser parse_filter;        /* bool, from "default" or "off" */
option_parser parse_number;        /* int, which is -1 when not given */
option_parser parse_choice;        /* likewise */
option_parser parse_either;        /* bool: whether it is the second of two choices */
option_parser parse_task;          /* const char * */
option_parser parse_port;          /* int, which is PORT_AUTO for "auto" */
option_parser parse_processes;     /* int: a count or PROCESSES_BY_GPU */
option_parser parse_gpus;          /* int: a count, GPUS_ALL or GPUS_UNSET */
option_parser parse_duration;      /* int64_t */
option_parser parse_signal;        /* int */
option_parser parse_rewrites;      /* struct mapping[SIGNAL_LIMIT] */
option_parser parse_exit_map;      /* struct mapping[EXIT_CODE_LIMIT] */
option_parser parse_listen;        /* struct listen_option */
option_parser parse_period;        /* int64_t, above 0 */
option_parser parse_period_or_off; /* int64_t, which is 0 for "off" */
option_parser parse_paths;         /* struct strlist */
option_parser parse_list;          /* likewise */
/* These four leave a char * for options_done to free. */
option_parser parse_path;
option_parser parse_path_or_url;
option_parser parse_store;
option_parser parse_generation;
int refuse_unexpanded(const char *text, struct err *err);

/* settings.c */
/* NULL if there is no such option. */
const struct option *options_find(const char *name);
struct setting *options_setting(const struct options *options, const char *name);
/* Parses the option's setting into its field. */
int options_apply(struct options *options, const char *name, struct err *err);
/* Replaces *url, which must be allocated. */
int options_expand_job_id(const struct options *options, char **url, struct err *err);

/* The steps of options_parse() */
void options_settle_init_only(struct options *options);
int options_use_platform(struct options *options, struct err *err);
/* Checks how the values fit together, and fills in those that follow from others. */
int options_settle(struct options *options, struct err *err);
int options_settle_operands(struct options *options, struct err *err);
