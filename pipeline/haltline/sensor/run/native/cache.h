/* What is known of some absolute paths. Its size is fixed, so a new path can push out another. */

enum { CACHED_PATHS = 4096, CACHE_WAYS = 4 };

struct entry {
    uint64_t generation, hash;
    dev_t device;
    int kind;
    char path[ABSOLUTE_MAX];
};

/* An entry of any other generation is free. Clear a cache before its first use. */
struct cache {
    uint64_t generation;
    struct entry entries[CACHED_PATHS];
};

static uint64_t hash_of(const char *path) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
    while (*path) hash = (hash ^ (unsigned char)*path++) * UINT64_C(0x100000001b3);
    return hash;
}

static struct entry *cache_find(struct cache *cache, const char *path) {
    uint64_t hash = hash_of(path);
    for (uint64_t way = 0; way < CACHE_WAYS; way++) {
        struct entry *entry = &cache->entries[(hash + way) % CACHED_PATHS];
        if (entry->generation == cache->generation && entry->hash == hash && !strcmp(entry->path, path)) return entry;
    }
    return NULL;
}

static void cache_add(struct cache *cache, const char *path, int kind, dev_t device) {
    if (strlen(path) >= ABSOLUTE_MAX || cache_find(cache, path)) return;
    uint64_t hash = hash_of(path);
    struct entry *entry = &cache->entries[hash % CACHED_PATHS];
    for (uint64_t way = 1; way < CACHE_WAYS && entry->generation == cache->generation; way++)
        entry = &cache->entries[(hash + way) % CACHED_PATHS];
    entry->generation = cache->generation;
    entry->hash = hash;
    entry->kind = kind;
    entry->device = device;
    strcpy(entry->path, path);
}

static void cache_remove(struct cache *cache, const char *path) {
    struct entry *entry = cache_find(cache, path);
    if (entry) entry->generation = 0;
}

static void cache_clear(struct cache *cache) { cache->generation++; }
