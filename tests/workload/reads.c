/* After a line of input, it idles in reads of a pipe, a socket and a terminal, and then reads the
 * file that its argument names from the disk. From that line on it makes no other call. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pty.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* No disk reads this much in 10 ms. */
#define SIZE (256 << 20)

int main(int count, char **arguments) {
    int ends[3][2];
    char line;
    char *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    int file = open(arguments[count - 1], O_RDWR | O_DIRECT);
    if (file < 0) file = open(arguments[count - 1], O_RDWR);
    if (pwrite(file, buffer, SIZE, 0) != SIZE || pipe(ends[0]) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends[1]) ||
        openpty(&ends[2][1], &ends[2][0], NULL, NULL, NULL))
        return 1;
    alarm(150);
    if (!fork()) {
        puts("ready");
        fflush(stdout);
        if (read(0, &line, 1) != 1) return 1;
        for (int i = 0; i < 4; i++) {
            if (write(ends[i ? i - 1 : 0][1], "\n", 1) != 1) return 1;
            usleep(300000);
        }
        return 0;
    }
    /* The first read of the pipe only waits for the start. */
    for (int i = 0; i < 4; i++)
        if (read(ends[i ? i - 1 : 0][0], &line, 1) != 1) return 1;
    if (read(file, buffer, SIZE) != SIZE) return 1;
    return read(0, &line, 1);
}
