// Preloaded into a test's child process to make flushing go wrong, so the store needs no switch for it.
// FLUSH_FAULT is "ACTION FILE N": at the Nth flush of a file whose path contains FILE, "crash" ends
// the process just before it, and "fail" fails it. "skip" crashes too, having skipped the earlier ones.
// "hang" never returns.
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int descriptor) {
    static atomic_int flushes;
    char action[16], file[32], link[64], path[4096] = "";
    int at;
    if (sscanf(getenv("FLUSH_FAULT"), "%15s %31s %d", action, file, &at) != 3) abort();
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, file)) {
        if (++flushes == at) {
            while (strcmp(action, "hang") == 0) pause();
            if (strcmp(action, "fail") != 0) kill(getpid(), SIGKILL);
            errno = EIO;
            return -1;
        }
        if (strcmp(action, "skip") == 0) return 0;
    }
    return syscall(SYS_fdatasync, descriptor);
}
