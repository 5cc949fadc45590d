/* Has function symbols where a breakpoint would change a number, and fails if one did. */

long f_framed(void), f_bare(void);
extern const volatile unsigned char f_constant[], f_variable[];

/* Each 0x53 reads as a push, which is where a probe likes to go. */
__asm__(".pushsection .text\n"
        ".type f_framed, @function; .type f_in_framed, @function\n"
        ".type f_bare, @function; .type f_in_bare, @function\n"
        ".type f_constant, @function; .type f_variable, @function\n"
        "f_framed: .cfi_startproc; mov $0x53535353, %eax; ret; .cfi_endproc\n"
        ".size f_framed, 1\n"
        "f_in_framed = f_framed + 2\n"
        "f_bare: mov $0x53535353, %eax; ret\n"
        ".size f_bare, . - f_bare\n"
        "f_in_bare = f_bare + 2\n"
        ".section .rodata\n"
        "f_constant: .byte 0x53, 0xc3\n"
        ".data\n"
        "f_variable: .byte 0x53, 0xc3\n"
        ".popsection");

int main(void) {
    int wrong = f_constant[0] != 0x53 || f_variable[0] != 0x53;
    for (int i = 0; i < 3; i++) wrong |= f_framed() != 0x53535353;
    for (int i = 0; i < 5; i++) wrong |= f_bare() != 0x53535353;
    return wrong;
}
