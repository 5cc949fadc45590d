/* Spends its time in `blend`, which is inlined into the local function `burn`. With DEAD it also has a long
 * function that nothing calls, and with OTHER_WAY it is a second unit that calls the same header's code. */
#include <time.h>
#ifdef OTHER_WAY
#include OTHER_WAY
#else
#include "blend.h"
#endif

static volatile double sink;

#ifdef DEAD
#define TEN(step) step step step step step step step step step step
void never_called(void) { TEN(TEN(TEN(sink = sink * 3 + 1; sink = sink + 2;))) }
#endif

static __attribute__((noinline)) void burn(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 6; clock() < end;) sink = blend(sink, 2000000); /* caller */
}

#if defined(OTHER_WAY)
__attribute__((constructor)) static void before_main(void) { burn(); }
#elif !defined(NO_MAIN)
int main(void) {
    burn();
    return sink < 0;
}
#endif
