#include "timeline.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sim.h"

#define TOLERANCE_SECONDS 0.25

static const char *next_line(const char *line)
{
    return strchr(line, '\n') + 1;
}

static const char *find_line(const char *trace, const char *wanted)
{
    const char *text = strchr(wanted, ' ');
    bool any_time = text_after(wanted, "never");
    for (; *trace; trace = next_line(trace)) {
        double late = strtod(trace, NULL) - strtod(wanted, NULL);
        if ((any_time || (late >= 0 && late <= TOLERANCE_SECONDS)) &&
            strncmp(strchr(trace, ' '), text, strcspn(text, "\n")) == 0)
            return trace;
    }
    return NULL;
}

static const char *first_unmet(const char *trace, const char *lines)
{
    for (const char *rest = trace; *lines; lines = next_line(lines)) {
        if (text_after(lines, "never") ? find_line(trace, lines) != NULL : !(rest = find_line(rest, lines)))
            return lines;
    }
    return NULL;
}

bool timeline_passes(const struct timeline *timeline)
{
    auto_buf struct buf trace = {0}, codes = {0};
    struct sim *sim = sim_run(&timeline->plan, &trace);
    for (uint32_t position = 0; position < sim->task_count; position++) {
        buf_add_text(&codes, position ? " " : "");
        if (sim->at_position[position]->code < 0)
            buf_add_char(&codes, '-');
        else
            buf_format(&codes, "%d", sim->at_position[position]->code);
    }

    const char *unmet = first_unmet(buf_text(&trace), timeline->lines);
    bool passes = !*sim->violation && !unmet && strcmp(buf_text(&codes), timeline->codes) == 0;
    if (!passes)
        printf("%sFAILED %s: codes %s, wanted %s; unmet: %.*s\n", buf_text(&trace), timeline->name, buf_text(&codes),
               timeline->codes, unmet ? (int)strcspn(unmet, "\n") : 4, unmet ? unmet : "none");
    sim_free(sim);
    return passes;
}
