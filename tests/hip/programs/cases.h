// A program is a set of named cases, and its argument picks one. A case that passes prints "ok".
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define EXPECT(...) \
    if (!(__VA_ARGS__)) fprintf(stderr, "line %d: %s\n", __LINE__, #__VA_ARGS__), exit(1)
#define OK(...) EXPECT((__VA_ARGS__) == hipSuccess)
#define CASE(name) \
    static void name(); \
    static Case case_##name{#name, name, cases}; \
    static void name()

static struct Case *cases;
struct Case {
    const char *name;
    void (*run)();
    Case *next;
    Case(const char *name, void (*run)(), Case *next) : name(name), run(run), next(next) { cases = this; }
};

static char **arguments;

int main(int, char **argv) {
    arguments = argv + 2;
    for (Case *each = cases; each; each = each->next)
        if (!strcmp(each->name, argv[1])) return each->run(), puts("ok"), 0;
    return 2;
}

template <class T = int> T *on_device(size_t count) {
    T *memory;
    OK(hipMalloc(&memory, count * sizeof(T)));
    return memory;
}

template <class T = int> T *pinned(size_t count) {
    T *memory;
    OK(hipHostMalloc(&memory, count * sizeof(T)));
    return (T *)memset(memory, 0, count * sizeof(T));
}

template <class T> T fetch(const T *device) {
    T value;
    OK(hipMemcpy(&value, device, sizeof value, hipMemcpyDeviceToHost));
    return value;
}
