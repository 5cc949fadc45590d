/* `churn busy|asleep` has many small functions, and checks their results.
 *
 * Busy, three threads call them without pause until the file `stop` appears. Asleep, it waits for a byte from the
 * pipe `cue`, and then calls each 1,009 times.
 */
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include "cues.h"
#include "spin.h"

#define EIGHT(each, base) \
    each(base##0) each(base##1) each(base##2) each(base##3) each(base##4) each(base##5) each(base##6) each(base##7)
#define ALL(each) EIGHT(each, 1) EIGHT(each, 2) EIGHT(each, 3) EIGHT(each, 4)

#define DEFINE(number) KEPT long step_##number(long value) { return value + number; }
#define CALL(number) sum = step_##number(sum) - number + 1;

ALL(DEFINE)

static volatile int is_over;

/* Its loop starts at its first instruction, so it can be patched only while no thread runs it. */
void step_loop(int turns);
__asm__(".pushsection .text\n"
        ".type step_loop, @function\n"
        "step_loop: dec %edi; jnz step_loop; ret\n"
        ".size step_loop, . - step_loop\n"
        ".popsection");

/* It is too short for a jump, and has no padding within reach of a short one. */
void tiny(void);
__asm__(".pushsection .text\n"
        ".p2align 6\n"
        ".irp name, before_tiny, tiny, after_tiny\n"
        ".type \\name, @function\n"
        "\\name: .cfi_startproc\n"
        ".ifc \\name, tiny\nxor %eax, %eax\n.else\n.rept 70\ninc %eax\n.endr\n.endif\n"
        "ret; .cfi_endproc\n"
        ".size \\name, . - \\name\n"
        ".endr\n"
        ".popsection");

KEPT void round_of_calls(void) {
    long sum = 0;
    ALL(CALL)
    tiny();
    if (sum != 32) abort();
}

static void *work(void *unused) {
    while (!is_over) round_of_calls();
    return unused;
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "asleep")) {
        char byte;
        int cue = open("cue", O_RDWR);
        announce("ready", 0);
        if (read(cue, &byte, 1) != 1) abort();
        for (int round = 0; round < 1009; round++) round_of_calls(), step_loop(3);
        return 0;
    }
    pthread_t threads[3];
    for (int at = 0; at < 3; at++) pthread_create(&threads[at], NULL, work, NULL);
    announce("ready", 0);
    await_file("stop");
    is_over = 1;
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
    return 0;
}
