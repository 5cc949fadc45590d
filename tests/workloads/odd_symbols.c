/* Functions whose symbols or first instructions are unusual. Link it with twin.c. */
#include "spin.h"

static volatile int sink;

KEPT void original(void) { sink++; }
void nickname(void) __attribute__((alias("original")));

KEPT static void implementation(void) { sink++; }
static void (*resolve(void))(void) { return implementation; }
void chosen(void) __attribute__((ifunc("resolve")));

KEPT void locked(void) { __atomic_fetch_add(&sink, 1, __ATOMIC_SEQ_CST); }

KEPT static void twin(void) { sink++; }
void call_other_twin(void);

void sizeless(void), loop_only(int turns), loop_with_push(int turns);
__asm__(".pushsection .text\n"
        ".type sizeless, @function\n"
        "sizeless: push %rbx; call original; pop %rbx; ret\n"
        ".type loop_only, @function\n"
        "loop_only: dec %edi; jnz loop_only; ret\n"
        ".size loop_only, . - loop_only\n"
        ".type loop_with_push, @function\n"
        "loop_with_push: push %rbx; pop %rbx; dec %edi; jnz loop_with_push; ret\n"
        ".size loop_with_push, . - loop_with_push\n"
        ".popsection");

int main(void) {
    for (int i = 0; i < 3; i++) original();
    for (int i = 0; i < 5; i++) nickname();
    for (int i = 0; i < 7; i++) chosen();
    for (int i = 0; i < 11; i++) twin();
    for (int i = 0; i < 17; i++) sizeless();
    for (int i = 0; i < 19; i++) loop_only(5);
    for (int i = 0; i < 23; i++) loop_with_push(5);
    for (int i = 0; i < 29; i++) locked();
    call_other_twin();
    return 0;
}
