/* Lets Ctrl-C or a stop request end a command with a last word, also as PID 1, where no signal has a default effect. */
#pragma once

#include <stdbool.h>

/* Unless interrupt_check() comes soon after such a signal, as on a mount that hangs, the process ends without the word.
 */
void interrupt_catch(void);
bool interrupt_pending(void);
/* Does not return if a signal has come. */
void interrupt_check(const char *hint);
