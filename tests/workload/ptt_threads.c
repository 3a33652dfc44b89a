/* Two threads meet at a barrier, take one mutex 100 times each, and post a semaphore. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

pthread_mutex_t counter_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_barrier_t start_line;
sem_t finished;
int counter;

static void *work(void *unused) {
    pthread_barrier_wait(&start_line);
    for (int i = 0; i < 100; i++) {
        pthread_mutex_lock(&counter_lock);
        counter++;
        pthread_mutex_unlock(&counter_lock);
    }
    sem_post(&finished);
    return unused;
}

int main(void) {
    pthread_t threads[2];
    pthread_barrier_init(&start_line, NULL, 2);
    sem_init(&finished, 0, 0);
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 2; i++) sem_wait(&finished);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    printf("%p %p %p\n", (void *)&counter_lock, (void *)threads[0], (void *)threads[1]);
    return counter != 200;
}
