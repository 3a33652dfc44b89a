// Spends a quarter of its time in light() and the rest in heavy(). Built with -O2 and no frame
// pointers. Its arguments are milliseconds of CPU time, and one of the modes in main().
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))
#define STEPS(count) for (long step = 0; step < (count); step++) __asm__ volatile("imul %0, %0" : "+r"(sink))

static long milliseconds, unit = 50000;

static inline __attribute__((always_inline)) void folded_in(long sink) { STEPS(150000); }
APART void heavy(long sink) { STEPS(3 * unit); }
APART void light(long sink) { STEPS(unit); }
APART void holder(long sink) { folded_in(sink); }

static int is_over(void) { return clock() / 1000 >= milliseconds; }

APART void caller(void) {
    while (!is_over()) {
        for (int turn = 0; turn < 4; turn++) {
            // Turns of one length can fall into step with the sampling.
            unit = 25000 + rand() % 50000;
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

// The first signal's handler raises the second.
APART void handler(int number) {
    if (number == SIGUSR1) raise(SIGUSR2); else caller();
    __asm__ volatile("");
}

// Faults at its very first byte, which is no return address.
__asm__(".text; .type faulty, @function; faulty: .cfi_startproc; ud2; .cfi_endproc; .size faulty, 2");
void faulty(void);
APART void last_rites(int number) { caller(); _exit(0); }

static char other_stack[1 << 16];

APART void in_context(void) {
    static ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack};
    inner.uc_link = &outer;
    makecontext(&inner, caller, 0);
    swapcontext(&outer, &inner);
}

#ifdef EARLY
// In a library, the loader calls this before the program starts.
__attribute__((constructor)) static void early(void) { for (milliseconds = 300; !is_over();) heavy(3); }
#endif

int main(int argc, char **argv) {
    const char *mode = argc > 2 ? argv[2] : "";
    int pair[2] = {0};
    milliseconds = atol(argv[1]);
    if (!strcmp(mode, "qsort")) qsort(pair, 2, sizeof *pair, compare);
    else if (!strcmp(mode, "inline")) while (!is_over()) holder(3);
    else if (!strcmp(mode, "vdso")) for (time_t end = time(0) + 2; time(0) < end;) clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
    else if (!strcmp(mode, "chains")) for (int path = 0; path % 64 || !is_over(); path++) left(12, path, 0);
    else if (!strcmp(mode, "deep")) deep(100);
    else if (!strcmp(mode, "pause")) pause();
    else if (!strcmp(mode, "context")) in_context();
    else if (!strcmp(mode, "signal")) {
        signal(SIGUSR1, handler);
        signal(SIGUSR2, handler);
        raise(SIGUSR1);
    } else if (!strcmp(mode, "fault")) {
        if (argc > 3) sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, 0);
        sigaction(SIGILL, &(struct sigaction){.sa_handler = last_rites, .sa_flags = SA_ONSTACK}, 0);
        faulty();
    } else if (!strcmp(mode, "dlopen")) {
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
