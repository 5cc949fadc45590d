/* `slower MS MS` spends those CPU times in two functions. */
#include <stdlib.h>
#include "spin.h"

KEPT void bulk(int ms) { SPIN(ms); }
KEPT void trifle(int ms) { SPIN(ms); }

int main(int argc, char **argv) {
    if (argc != 3) return 1;
    bulk(atoi(argv[1]));
    trifle(atoi(argv[2]));
    return 0;
}
