// Spends a quarter of its time in light() and the rest in heavy(). Built with -O2 and no frame
// pointers. Its arguments are milliseconds of CPU time, and one of the modes in main().
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))
#define STEPS(count) for (long step = 0; step < (count); step++) __asm__ volatile("imul %0, %0" : "+r"(sink))

static long milliseconds;

static inline __attribute__((always_inline)) void folded_in(long sink) { STEPS(150000); }
APART void heavy(long sink) { STEPS(150000); }
APART void light(long sink) { STEPS(50000); }
APART void holder(long sink) { folded_in(sink); }

static int is_over(void) { return clock() / 1000 >= milliseconds; }

APART void caller(void) {
    while (!is_over()) {
        for (int turn = 0; turn < 4; turn++) {
            heavy(3);
            light(3);
        }
    }
}

APART int compare(const void *a, const void *b) {
    caller();
    return a < b;
}

APART void napper(void) {
    usleep(milliseconds * 1000);
    __asm__ volatile("");
}

// Each bit of `path` picks left or right, so 12 levels make 4096 chains. The leaf is the one that
// the chain's parity calls for, which shows a sample that got another's stack.
APART void left(int depth, int path, int parity);
APART void right(int depth, int path, int parity);
APART void even(long sink) { STEPS(20000); }
APART void odd(long sink) { STEPS(20001); }
#define DESCEND(bit)                                                  \
    if (depth == 0) (parity ^ bit ? odd : even)(3);                   \
    else (path & 1 ? right : left)(depth - 1, path >> 1, parity ^ bit); \
    __asm__ volatile("")
APART void left(int depth, int path, int parity) { DESCEND(0); }
APART void right(int depth, int path, int parity) { DESCEND(1); }

APART void deep(int depth) {
    volatile char room[1000];
    if (depth > 0) deep(depth - 1); else caller();
    room[0] = 0;
}

int main(int argc, char **argv) {
    const char *mode = argc > 2 ? argv[2] : "";
    int pair[2] = {0};
    milliseconds = atol(argv[1]);
    if (!strcmp(mode, "qsort")) qsort(pair, 2, sizeof *pair, compare);
    else if (!strcmp(mode, "inline")) while (!is_over()) holder(3);
    else if (!strcmp(mode, "vdso")) for (time_t end = time(0) + 2; time(0) < end;) clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
    else if (!strcmp(mode, "chains")) for (int path = 0; path % 64 || !is_over(); path++) left(12, path, 0);
    else if (!strcmp(mode, "deep")) deep(100);
    else if (!strcmp(mode, "dlopen")) {
        for (int turn = 3; turn < argc; turn++) {
            void *library = dlopen(argv[turn], RTLD_NOW);
            void (*work)(long) = dlsym(library, turn % 2 ? "heavy" : "light");
            for (clock_t end = clock() + milliseconds * 1000; clock() < end;) work(3);
            dlclose(library);
        }
    } else caller();
    if (!strcmp(mode, "nap")) napper();
    return 7 * !strcmp(mode, "nap");
}
