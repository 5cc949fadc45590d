/* Runs a workload that is a shared library which this is linked to. */
int run(int argc, char **argv);

int main(int argc, char **argv) { return run(argc, argv); }
