/* Passes a connection to the echo server at ADDRESS PORT to new programs, which check its inode and use
 * it. With -DSTAND_IN it builds a library that has glibc 2.39's pidfd_spawn and pidfd_spawnp. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

typeof(posix_spawn) pidfd_spawn, pidfd_spawnp;

#ifdef STAND_IN
/* Like glibc's, they bypass the shim's posix_spawn. */
#define DEFINE(name, like)                                                                         \
    int name(int *pidfd, const char *file, const posix_spawn_file_actions_t *actions,              \
             const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) { \
        pid_t pid;                                                                                 \
        typeof(&like) spawn = dlsym(RTLD_NEXT, #like);                                             \
        int error = spawn(&pid, file, actions, attributes, argv, environment);                     \
        if (!error) *pidfd = syscall(SYS_pidfd_open, pid, 0);                                      \
        return error;                                                                              \
    }
DEFINE(pidfd_spawn, posix_spawn)
DEFINE(pidfd_spawnp, posix_spawnp)
#else

/* The device and inode, on which every form of fstat must agree. */
static char *identity(int fd) {
    int (*fxstat)(int, int, struct stat *) = dlsym(RTLD_DEFAULT, "__fxstat64");
    struct stat all[5];
    struct statx extended;
    assert(fstat(fd, &all[0]) == 0 && fstat64(fd, (struct stat64 *)&all[1]) == 0);
    assert(fstatat(fd, "", &all[2], AT_EMPTY_PATH) == 0 && fxstat(1, fd, &all[3]) == 0);
    assert(syscall(SYS_fstat, fd, &all[4]) == 0);
    assert(statx(fd, "", AT_EMPTY_PATH, STATX_INO, &extended) == 0);
    for (int i = 0; i < 5; i++) {
        assert(S_ISSOCK(all[i].st_mode) && all[i].st_ino == extended.stx_ino);
        assert(all[i].st_dev == makedev(extended.stx_dev_major, extended.stx_dev_minor));
    }
    char *text;
    assert(asprintf(&text, "%lu:%lu", all[0].st_dev, all[0].st_ino) > 0);
    return text;
}

static void use(int fd, const char *expected) {
    char bytes[1000] = "";
    assert(strcmp(identity(fd), expected) == 0 && write(fd, bytes, sizeof bytes) == sizeof bytes);
    assert(recv(fd, bytes, sizeof bytes, MSG_WAITALL) == sizeof bytes);
}

static union {
    struct cmsghdr header;
    int words[CMSG_SPACE(sizeof(int)) / sizeof(int)];
} rights = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
static int *const passed = &rights.words[CMSG_LEN(0) / sizeof(int)];
static struct msghdr message = {.msg_control = &rights, .msg_controllen = sizeof rights};

int main(int argc, char **argv) {
    if (argc == 4) {
        int fd = atoi(argv[2]);
        if (strcmp(argv[1], "receive") == 0) {
            assert(recvmsg(fd, &message, 0) == 0);
            fd = *passed;
        }
        use(fd, argv[3]);
        return 0;
    }
    struct sockaddr_in server = {AF_INET, htons(atoi(argv[2])), {inet_addr(argv[1])}, {0}};
    char *earlier = "";
    for (int round = 0; round < 3; round++) {
        int by_message = round == 2, pair[2], pidfd;
        int fd = socket(AF_INET, SOCK_STREAM | (by_message ? SOCK_CLOEXEC : 0), 0);
        char *expected = identity(fd), number[16];
        assert(strcmp(expected, earlier) != 0);
        assert(connect(fd, (struct sockaddr *)&server, sizeof server) == 0);
        if (by_message) {
            *passed = fd;
            assert(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0 && sendmsg(pair[0], &message, 0) == 0);
        }
        sprintf(number, "%d", by_message ? pair[1] : fd);
        char *words[] = {argv[0], by_message ? "receive" : "inherit", number, expected, NULL};
        /* The shim must restore its variables for a program that inherits a session. */
        char **environment = by_message ? environ : (char *[]){NULL};
        assert((round ? pidfd_spawn : pidfd_spawnp)(&pidfd, argv[0], NULL, NULL, words, environment) == 0);
        siginfo_t end;
        assert(waitid(P_PIDFD, pidfd, &end, WEXITED) == 0 && end.si_code == CLD_EXITED && !end.si_status);
        use(fd, expected);
        assert(close(fd) == 0);
        earlier = expected;
    }
}
#endif
