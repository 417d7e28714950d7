/* Opens its first sockets under a filter that, like chronyd's, cannot duplicate a descriptor. One goes to
 * the kernel's loopback, and one to the echo server at ADDRESS PORT. */
#define _GNU_SOURCE
#include "allow_only.h"
#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    assert(argc == 3);
    ALLOW_ONLY(SYS_futex, SYS_ppoll, SYS_read, SYS_write, SYS_close, SYS_socket, SYS_bind, SYS_connect,
               SYS_getsockname, SYS_getsockopt, SYS_sendmsg, SYS_recvmsg, SYS_fcntl, SYS_fstat, SYS_brk,
               SYS_mmap, SYS_mprotect, SYS_munmap, SYS_getpid, SYS_getrandom, SYS_clock_gettime,
               SYS_exit_group);
    char bytes[1000] = "";
    int lower = socket(AF_INET, SOCK_DGRAM, 0), local = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    assert(lower >= 0 && local > lower && close(lower) == 0);
    struct sockaddr_in address = {AF_INET, htons(7001), {htonl(INADDR_LOOPBACK)}, {0}};
    assert(bind(local, (struct sockaddr *)&address, sizeof address) == 0);
    assert(connect(local, (struct sockaddr *)&address, sizeof address) == 0);
    assert(fcntl(local, F_GETFD) == FD_CLOEXEC && !(fcntl(local, F_GETFL) & O_NONBLOCK));
    assert(write(local, bytes, 5) == 5 && read(local, bytes, sizeof bytes) == 5);

    int remote = socket(AF_INET, SOCK_STREAM, 0);
    assert(remote == lower && fcntl(remote, F_GETFD) == 0);
    address = (struct sockaddr_in){AF_INET, htons(atoi(argv[2])), {inet_addr(argv[1])}, {0}};
    assert(connect(remote, (struct sockaddr *)&address, sizeof address) == 0);
    assert(write(remote, bytes, sizeof bytes) == sizeof bytes);
    assert(ppoll((struct pollfd[]){{local, POLLIN, 0}, {remote, POLLIN, 0}}, 2, NULL, NULL) == 1);
    assert(recv(remote, bytes, sizeof bytes, MSG_WAITALL) == sizeof bytes);
    assert(close(remote) == 0 && close(local) == 0);
}
