/* Waits on each kind of POSIX object, for any C library. The argument chooses a scene. */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

pthread_mutex_t plain, checked, timed, robust, timed_robust, inheriting, guard;
pthread_rwlock_t written, read_only;
sem_t tokens;
pthread_barrier_t gate;
/* The id after the condition variable lies where a rwlock would name its writer. */
struct {
    pthread_cond_t ready;
    int producer, unused;
} queue;

static int own_id(void) { return syscall(SYS_gettid); }

static const struct timespec *in_a_minute(void) {
    static __thread struct timespec deadline;
    deadline.tv_sec = time(NULL) + 60;
    return &deadline;
}

struct waiter {
    const char *name;
    void (*wait)(void);
    pthread_t thread;
    _Atomic int id;
};

static void *run(void *argument) {
    struct waiter *waiter = argument;
    pthread_setname_np(pthread_self(), waiter->name);
    waiter->id = own_id();
    waiter->wait();
    return NULL;
}

/* Returns once the kernel shows that the thread sleeps in a futex call. */
static void await_sleep(int id) {
    char path[64], call[8] = "";
    sprintf(path, "/proc/self/task/%d/syscall", id);
    while (strncmp(call, "202 ", 4)) {
        usleep(1000);
        FILE *file = fopen(path, "r");
        if (!file || !fgets(call, sizeof call, file)) exit(1);
        fclose(file);
    }
}

static void start(struct waiter *waiter) {
    pthread_create(&waiter->thread, NULL, run, waiter);
    while (!waiter->id) usleep(1000);
}

static void start_asleep(struct waiter *waiter) {
    start(waiter);
    await_sleep(waiter->id);
}

/* Lets the test act while the threads wait. It goes on at a line of input, or at the input's end. */
static void hold(void) {
    puts("ready");
    fflush(stdout);
    getchar();
    usleep(300000);
}

static void lock_plain(void) { pthread_mutex_lock(&plain); }
static void lock_checked(void) { pthread_mutex_lock(&checked); }
static void lock_timed(void) { pthread_mutex_timedlock(&timed, in_a_minute()); }
static void lock_robust(void) { pthread_mutex_lock(&robust); }
static void lock_timed_robust(void) { pthread_mutex_timedlock(&timed_robust, in_a_minute()); }
static void lock_inheriting(void) { pthread_mutex_lock(&inheriting); }
static void lock_to_read(void) { pthread_rwlock_rdlock(&written); }
static void lock_to_write(void) { pthread_rwlock_wrlock(&read_only); }
static void take_token(void) { sem_wait(&tokens); }
static void pass_gate(void) { pthread_barrier_wait(&gate); }

static void await_work(void) {
    pthread_mutex_lock(&guard);
    pthread_cond_wait(&queue.ready, &guard);
    pthread_mutex_unlock(&guard);
}

static struct waiter consumer = {"consumer", await_work};
static void join_consumer(void) { pthread_join(consumer.thread, NULL); }

static void set_up(void) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&checked, &kind);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &kind);
    pthread_mutex_init(&timed_robust, &kind);
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&inheriting, &kind);
    sem_init(&tokens, 0, 0);
    pthread_barrier_init(&gate, NULL, 2);
    queue.producer = own_id();
}

/* glibc's condition variables and barriers count their uses in the futex word. This brings the
 * words to 2 or 3, the values for which locks are waited on. */
static void age(int signals) {
    for (int i = 0; i < signals; i++) {
        struct waiter early = {"early", await_work};
        start_asleep(&early);
        pthread_cond_signal(&queue.ready);
        pthread_join(early.thread, NULL);
    }
    struct waiter early = {"early", pass_gate};
    start_asleep(&early);
    pass_gate();
    pthread_join(early.thread, NULL);
}

/* Threads that wait for work, and no lock. */
static void idle(int signals) {
    age(signals);
    struct waiter waiters[] = {{"taker", take_token}, {"passer", pass_gate}, {"joiner", join_consumer}};
    start_asleep(&consumer);
    for (int i = 0; i < 3; i++) start_asleep(&waiters[i]);
    hold();
    sem_post(&tokens);
    pass_gate();
    pthread_cond_signal(&queue.ready);
    for (int i = 0; i < 3; i++) pthread_join(waiters[i].thread, NULL);
}

/* One thread waits for each lock, and has the lock's name. */
static void contend(void) {
    pthread_mutex_t *mutexes[] = {&plain, &checked, &timed, &robust, &timed_robust, &inheriting};
    struct waiter waiters[] = {
        {"plain", lock_plain},     {"checked", lock_checked},           {"timed", lock_timed},
        {"robust", lock_robust},   {"timed_robust", lock_timed_robust}, {"inheriting", lock_inheriting},
        {"written", lock_to_read}, {"read_only", lock_to_write},
    };
    for (int i = 0; i < 6; i++) pthread_mutex_lock(mutexes[i]);
    pthread_rwlock_wrlock(&written);
    pthread_rwlock_rdlock(&read_only);
    for (int i = 0; i < 8; i++) start_asleep(&waiters[i]);
    hold();
    for (int i = 0; i < 6; i++) pthread_mutex_unlock(mutexes[i]);
    pthread_rwlock_unlock(&written);
    pthread_rwlock_unlock(&read_only);
    for (int i = 0; i < 8; i++) pthread_join(waiters[i].thread, NULL);
}

static struct waiter victim = {"victim", lock_checked};
static void join_with_lock_held(void) {
    lock_checked();
    start_asleep(&victim);
    pthread_join(victim.thread, NULL);
}

/* A thread joins one that wants its mutex. */
static void join_deadlock(void) {
    struct waiter joiner = {"joiner", join_with_lock_held};
    start(&joiner);
    while (!victim.id) usleep(1000);
    await_sleep(joiner.id);
    hold();
}

static void nap(void) { sleep(60); }
static void poll_nothing(void) {
    /* As a futex operation, 9 would be FUTEX_WAIT_BITSET. */
    struct pollfd none[9];
    for (int i = 0; i < 9; i++) none[i].fd = -1;
    poll(none, 9, 60000);
}

/* The three kinds of call that go on in restart_syscall after a stop. */
static void restartable(void) {
    struct waiter waiters[] = {{"timed", lock_timed}, {"sleeper", nap}, {"poller", poll_nothing}};
    pthread_mutex_lock(&timed);
    start_asleep(&waiters[0]);
    for (int i = 1; i < 3; i++) start(&waiters[i]);
    hold();
    pthread_mutex_unlock(&timed);
    pthread_join(waiters[0].thread, NULL);
}

int main(int count, char **arguments) {
    /* The deadline of every wait here. */
    alarm(150);
    set_up();
    if (!strcmp(arguments[1], "idle")) idle(count > 2 ? atoi(arguments[2]) : 0);
    if (!strcmp(arguments[1], "contend")) contend();
    if (!strcmp(arguments[1], "join-deadlock")) join_deadlock();
    if (!strcmp(arguments[1], "restartable")) restartable();
}
