// Preloaded into a server to move its wall clock by CLOCK_SKEW_SECONDS, so it needs no setting for that.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (!failed && clock == CLOCK_REALTIME) time->tv_sec += atoi(getenv("CLOCK_SKEW_SECONDS"));
    return failed;
}
