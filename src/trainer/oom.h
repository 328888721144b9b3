/* The kernel's count of processes that it killed in our control group for lack of memory. */
#pragma once

/* -1 where it cannot be read. */
long oom_kill_count(void);
