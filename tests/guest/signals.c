/* Signals during calls on a connection to the echo server at ADDRESS PORT. A third argument, `filter`,
 * runs them under the narrowest seccomp filter, and `overflow` reads past the end of a buffer. */
#define _GNU_SOURCE
#include "allow_only.h"
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t alarms, broken_pipes;

static int is_blocked(int number) {
    sigset_t mask;
    assert(sigprocmask(SIG_BLOCK, NULL, &mask) == 0);
    return sigismember(&mask, number);
}

static void on_alarm(int number, siginfo_t *info, void *context) {
    assert(number == SIGALRM && info->si_signo == SIGALRM && info->si_code == SI_KERNEL && context);
    assert(is_blocked(SIGALRM) && is_blocked(SIGUSR1));
    alarms++;
}

static void on_broken_pipe(int number) { broken_pipes += number == SIGPIPE; }

int main(int argc, char **argv) {
    const char *mode = argc > 3 ? argv[3] : "";
    struct sockaddr_in server = {AF_INET, htons(atoi(argv[2])), {inet_addr(argv[1])}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0), epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    assert(connect(fd, (struct sockaddr *)&server, sizeof server) == 0);
    assert(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);

    struct sigaction action = {.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO};
    sigaddset(&action.sa_mask, SIGUSR1);
    assert(sigaction(SIGALRM, &action, NULL) == 0 && signal(SIGPIPE, on_broken_pipe) != SIG_ERR);
    assert(setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL) == 0);
    if (strcmp(mode, "filter") == 0)
        ALLOW_ONLY(SYS_futex, SYS_ppoll, SYS_read, SYS_write, SYS_rt_sigprocmask, SYS_rt_sigreturn,
                   SYS_clock_gettime, SYS_exit_group);

    char *bytes = calloc(1000, 1);
    struct pollfd entry = {fd, POLLIN, 0};
    assert(poll(&entry, 1, -1) == -1 && errno == EINTR && alarms > 0);
    assert(read(fd, bytes, 1) == -1 && errno == EINTR && alarms > 1);
    assert(!is_blocked(SIGALRM) && !is_blocked(SIGUSR1));

    /* A signal that the wait's mask blocks is delivered after the wait. */
    sigset_t alarm_only, none;
    sigemptyset(&none), sigemptyset(&alarm_only), sigaddset(&alarm_only, SIGALRM);
    const struct timespec several_alarms = {0, 30000000};
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(fd, &readable);
    alarms = 0;
    assert(ppoll(&entry, 1, &several_alarms, &alarm_only) == 0);
    assert(pselect(fd + 1, &readable, NULL, NULL, &several_alarms, &alarm_only) == 0);
    assert(epoll_pwait(epoll, &event, 1, 30, &alarm_only) == 0);
    assert(alarms > 0 && !is_blocked(SIGALRM));

    /* A signal that only the wait's mask allows is blocked again after it. */
    assert(sigprocmask(SIG_BLOCK, &alarm_only, NULL) == 0);
    alarms = 0;
    assert(ppoll(&entry, 1, NULL, &none) == -1 && errno == EINTR);
    assert(alarms > 0 && is_blocked(SIGALRM) && !is_blocked(SIGUSR1));

    assert(write(fd, bytes, 1000) == 1000);
    assert(recv(fd, bytes + (strcmp(mode, "overflow") == 0), 1000, MSG_WAITALL) == 1000);
    assert(shutdown(fd, SHUT_WR) == 0);
    assert(write(fd, bytes, 1) == -1 && errno == EPIPE && broken_pipes == 1);
    free(bytes);
}
