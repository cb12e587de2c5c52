/* Receives the tree's stopped calls, and answers those that are routine: reads of no secret, and changes that no rule
 * can match and that destroy nothing of the user's. Any other call, and any doubt, is left to the tracer's full path.
 *
 * The caller waits meanwhile, and by then the processor's caches hold none of our code, which is why this is not
 * Python. It finds out what a call names. What that means is asked of `routine.py`, once for a folder where possible.
 */

#define _GNU_SOURCE
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <time.h>

#include "paths.h"

#include "cache.h"

/* `shortcuts.py` repeats these four, and explains them. */
enum outcome { PAUSE, CALL, OTHER_FD };
enum mode { READS = 1, CHANGES = 2, BATCHES = 4, NOTHING_STAGED = 8, IDLE = 16 };
enum folder { NOT_ROUTINE, BY_FILE, DISPOSABLE };
struct shared {
    struct seccomp_notif call;
    int listener, other_fd, root, mode;
    int64_t tick_us, trust_us, running_us, same_thread_us;
    int (*identify)(uint32_t tid, bool changing);
    int (*is_no_secret)(const char *path);
    int (*examine)(const char *folder);
    int (*may_create)(const char *path);
    int (*may_delete)(const char *path);
    int (*may_link)(const char *source, const char *path);
};

enum { CACHED_THREADS = 256, BATCH_CHANGES = 500, BATCH_US = 100000, LONGEST_CHANGE = 2 * ABSOLUTE_MAX + 64 };

/* All the memory that is used. It starts as zeros. */
struct shortcuts {
    struct shared tracer;
    uid_t user;
    bool call_is_next; /* it has waited for `other_fd` once, which may be readable all the time */
    int64_t now_us, trusted_until;
    /* A call that makes paths lead elsewhere may still be running. `changer` is its thread, or 0 if there are more. */
    int64_t changing_until;
    uint32_t changer;
    struct thread {
        uint32_t tid;
        bool changing;
        int64_t until;
    } identified[CACHED_THREADS];
    struct cache harmless; /* paths, as spelt, that lead to no secret. Every compiler run opens the same ones again. */
    struct cache folders;
    int64_t first_change_us;
    size_t change_count, change_bytes;
    char changes[BATCH_CHANGES * LONGEST_CHANGE];
};

static int64_t microseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000) + time.tv_nsec / 1000;
}

static void remember(struct shortcuts *self, struct cache *cache, const char *path, int kind, dev_t device) {
    if (self->now_us >= self->changing_until) cache_add(cache, path, kind, device);
}

static bool identify(struct shortcuts *self, bool changing) {
    uint32_t tid = self->tracer.call.pid;
    struct thread *thread = &self->identified[tid % CACHED_THREADS];
    if (thread->tid == tid && self->now_us < thread->until && (thread->changing || !changing)) return true;
    if (!self->tracer.identify(tid, changing)) return false;
    *thread = (struct thread){tid, changing, self->now_us + self->tracer.same_thread_us};
    return true;
}

/* Reads */

/* True of every path that `secrets.py` takes for a secret. A test holds the two together. */
bool shortcuts_may_be_secret(const char *path) {
    for (const char *hidden = path; (hidden = strstr(hidden, "/.")); hidden++)
        if (!starts_with(hidden, "/.git/")) return true;
    return strstr(path, "credentials") || strstr(path, "/Keychains/") || starts_with(path, "/proc/") ||
           starts_with(path, "/etc/") || starts_with(path, "/run/") || starts_with(path, "/var/run/");
}

static bool is_no_secret(const struct shortcuts *self, const char *path) {
    return (self->tracer.mode & NOTHING_STAGED && !shortcuts_may_be_secret(path)) || self->tracer.is_no_secret(path);
}

static bool read_file(struct shortcuts *self, int at, uint64_t address) {
    char given[GIVEN_MAX], path[ABSOLUTE_MAX];
    uint32_t tid = self->tracer.call.pid;
    if (!(self->tracer.mode & READS) || !identify(self, false) || !read_path(tid, address, given)) return false;
    if (given[0] == '/' && cache_find(&self->harmless, given)) return true;
    if (self->tracer.root < 0 || !make_absolute(tid, at, given, path) || !is_no_secret(self, path)) return false;
    int file = open_as_spelt(self->tracer.root, path);
    if (file >= 0) close(file);
    else if (errno != ENOENT) return false;
    if (given[0] == '/') remember(self, &self->harmless, given, 0, 0);
    return true;
}

/* Changes */

/* Where a call is about to make or remove a name, and what is known of that folder. */
struct place {
    char path[ABSOLUTE_MAX];
    int kind;
    dev_t device;
    bool folder_is_missing;
};

static void examine(struct shortcuts *self, const char *path, struct place *place) {
    const struct entry *known = cache_find(&self->folders, path);
    if (known) {
        place->kind = known->kind;
        place->device = known->device;
        return;
    }
    int folder = open_as_spelt(self->tracer.root, path);
    if (folder < 0) {
        /* Only where little is at stake, since the kernel's name for a working folder can be out of date. */
        place->folder_is_missing = errno == ENOENT && self->tracer.examine(path) != NOT_ROUTINE;
        return;
    }
    struct stat status;
    if (!fstat(folder, &status) && !faccessat(folder, ".", W_OK | X_OK, 0)) {
        place->kind = self->tracer.examine(path);
        place->device = status.st_dev;
    }
    close(folder);
    remember(self, &self->folders, path, place->kind, place->device);
}

/* Returns whether a change there can be routine. */
static bool find(struct shortcuts *self, int at, uint64_t address, struct place *place) {
    char given[GIVEN_MAX];
    uint32_t tid = self->tracer.call.pid;
    *place = (struct place){.kind = NOT_ROUTINE};
    if (!(self->tracer.mode & CHANGES) || self->tracer.root < 0 || !identify(self, true)) return false;
    if (!read_path(tid, address, given) || !make_absolute(tid, at, given, place->path)) return false;
    char *slash = strrchr(place->path, '/');
    if (slash == place->path) return false;
    if (starts_with(slash, "/haltline")) return false; /* our own program may lie among installed packages */
    *slash = 0;
    examine(self, place->path, place);
    *slash = '/';
    return place->kind != NOT_ROUTINE;
}

static bool is_own_file(const struct shortcuts *self, const struct stat *status) {
    return S_ISREG(status->st_mode) && status->st_uid == self->user;
}

static bool let_run(struct shortcuts *self, const char *kind, const char *path, const char *other) {
    if (!self->change_count++) self->first_change_us = self->now_us;
    int length = snprintf(self->changes + self->change_bytes, LONGEST_CHANGE, "%s%c%u%c%lld%c%s%c%s", kind, 0,
                          self->tracer.call.pid, 0, (long long)microseconds(CLOCK_REALTIME), 0, path, 0, other);
    self->change_bytes += (size_t)length + 1;
    return true;
}

static bool create(struct shortcuts *self, int at, uint64_t address, bool is_folder) {
    struct place new;
    struct stat status;
    if (!find(self, at, address, &new)) return new.folder_is_missing; /* which fails, and git then makes the folder */
    if (!lstat(new.path, &status)) return is_folder;                  /* which fails too */
    if (errno != ENOENT || (new.kind != DISPOSABLE && !self->tracer.may_create(new.path))) return false;
    return let_run(self, is_folder ? "mkdir" : "create", new.path, "");
}

static bool delete(struct shortcuts *self, int at, uint64_t address, bool is_folder) {
    struct place old;
    struct stat status;
    if (!find(self, at, address, &old) || lstat(old.path, &status)) return false;
    if (S_ISDIR(status.st_mode) != is_folder || status.st_uid != self->user) return false;
    if (is_folder && (status.st_dev != old.device || !is_empty(old.path))) return false;
    if (old.kind != DISPOSABLE && !self->tracer.may_delete(old.path)) return false;
    if (is_folder) cache_remove(&self->folders, old.path);
    return let_run(self, is_folder ? "rmdir" : "unlink", old.path, "");
}

static bool link_file(struct shortcuts *self, int old_at, uint64_t old_address, int new_at, uint64_t new_address) {
    struct place old, new;
    struct stat status;
    if (!find(self, old_at, old_address, &old) || !find(self, new_at, new_address, &new)) return false;
    if (!is_absent(new.path) || lstat(old.path, &status)) return false;
    if (!S_ISREG(status.st_mode) || status.st_dev != new.device || !is_no_secret(self, old.path)) return false;
    if ((old.kind != DISPOSABLE || new.kind != DISPOSABLE) && !self->tracer.may_link(old.path, new.path)) return false;
    return let_run(self, "link", new.path, old.path);
}

static bool rename_file(struct shortcuts *self, int old_at, uint64_t old_address, int new_at, uint64_t new_address) {
    struct place old, new;
    struct stat status;
    if (!find(self, old_at, old_address, &old) || !find(self, new_at, new_address, &new)) return false;
    if (old.kind != DISPOSABLE || new.kind != DISPOSABLE || old.device != new.device) return false;
    if (lstat(old.path, &status) || !is_own_file(self, &status)) return false;
    bool overwrites = !lstat(new.path, &status);
    if (overwrites ? !is_own_file(self, &status) : errno != ENOENT) return false;
    if (!strcmp(old.path, new.path) || starts_with(new.path, "/usr/") || !is_no_secret(self, old.path)) return false;
    return let_run(self, overwrites ? "replace" : "rename", old.path, new.path);
}

/* The loop */

/* Whether the call may run as it is. */
static bool is_routine(struct shortcuts *self) {
    const __u64 *args = self->tracer.call.data.args;
    switch (self->tracer.call.data.nr) {
    case SYS_openat:
        if (args[2] & O_CREAT) return create(self, (int)args[0], args[1], false);
        return !(args[2] & (O_WRONLY | O_RDWR | O_TRUNC)) && read_file(self, (int)args[0], args[1]);
    case SYS_mkdirat: return create(self, (int)args[0], args[1], true);
    case SYS_unlinkat: return delete(self, (int)args[0], args[1], args[2] & AT_REMOVEDIR);
    case SYS_linkat: return link_file(self, (int)args[0], args[1], (int)args[2], args[3]);
    case SYS_renameat: return rename_file(self, (int)args[0], args[1], (int)args[2], args[3]);
    case SYS_renameat2: return !(int)args[4] && rename_file(self, (int)args[0], args[1], (int)args[2], args[3]);
#ifdef __x86_64__
    case SYS_mkdir: return create(self, AT_FDCWD, args[0], true);
    case SYS_unlink: return delete(self, AT_FDCWD, args[0], false);
    case SYS_rmdir: return delete(self, AT_FDCWD, args[0], true);
    case SYS_link: return link_file(self, AT_FDCWD, args[0], AT_FDCWD, args[1]);
    case SYS_rename: return rename_file(self, AT_FDCWD, args[0], AT_FDCWD, args[1]);
#endif
    case SYS_execve:
    case SYS_execveat: memset(self->identified, 0, sizeof self->identified); return false;
    default: return false;
    }
}

static void expire(struct shortcuts *self) {
    self->now_us = microseconds(CLOCK_MONOTONIC);
    if (self->tracer.call.pid == self->changer) self->changing_until = 0; /* so its last call is over */
    if (self->now_us >= self->trusted_until) {
        self->trusted_until = self->now_us + self->tracer.trust_us;
        cache_clear(&self->harmless);
        cache_clear(&self->folders);
    }
}

static bool changes_are_due(const struct shortcuts *self) {
    return self->change_count && (!(self->tracer.mode & BATCHES) || self->change_count >= BATCH_CHANGES ||
                                  self->now_us - self->first_change_us >= BATCH_US);
}

/* Returns an `enum outcome`, or -1 with `errno` set. */
int shortcuts_serve(struct shortcuts *self) {
    struct shared *tracer = &self->tracer;
    int64_t until = tracer->mode & IDLE ? INT64_MAX : microseconds(CLOCK_MONOTONIC) + tracer->tick_us;
    while (!changes_are_due(self) && self->now_us < until) {
        struct pollfd fds[] = {{tracer->other_fd, POLLIN, 0}, {tracer->listener, POLLIN, 0}};
        int ready = poll(fds, 2, tracer->mode & IDLE && !self->change_count ? -1 : (int)(tracer->tick_us / 1000));
        if (ready <= 0) return ready && errno != EINTR ? -1 : PAUSE;
        if (fds[0].revents && !self->call_is_next) { /* first, because a close comes before the next call */
            self->call_is_next = fds[1].revents & POLLIN;
            return OTHER_FD;
        }
        self->call_is_next = false;
        if (!(fds[1].revents & POLLIN)) {
            if (fds[1].revents & (POLLHUP | POLLNVAL)) tracer->listener = -1; /* no process has the filter any more */
            continue;
        }
        memset(&tracer->call, 0, sizeof tracer->call);
        if (ioctl(tracer->listener, SECCOMP_IOCTL_NOTIF_RECV, &tracer->call)) {
            if (errno != ENOENT && errno != EINTR) return -1;
            continue; /* a signal took the caller away */
        }
        expire(self);
        if (!is_routine(self)) return CALL;
        struct seccomp_notif_resp answer = {.id = tracer->call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        while (ioctl(tracer->listener, SECCOMP_IOCTL_NOTIF_SEND, &answer) && errno != ENOENT)
            if (errno != EINTR) return -1;
    }
    return PAUSE;
}

/* What else `shortcuts.py` uses */

const size_t shortcuts_size = sizeof(struct shortcuts), shortcuts_shared_size = sizeof(struct shared);

void shortcuts_start(struct shortcuts *self) { self->user = geteuid(); }

/* Returns their size. The text lasts until the next `shortcuts_serve`. */
size_t shortcuts_take_changes(struct shortcuts *self, const char **changes) {
    size_t size = self->change_bytes;
    *changes = self->changes;
    self->change_count = self->change_bytes = 0;
    return size;
}

void shortcuts_trust(struct shortcuts *self, const char *path) { remember(self, &self->harmless, path, 0, 0); }

void shortcuts_distrust(struct shortcuts *self, const char *path) {
    if (path) cache_remove(&self->harmless, path);
    else cache_clear(&self->harmless);
}

void shortcuts_forget_folders(struct shortcuts *self) { cache_clear(&self->folders); }

void shortcuts_forget_paths(struct shortcuts *self, uint32_t tid) {
    self->now_us = microseconds(CLOCK_MONOTONIC);
    self->changer = self->now_us < self->changing_until && self->changer != tid ? 0 : tid;
    self->changing_until = self->now_us + self->tracer.running_us;
    cache_clear(&self->harmless);
    cache_clear(&self->folders);
}
