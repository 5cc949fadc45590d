/* Calls a function that follows no calling convention, and fails unless all of the thread's state arrives.
 *
 * A timer's handler calls the function too, wherever the thread happens to be. The program prints how often.
 */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include "spin.h"

enum { CALLS = 300007, REGISTERS = 15, RED_WORDS = 16 };

/* The state is the registers, the flags, and the red zone of `bare`. */
struct state {
    unsigned long registers[REGISTERS], flags, red_zone[RED_WORDS];
};

struct state given, found;
static volatile long signals;

void bare(void), call_bare(void);
__asm__(".pushsection .text\n"
        ".macro each operation\n"
        ".set at, 0\n"
        ".irp name, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "\\operation \\name\n.set at, at + 8\n.endr\n.endm\n"
        ".macro load name\nmov given + at(%rip), %\\name\n.endm\n"
        ".macro store name\nmov %\\name, found + at(%rip)\n.endm\n"
        ".macro copy from, to\n"
        ".set at, 0\n.rept 16\nmov at + \\from, %rax\nmov %rax, at + \\to\n.set at, at + 8\n.endr\n.endm\n"
        ".type bare, @function\n"
        "bare: nopl 0x100(%rax, %rax); ret\n"
        ".size bare, . - bare\n"
        ".type enter_bare, @function\n"
        "enter_bare: copy \"given + 128(%rip)\", \"-128(%rsp)\"\n"
        "each load; jmp bare\n"
        ".size enter_bare, . - enter_bare\n"
        ".type call_bare, @function\n"
        "call_bare: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "push given + 120(%rip); popf\n"
        "call enter_bare\n"
        "lea -8(%rsp), %rsp; each store; copy \"-128(%rsp)\", \"found + 128(%rip)\"\n"
        "pushf; pop found + 120(%rip); cld\n"
        "pop %rax; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n"
        ".size call_bare, . - call_bare\n"
        ".popsection");

KEPT void handler(int signal) {
    bare();
    signals++;
}

int main(void) {
    /* These are carry, parity, adjust, zero, sign, direction and overflow. */
    const unsigned long flags = 0xcd5;
    unsigned long random = 1, *words = (unsigned long *)&given;
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (int call = 0; call < CALLS; call++) {
        for (size_t at = 0; at < sizeof given / 8; at++) words[at] = random = random * 6364136223846793005 + 1;
        given.flags = given.flags >> 40 & flags;
        /* A signal's frame would overwrite the red zone in the moment after `bare` has returned. */
        const long before = signals;
        call_bare();
        found.flags &= flags;
        if (signals != before) memcpy(found.red_zone, given.red_zone, sizeof given.red_zone);
        if (memcmp(&given, &found, sizeof given)) return 1;
    }
    signal(SIGALRM, SIG_IGN);
    printf("%ld", signals);
    return 0;
}
