// Preloaded into a server so that its background jobs never begin: their threads stop as they are named.
#include <pthread.h>
#include <string.h>
#include <unistd.h>

int pthread_setname_np(pthread_t thread, const char *name) {
    while (strcmp(name, "job") == 0) pause();
    return 0;
}
