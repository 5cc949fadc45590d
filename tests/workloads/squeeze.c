/* Has zlib compress a file at three levels, and expand it again. */
#include <stdio.h>
#include <string.h>
#include <zlib.h>

static unsigned char plain[1 << 16], packed[1 << 17], unpacked[1 << 16];

int main(int argc, char **argv) {
    uLong size = fread(plain, 1, sizeof plain, fopen(argv[1], "r"));
    for (int level = 1; level <= 9; level += 4) {
        uLong packed_size = sizeof packed, unpacked_size = sizeof unpacked;
        if (compress2(packed, &packed_size, plain, size, level) != Z_OK) return 1;
        if (uncompress(unpacked, &unpacked_size, packed, packed_size) != Z_OK) return 1;
        if (memcmp(plain, unpacked, size)) return 1;
    }
    return 0;
}
