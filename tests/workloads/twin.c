/* A static function with the same name as one in odd_symbols.c. */
#include "spin.h"

static volatile int sink;

KEPT static void twin(void) { sink--; }

void call_other_twin(void) {
    for (int i = 0; i < 13; i++) twin();
    STAY();
}
