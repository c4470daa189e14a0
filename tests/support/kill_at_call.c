// Preloaded into a test's child process to kill it just before its Nth call that changes a file.
// KILL_AT_CALL is N.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

static void count_call(void) {
    static atomic_int calls;
    if (++calls == atoi(getenv("KILL_AT_CALL"))) raise(SIGKILL);
}

// None of them takes more than five arguments, each a number or a pointer.
#define COUNTED(name)                                                                  \
    long name##_counted(long a, long b, long c, long d, long e) __asm__(#name);        \
    long name##_counted(long a, long b, long c, long d, long e) {                      \
        count_call();                                                                  \
        return ((long (*)(long, long, long, long, long))dlsym(RTLD_NEXT, #name))(a, b, c, d, e); \
    }

COUNTED(pwrite)
COUNTED(pwrite64)
COUNTED(writev)
COUNTED(ftruncate)
COUNTED(ftruncate64)
COUNTED(fsync)
COUNTED(fdatasync)
COUNTED(mkdir)
COUNTED(rename)
COUNTED(unlinkat)
