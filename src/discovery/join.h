/*
 * --join: no list, only the leader's address and the counts. A look gives the ranks that this task may take, which are
 * never none. Only a task that may take rank 0 gets a port to lead on, and one that may take no other always does.
 */
#pragma once

#include "settings.h"

/* Checks --port and --advertise against the leader's port. */
int join_check_ports(const struct discovery *discovery, struct err *err);
