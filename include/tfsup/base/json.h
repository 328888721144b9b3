/* Reading JSON that others wrote: any member may be missing, or of another type. */
#pragma once

#include <cjson/cJSON.h>

#include "tfsup/base/mem.h"

#define auto_json auto_done(json_done)

void json_done(cJSON **json);

/* Names are case-sensitive. `object` may be NULL or any value. Results point into it. */
const cJSON *json_member(const cJSON *object, const char *name);
/* "" unless the member is a string. */
const char *json_text(const cJSON *object, const char *name);
