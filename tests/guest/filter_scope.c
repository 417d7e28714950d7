/* Filters that apply to only a part of the program, which talks to the echo server at ADDRESS PORT. With
 * `exec COMMAND...` in their place, it runs the command under a filter that is older than futex_waitv. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct sockaddr_in server;
static pthread_barrier_t step;

static long forbid(int call, int flags) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){4, steps});
}

static int connection(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert(connect(fd, (struct sockaddr *)&server, sizeof server) == 0);
    return fd;
}

static void echo(int fd) {
    char bytes[1000] = {0};
    assert(write(fd, bytes, 1000) == 1000 && recv(fd, bytes, 1000, MSG_WAITALL) == 1000);
}

/* The shim makes this call only if it believes that the thread may. */
static int may_dup(int fd) { return dup(fd) >= 0; }

static void *heir(void *fd) {
    assert(!may_dup(*(int *)fd));
    echo(*(int *)fd);
    pthread_exit(fd);
}

static void *confined(void *fd) {
    pthread_t thread;
    void *result;
    assert(forbid(SYS_dup, 0) == 0 && !may_dup(*(int *)fd));
    assert(pthread_create(&thread, NULL, heir, fd) == 0);
    assert(pthread_join(thread, &result) == 0 && result == fd);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    return NULL;
}

static void *bystander(void *fd) {
    pthread_barrier_wait(&step);
    assert(!may_dup(*(int *)fd));
    return NULL;
}

int main(int argc, char **argv) {
    assert(argc > 2 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    if (strcmp(argv[1], "exec") == 0)
        return forbid(SYS_futex_waitv, 0) || execvp(argv[2], argv + 2);
    server = (struct sockaddr_in){AF_INET, htons(atoi(argv[2])), {inet_addr(argv[1])}, {0}};
    int fd = connection(), status;

    if (vfork() == 0)
        _exit(forbid(SYS_dup, 0));
    assert(wait(&status) > 0 && status == 0 && may_dup(fd));

    pthread_t thread;
    pthread_barrier_init(&step, NULL, 2);
    assert(pthread_create(&thread, NULL, confined, &fd) == 0);
    pthread_barrier_wait(&step);
    assert(may_dup(fd));
    /* The other thread's filter makes this fail. */
    assert(forbid(SYS_dup, SECCOMP_FILTER_FLAG_TSYNC) > 0 && may_dup(fd));
    pthread_barrier_wait(&step);
    echo(connection());

    /* A joined thread may still be in the kernel's list, but the child of a fork has no others. */
    assert(pthread_join(thread, NULL) == 0);
    if (fork() == 0) {
        assert(pthread_create(&thread, NULL, bystander, &fd) == 0);
        assert(forbid(SYS_dup, SECCOMP_FILTER_FLAG_TSYNC) == 0 && !may_dup(fd));
        pthread_barrier_wait(&step);
        _exit(pthread_join(thread, NULL));
    }
    assert(wait(&status) > 0 && status == 0);
}
