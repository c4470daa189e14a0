// Preloaded into a server to move its wall clock, so it needs no setting for that. CLOCK_SKEW_FILE holds
// the seconds to add, as one 64-bit integer, which may be overwritten while the server runs.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *skew_seconds;

__attribute__((constructor)) static void map_skew(void) {
    int file = open(getenv("CLOCK_SKEW_FILE"), O_RDONLY);
    skew_seconds = mmap(NULL, sizeof *skew_seconds, PROT_READ, MAP_SHARED, file, 0);
    if (skew_seconds == MAP_FAILED) abort();
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (!failed && clock == CLOCK_REALTIME && skew_seconds) time->tv_sec += *skew_seconds;
    return failed;
}
