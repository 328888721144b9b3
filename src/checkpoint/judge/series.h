/* The part of the shape that gives each path its name, by learning which of its numbers change from save to save. */
#pragma once

#include "shape.h"

void series_done(struct shape *shape);
/* Makes one if there is none. */
struct name *series_name(struct shape *shape, uint32_t rank, const char *path);
/* Learns from a write, which may split a name. */
void series_note(struct shape *shape, const struct shape_write *write);
/* The numbers that stand in this pattern stay in the names of its series. */
void series_keep(struct shape *shape, uint32_t rank, const char *pattern);
