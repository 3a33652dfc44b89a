// Leaves pthread calls in the ways that a return probe would break. Prints what it did.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

pthread_mutex_t counted = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t never = PTHREAD_COND_INITIALIZER;
sem_t empty;
pthread_t first;

struct Farewell {
    ~Farewell() { puts("unwound"); }
};

void *in_cond(void *) {
    Farewell farewell;
    pthread_mutex_lock(&guard);
    for (;;) pthread_cond_wait(&never, &guard);
}

void *in_sem(void *) {
    Farewell farewell;
    for (;;) sem_wait(&empty);
}

void *in_join(void *) {
    Farewell farewell;
    pthread_join(first, nullptr);
    return nullptr;
}

int main() {
    first = pthread_self();
    sem_init(&empty, 0, 0);
    void *(*waits[])(void *) = {in_cond, in_sem, in_join};
    for (auto wait : waits) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, nullptr, wait, nullptr);
        usleep(20000);
        pthread_cancel(thread);
        pthread_join(thread, &result);
        printf("cancelled %d\n", result == PTHREAD_CANCELED);
    }
    struct sigaction action = {};
    action.sa_handler = [](int) { throw 7; };
    sigaction(SIGALRM, &action, nullptr);
    ualarm(100000, 0);
    try {
        in_sem(nullptr);
    } catch (int thrown) {
        printf("caught %d\n", thrown);
    }
    fflush(stdout);

    sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    sock_fprog filter = {4, only_exit};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 1;
    for (int turn = 0; turn < 100; turn++) {
        pthread_mutex_lock(&counted);
        pthread_mutex_unlock(&counted);
    }
    _exit(42);
}
