/* sendfile from a file whose reads fail, with each errno in turn. A seccomp filter stands in for
 * the file system, and takes the errno from the descriptor's number. Connects to ADDRESS PORT. */
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FIRST_FD = 100 };

static void fail_reads_of_high_descriptors(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pread64, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, FIRST_FD, 0, 2),
        BPF_STMT(BPF_ALU | BPF_ADD | BPF_K, SECCOMP_RET_ERRNO - FIRST_FD),
        BPF_STMT(BPF_RET | BPF_A, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

int main(int argc, char **argv) {
    assert(argc == 3);
    struct sockaddr_in server = {AF_INET, htons(atoi(argv[2])), {inet_addr(argv[1])}, {0}};
    int connection = socket(AF_INET, SOCK_STREAM, 0), file = open(argv[0], O_RDONLY);
    assert(connect(connection, (struct sockaddr *)&server, sizeof server) == 0);
    fail_reads_of_high_descriptors();
    for (int error = 1; error <= EHWPOISON; error++) {
        ssize_t sent = sendfile(connection, dup2(file, FIRST_FD + error), &(off_t){0}, 1000);
        if (sent != -1 || errno != error) {
            fprintf(stderr, "errno %d became %zd with errno %d\n", error, sent, errno);
            return 1;
        }
    }
    char echo[1000];
    assert(sendfile(connection, file, &(off_t){0}, sizeof echo) == sizeof echo);
    assert(recv(connection, echo, sizeof echo, MSG_WAITALL) == sizeof echo);
}
