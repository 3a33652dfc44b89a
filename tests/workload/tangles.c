/* Lock waits that are easily misread. The argument chooses one. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

pthread_mutex_t forks[2];
union {
    pthread_mutex_t mutex;
    sem_t semaphore;
} reused;
static pthread_barrier_t seated;

static void *dine(void *first) {
    pthread_mutex_lock(&forks[first != NULL]);
    pthread_barrier_wait(&seated);
    pthread_mutex_lock(&forks[first == NULL]);
    return NULL;
}

static void *lock(void *mutex) {
    pthread_mutex_lock(mutex);
    pthread_mutex_unlock(mutex);
    return NULL;
}

static void *take(void *semaphore) {
    sem_wait(semaphore);
    return NULL;
}

static void ignore(int signal) { (void)signal; }

static void reuse(void) {
    pthread_t waiter;
    pthread_mutex_lock(&reused.mutex);
    pthread_create(&waiter, NULL, lock, &reused);
    usleep(300000);
    pthread_mutex_unlock(&reused.mutex);
    pthread_join(waiter, NULL);
    sem_init(&reused.semaphore, 0, 0);
    pthread_create(&waiter, NULL, take, &reused);
    usleep(600000);
    sem_post(&reused.semaphore);
    pthread_join(waiter, NULL);
}

int main(int count, char **arguments) {
    const char *how = arguments[count - 1];
    if (!strcmp(how, "reused")) {
        reuse();
        return 0;
    }
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    if (!strcmp(how, "inheriting")) pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    if (!strcmp(how, "robust")) pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_t diners[2];
    pthread_barrier_init(&seated, NULL, 2);
    signal(SIGUSR1, ignore);
    for (int i = 0; i < 2; i++) pthread_mutex_init(&forks[i], &kind);
    for (int i = 0; i < 2; i++) pthread_create(&diners[i], NULL, dine, i ? forks : NULL);
    for (int i = 0; i < 60; i++) {
        usleep(30000);
        if (!strcmp(how, "signalled")) pthread_kill(diners[0], SIGUSR1);
    }
}
