/* Two libraries for `plugin_host.c`, whose calls are at the same offset but on different lines. */
#include "ledger.h"

#ifdef FIRST
__attribute__((noipa)) static void first(void) { REPEAT(5) CALL(Barrier, WORLD); }
void (*const entry)(void) = first;
#else
__attribute__((noipa)) static void other(void) { REPEAT(7) CALL(Barrier, WORLD); }
void (*const entry)(void) = other;
#endif
