/* A program that defines functions of the C library, and reaches the library's by other names, as
 * Erlang's VM does. Each must be entered only when the program calls it. Connects to ADDRESS PORT. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>

static int entries;
static volatile sig_atomic_t has_run;

int sigaction(int number, const struct sigaction *new, struct sigaction *old) {
    assert(++entries == 1);
    return ((typeof(&sigaction))dlsym(RTLD_NEXT, "__sigaction"))(number, new, old);
}

ssize_t write(int fd, const void *bytes, size_t len) {
    assert(++entries == 2);
    return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(SYS_write, fd, bytes, len);
}

ssize_t read(int fd, void *room, size_t len) {
    assert(++entries == 3);
    ssize_t (*checked)(int, void *, size_t, size_t) = dlsym(RTLD_NEXT, "__read_chk");
    return checked(fd, room, len, len);
}

static void note(int number) { has_run = number; }

int main(int argc, char **argv) {
    assert(argc == 3);
    assert(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note}, NULL) == 0);
    assert(raise(SIGUSR1) == 0 && has_run == SIGUSR1);
    assert(signal(SIGUSR2, note) == SIG_DFL);

    struct sockaddr_in server = {AF_INET, htons(atoi(argv[2])), {inet_addr(argv[1])}, {0}};
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    char bytes[1000] = "";
    assert(connect(connection, (struct sockaddr *)&server, sizeof server) == 0);
    assert(write(connection, bytes, sizeof bytes) == sizeof bytes);
    assert(read(connection, bytes, sizeof bytes) > 0);
}
