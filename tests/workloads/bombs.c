/* A program whose DWARF is written by hand to be costly. Build it with -g0 and one of:
 *
 *   -Ddeep    a million inlined functions, each inside the last
 *   -Dwide    100,000 functions that share one list of 100,000 ranges
 *   -Dcyclic  a function that is a copy of itself
 */
#include "spin.h"

KEPT void burn(void) { SPIN(60); }

int main(void) {
    burn();
    return 0;
}

#define ALL_CODE ".quad 1, 0x7fffffff\n"
/* A function that starts below all code is taken for a discarded one, and is not read. */
#define FROM_BURN ".quad burn, 0x7fffffff\n"

__asm__(".pushsection .debug_abbrev\n"
        /* A number, a tag, whether it has children, and pairs of an attribute and a form. */
        ".byte 1, 0x11, 1, 0x11, 0x01, 0x12, 0x07, 0, 0\n" /* A unit with two bounds */
        ".byte 2, 0x2e, 1, 0x11, 0x01, 0x12, 0x07, 0, 0\n" /* A function with two bounds */
        ".byte 3, 0x1d, 1, 0, 0\n"                         /* An inlined function */
        ".byte 4, 0x2e, 0, 0x55, 0x17, 0, 0\n"             /* A function with ranges */
        ".byte 5, 0x2e, 0, 0x31, 0x13, 0x11, 0x01, 0x12, 0x07, 0, 0\n" /* One with an origin */
        ".byte 0\n"
        ".section .debug_info\n"
        "0: .long 2f - 1f\n"
        "1: .short 4; .long 0; .byte 8\n"
        ".byte 1\n" ALL_CODE
#if defined deep
        ".byte 2\n" FROM_BURN ".fill 1000000, 1, 3\n"
        ".fill 1000001, 1, 0\n"
#elif defined wide
        ".fill 100000, 5, 4\n"
#elif defined cyclic
        "3: .byte 5; .long 3b - 0b\n" FROM_BURN
#endif
        ".byte 0\n"
        "2: .section .debug_ranges\n"
        ".rept 100000\n" ALL_CODE ".endr\n"
        ".quad 0, 0\n"
        ".popsection");
