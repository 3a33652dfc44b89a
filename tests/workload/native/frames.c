// Frames that are hard to unwind or to name. The argument chooses one, which runs for 60 ms.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#ifndef MICROSECONDS
#define MICROSECONDS 60000
#endif
#define FOR_A_WHILE for (clock_t start = clock(); clock() - start < MICROSECONDS;)
#define TURNS 1000000

static volatile long sink;

// Nothing calls this. If the linker drops it, its DWARF covers the addresses of all the rest.
void dropped(void) { __asm__(".fill 30000, 1, 0x90"); }

static inline __attribute__((always_inline)) void inner(void) {
    for (int i = 0; i < TURNS; i++) sink += i;
}
static APART void hot(void) { inner(); sink++; }
static APART void mid(void) { hot(); sink++; }

static APART void takes(void *a, void *b) { hot(); sink++; }
// gcc finds this frame through a pointer that it keeps in memory.
static APART void realigned(int size) {
    char aligned[64] __attribute__((aligned(64)));
    takes(aligned, __builtin_alloca(size));
    sink++;
}

static APART void large(int more) {
    volatile char buffer[65536];
    buffer[0] = 1;
    if (more) large(more - 1); else hot();
    sink += buffer[0];
}

void in_saved(long), bare_leaf(long), pushing_leaf(long), sizeless(long), hidden(long);
#define BEGIN(name) ".globl " #name "; .type " #name ", @function; " #name ": "
#define END(name) ".size " #name ", . - " #name ";"
#ifdef __aarch64__
#define SPIN "1: subs x0, x0, #1; b.ne 1b;"
// stp x29, x30, [sp, #-16]!; mov x29, sp; 1: subs x0, x0, #1; b.ne 1b; ldp x29, x30, [sp], #16; ret
#define JIT_CODE "\xfd\x7b\xbf\xa9\xfd\x03\0\x91\0\x04\0\xf1\xe1\xff\xff\x54\xfd\x7b\xc1\xa8\xc0\x03\x5f\xd6"
__asm__(
    ".text; .balign 4;"
    // The frame is found from x19, whose value the callee keeps in x17.
    BEGIN(in_saved) ".cfi_startproc; stp x19, x30, [sp, #-16]!; .cfi_def_cfa_offset 16;"
    ".cfi_offset x19, -16; .cfi_offset x30, -8; mov x19, sp; .cfi_def_cfa_register x19;"
    "sub sp, sp, #256; bl in_registers; mov sp, x19; ldp x19, x30, [sp], #16;"
    ".cfi_def_cfa sp, 0; .cfi_restore x19; .cfi_restore x30; ret; .cfi_endproc;" END(in_saved)
    // The return address is in x16.
    BEGIN(in_registers) ".cfi_startproc; mov x16, x30; .cfi_register x30, x16; mov x17, x19;"
    ".cfi_register x19, x17; mov x19, #0; mov x30, #0;" SPIN
    "mov x19, x17; ret x16; .cfi_endproc;" END(in_registers)
    BEGIN(bare_leaf) SPIN "ret;" END(bare_leaf)
    BEGIN(pushing_leaf) "sub sp, sp, #48;" SPIN "add sp, sp, #48; ret;" END(pushing_leaf)
    BEGIN(sizeless) ".cfi_startproc;" SPIN "ret; .cfi_endproc;"
    BEGIN(hidden) ".cfi_startproc;" SPIN "ret; .cfi_endproc;" END(hidden));
#else
// push %rbp; mov %rsp, %rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
#define JIT_CODE "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3"
#define SPIN "1: dec %rdi; jnz 1b;"
__asm__(
    ".text;"
    // The frame is found from rbx, whose value the callee keeps in r9.
    BEGIN(in_saved) ".cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16;"
    "mov %rsp, %rbx; .cfi_def_cfa_register rbx; and $-256, %rsp; call in_registers;"
    "mov %rbx, %rsp; pop %rbx; .cfi_def_cfa rsp, 8; ret; .cfi_endproc;" END(in_saved)
    // The frame is found from r11, and the return address is in r10.
    BEGIN(in_registers) ".cfi_startproc; pop %r10; .cfi_def_cfa_offset 0; .cfi_register rip, r10;"
    "mov %rsp, %r11; .cfi_def_cfa_register r11; mov %rbx, %r9; .cfi_register rbx, r9;"
    "xor %ebx, %ebx; sub $512, %rsp;" SPIN
    "mov %r9, %rbx; mov %r11, %rsp; jmp *%r10; .cfi_endproc;" END(in_registers)
    // These two have neither unwind rules nor frame pointers.
    BEGIN(bare_leaf) SPIN "ret;" END(bare_leaf)
    BEGIN(pushing_leaf) "push $0;" SPIN "pop %rax; ret;" END(pushing_leaf)
    // The first has no size, and the test strips the second.
    BEGIN(sizeless) ".cfi_startproc;" SPIN "ret; .cfi_endproc;"
    BEGIN(hidden) ".cfi_startproc;" SPIN "ret; .cfi_endproc;" END(hidden));
#endif

static APART void calls_bare(void) { bare_leaf(TURNS); sink++; }
static APART void calls_pushing(void) { pushing_leaf(TURNS); sink++; }

// It has a frame, and leaves it before it jumps to `mid`.
static APART void jumps(void) { takes(0, 0); mid(); }

static void handler(int signal) { mid(); sink++; }
static APART void signalled(void) { signal(SIGUSR1, handler); raise(SIGUSR1); sink++; }

static APART void helper(void) { inner(); }
void other_unit(void);
int imported(int);

static void announce(void *code, const char *name) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx %zx %s\n", (long)code, sizeof JIT_CODE - 1, name);
    fclose(map);
}

// Prints its pid, so that the test can remove the map.
static APART void jit(int is_late) {
    void (*code)(long) = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, JIT_CODE, sizeof JIT_CODE);
    __builtin___clear_cache((char *)code, (char *)code + sizeof JIT_CODE);
    printf("%d\n", getpid());
    if (!is_late) announce(code, "first");
    FOR_A_WHILE code(TURNS);
    // A line has no time, so the agent must be given one in which to see the map as it was.
    usleep(is_late ? 0 : 500000);
    announce(code, is_late ? "at_exit" : "second");
    if (!is_late) FOR_A_WHILE code(TURNS);
}

int main(int count, char **words) {
#define MODE(name) else if (!strcmp(words[1], name))
    if (count < 2) FOR_A_WHILE mid();
    MODE("realigned") FOR_A_WHILE realigned(100);
    MODE("large") FOR_A_WHILE large(0);
    MODE("three-large") FOR_A_WHILE large(2);
    MODE("registers") FOR_A_WHILE in_saved(TURNS);
    MODE("tail-call") FOR_A_WHILE jumps();
    MODE("signalled") FOR_A_WHILE signalled();
    MODE("bare") FOR_A_WHILE calls_bare();
    MODE("pushing") FOR_A_WHILE calls_pushing();
    MODE("sizeless") FOR_A_WHILE sizeless(TURNS);
    MODE("hidden") FOR_A_WHILE hidden(TURNS);
    MODE("namesakes") FOR_A_WHILE { helper(); other_unit(); }
    MODE("imported") FOR_A_WHILE for (int i = 0; i < TURNS; i++) imported(i);
    // An emulator is interrupted mostly where an indirect branch lands. Without PIE, that is the stub.
    MODE("pointed") FOR_A_WHILE for (int i = 0; i < TURNS; i++) { int (*volatile call)(int) = imported; call(i); }
    MODE("reused") jit(0);
    MODE("late") jit(1);
    return 0;
}
