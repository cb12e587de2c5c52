/* The path that a stopped call names, where finding it is simple. `paths.py` does so in every case. */

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* With the final NUL. A path is all that is read from a caller, and a longer one takes the full path. */
enum { GIVEN_MAX = 256, ABSOLUTE_MAX = 500 };

static bool starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static bool read_path(uint32_t tid, uint64_t address, char given[static GIVEN_MAX]) {
    struct iovec local = {given, GIVEN_MAX}, remote = {(void *)address, GIVEN_MAX};
    ssize_t count = process_vm_readv((pid_t)tid, &local, 1, &remote, 1, 0);
    return count > 0 && memchr(given, 0, (size_t)count) && given[0];
}

/* Whether an absolute path has no empty name, `.` or `..`. */
static bool is_normal(const char *path) {
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/')) {
        size_t dots = strspn(slash + 1, ".");
        if (dots <= 2 && (slash[1 + dots] == '/' || !slash[1 + dots])) return false;
    }
    return true;
}

/* Fails unless joining names is all that it takes. The result may still lead through links. */
static bool make_absolute(uint32_t tid, int at, const char *given, char path[static ABSOLUTE_MAX]) {
    static const char deleted[] = " (deleted)";
    size_t length = 0;
    if (given[0] != '/') {
        char link[48];
        if (at == AT_FDCWD) snprintf(link, sizeof link, "/proc/%u/cwd", tid);
        else snprintf(link, sizeof link, "/proc/%u/fd/%d", tid, at);
        ssize_t count = readlink(link, path, ABSOLUTE_MAX);
        if (count <= 0 || count >= ABSOLUTE_MAX || path[0] != '/') return false;
        length = (size_t)count;
        path[length] = 0;
        if (length >= strlen(deleted) && !strcmp(path + length - strlen(deleted), deleted)) return false;
        path[length++] = '/';
        if (starts_with(given, "./")) given += 2;
    }
    if (length + strlen(given) >= ABSOLUTE_MAX) return false;
    strcpy(path + length, given);
    return is_normal(path);
}

/* An O_PATH descriptor. Fails with ELOOP if the path leads through a link. */
static int open_as_spelt(int root, const char *absolute) {
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, root, absolute + 1, &how, sizeof how);
}

static bool is_absent(const char *path) {
    struct stat status;
    return lstat(path, &status) && errno == ENOENT;
}

static bool is_empty(const char *path) {
    DIR *folder = opendir(path);
    if (!folder) return false;
    struct dirent *entry;
    do {
        errno = 0;
        entry = readdir(folder);
    } while (entry && (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")));
    bool empty = !entry && !errno;
    closedir(folder);
    return empty;
}
