/* A small server for cases written in C. It speaks the protocol of service.py, and calls the case's
   work() for each request. An address is a TCP port on loopback, or the path of a Unix socket. */

#include <sys/epoll.h>
#include <sys/un.h>

void work(void);

static inline long cpu_time_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Uses CPU time. This is a macro so that the samples fall in the function that the case names. */
#define COMPUTE_MS(ms)                                                   \
    for (long end = cpu_time_us() + (ms) * 1000; cpu_time_us() < end;)   \
        for (volatile int step = 0; step < 100000; step++)

static int listen_at(const char *address) {
    struct sockaddr_in tcp = {AF_INET, htons(atoi(address)), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un local = {AF_UNIX};
    strncpy(local.sun_path, address, sizeof local.sun_path - 1);
    int is_local = address[0] == '/';
    int listener = socket(is_local ? AF_UNIX : AF_INET, SOCK_STREAM, 0);
    int failed = is_local ? bind(listener, (void *)&local, sizeof local)
                          : bind(listener, (void *)&tcp, sizeof tcp);
    if (failed || listen(listener, 64)) {
        perror(address);
        exit(1);
    }
    alarm(LIFETIME);
    return listener;
}

static int receive_request(int connection) {
    char request[64];
    return read(connection, request, sizeof request) > 0;
}

static void answer(int connection) {
    work();
    send(connection, "END\r\n", 5, MSG_NOSIGNAL);
}

/* Forks workers that each serve one connection at a time. */
static void serve_forks(const char *address, int workers) {
    int listener = listen_at(address);
    while (workers--) {
        if (fork()) continue;
        alarm(LIFETIME);
        for (;;) {
            int connection = accept(listener, 0, 0);
            while (receive_request(connection)) answer(connection);
            close(connection);
        }
    }
    wait(0);
}

/* The connections that have a request. Each has one at most, and no case opens this many. */
enum { QUEUE_SIZE = 256 };
static struct {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    unsigned head, tail;
    int connections[QUEUE_SIZE];
} queue = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void *pool_worker(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    for (;;) {
        pthread_mutex_lock(&queue.lock);
        while (queue.head == queue.tail) pthread_cond_wait(&queue.filled, &queue.lock);
        int connection = queue.connections[queue.head++ % QUEUE_SIZE];
        pthread_mutex_unlock(&queue.lock);
        answer(connection);
    }
}

/* One thread reads the requests with epoll, and a pool of threads answers them. */
static void serve_pool(const char *address, int workers) {
    int listener = listen_at(address), epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN, {.fd = listener}};
    epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &event);
    for (pthread_t thread; workers--;) pthread_create(&thread, 0, pool_worker, 0);
    for (;;) {
        if (epoll_wait(epoll, &event, 1, -1) < 1) continue;
        if (event.data.fd == listener) {
            event = (struct epoll_event){EPOLLIN, {.fd = accept(listener, 0, 0)}};
            epoll_ctl(epoll, EPOLL_CTL_ADD, event.data.fd, &event);
        } else if (receive_request(event.data.fd)) {
            pthread_mutex_lock(&queue.lock);
            queue.connections[queue.tail++ % QUEUE_SIZE] = event.data.fd;
            pthread_mutex_unlock(&queue.lock);
            pthread_cond_signal(&queue.filled);
        } else {
            close(event.data.fd);
        }
    }
}
