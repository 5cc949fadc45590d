/* Lets a program be built against model_mpi.c. */
#include "../model_mpi.h"
