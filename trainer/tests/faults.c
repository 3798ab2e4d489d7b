// Preloaded by tests. It counts the calls that change files. At number FAULT_AT it kills the
// process, or with FAULT_FULL it fills the disk: that write is cut short, and later ones fail.
// With FAULT_KEEP, no file whose path holds that text can be removed.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static long calls;

static int is_late(void) { return __atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST) >= atol(getenv("FAULT_AT")); }

static int fail(void) {
    if (!getenv("FAULT_FULL")) raise(SIGKILL);
    errno = ENOSPC;
    return -1;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define NEEDS_ROOM(name, parameters, arguments) \
    int name parameters { return is_late() ? fail() : REAL(name) arguments; }
#define FREES_ROOM(name, parameters, arguments) \
    int name parameters { return is_late() && !getenv("FAULT_FULL") ? fail() : REAL(name) arguments; }

NEEDS_ROOM(fsync, (int file), (file))
NEEDS_ROOM(mkdir, (const char* path, mode_t mode), (path, mode))
NEEDS_ROOM(rename, (const char* from, const char* to), (from, to))
NEEDS_ROOM(linkat, (int a, const char* from, int b, const char* to, int flags), (a, from, b, to, flags))
FREES_ROOM(ftruncate64, (int file, off64_t length), (file, length))
FREES_ROOM(rmdir, (const char* path), (path))
FREES_ROOM(unlinkat, (int folder, const char* path, int flags), (folder, path, flags))

int unlink(const char* path) {
    if (getenv("FAULT_KEEP") && strstr(path, getenv("FAULT_KEEP"))) {
        errno = EPERM;
        return -1;
    }
    return is_late() && !getenv("FAULT_FULL") ? fail() : REAL(unlink)(path);
}

ssize_t write(int file, const void* bytes, size_t count) {
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || !is_late()) return REAL(write)(file, bytes, count);
    if (calls == atol(getenv("FAULT_AT"))) REAL(write)(file, bytes, count / 2);
    return fail();
}
