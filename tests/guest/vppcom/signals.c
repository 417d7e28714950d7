/* Calls from signal handlers, made while another call sleeps or works. */
#include "check.h"

#include <errno.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { PAGE = 4096 };

static pair_t pair;
static int victim;
static void (*action)(void);

static void act(int signal) {
    (void)signal;
    action();
}

/* Signals the main thread once it sleeps. */
static void *interrupt(void *main_thread) {
    for (long call = -1; call != SYS_futex && call != SYS_ppoll; sched_yield()) {
        FILE *file = fopen("/proc/self/syscall", "r");
        if (fscanf(file, "%ld", &call) != 1)
            call = -1;
        fclose(file);
    }
    pthread_kill((pthread_t)main_thread, SIGUSR1);
    return NULL;
}

/* The next call that sleeps must be the one to interrupt. */
static void soon(void (*what)(void), int handle) {
    action = what;
    victim = handle;
    signal(SIGUSR1, act);
    pthread_t thread;
    IS(pthread_create(&thread, NULL, interrupt, (void *)pthread_self()), 0);
    pthread_detach(thread);
}

static void close_victim(void) { OK(vppcom_session_close(victim)); }

static void replace_victim(void) {
    close_victim();
    IS(vppcom_session_create(VPPCOM_PROTO_UDP, 0), victim);
}

CASE(a_handlers_close_ends_a_read_and_reaches_the_peer) {
    pair = tcp_pair();
    soon(close_victim, pair.server);
    IS(vppcom_session_read(pair.server, (char[1]){0}, 1), VPPCOM_EBADFD);
    await_end(pair.client);
}

CASE(a_handlers_close_ends_every_other_blocking_call) {
    static char bytes[1 << 16];
    int result;
    pair = tcp_pair();
    soon(close_victim, pair.client);
    while ((result = vppcom_session_write(pair.client, bytes, sizeof bytes)) > 0) {}
    IS(result, VPPCOM_EBADFD);

    soon(close_victim, tcp_pair().server);
    IS(vppcom_session_read_segments(victim, &(vppcom_data_segment_t){0}, 1, 1), VPPCOM_EBADFD);
    soon(close_victim, listener_on(VPPCOM_PROTO_UDP, HERE, 7001));
    IS(vppcom_session_recvfrom(victim, bytes, 1, 0, NULL), VPPCOM_EBADFD);
    soon(close_victim, listener_on(VPPCOM_PROTO_TCP, HERE, 7001));
    IS(vppcom_session_accept(victim, NULL, 0), VPPCOM_EBADFD);
    soon(close_victim, OK(vppcom_session_create(VPPCOM_PROTO_TCP, 0)));
    IS(vppcom_session_connect(victim, at("198.18.0.99", 7001)), VPPCOM_EBADFD);
}

CASE(a_handlers_close_ends_a_wait_for_events) {
    struct epoll_event event;
    soon(close_victim, watching(tcp_pair().server, EPOLLIN));
    IS(vppcom_epoll_wait(victim, &event, 1, -1), VPPCOM_EBADFD);
    soon(close_victim, tcp_pair().server);
    IS(vppcom_select(64, &(vcl_si_set){1ul << victim}, NULL, NULL, -1), VPPCOM_EBADFD);
    soon(close_victim, tcp_pair().server);
    vcl_poll_t entry = {0, victim, POLLIN, 0};
    IS(vppcom_poll(&entry, 1, -1), 1);
    IS(entry.revents, POLLHUP);
}

CASE(a_read_does_not_pass_to_the_next_session_with_its_handle) {
    soon(replace_victim, tcp_pair().server);
    IS(vppcom_session_read(victim, (char[1]){0}, 1), VPPCOM_EBADFD);
}

CASE(a_handler_may_destroy_the_application) {
    soon(vppcom_app_destroy, tcp_pair().server);
    IS(vppcom_session_read(victim, (char[1]){0}, 1), VPPCOM_EBADFD);
    OK(vppcom_app_create("cases"));
    soon(vppcom_app_destroy, watching(tcp_pair().server, EPOLLIN));
    IS(vppcom_epoll_wait(victim, &(struct epoll_event){0}, 1, -1), VPPCOM_EBADFD);
}

static void speak(void) { say(pair.client, "x"); }

CASE(a_handler_may_write_while_a_read_sleeps) {
    pair = tcp_pair();
    soon(speak, pair.server);
    hear(pair.server, "x");
}

static void *trap;

static void spring(int signal) {
    (void)signal;
    OK(mprotect(trap, PAGE, PROT_READ | PROT_WRITE));
    action();
}

/* Memory whose first use runs `what` in a handler, and so in the very middle of a call. */
static void *trapped(void (*what)(void), int flags) {
    action = what;
    OK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = spring, .sa_flags = flags}, NULL));
    return trap = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void close_and_try_more(void) {
    OK(vppcom_session_close(pair.server));
    IS(vppcom_session_create(VPPCOM_PROTO_TCP, 0), -EDEADLK);
}

CASE(a_close_in_the_middle_of_a_copy_waits_for_its_end) {
    /* Above the frames of the calls, where a handler on the usual stack never is. */
    char stack[1 << 18];
    OK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL));
    for (int flags = 0; flags <= SA_ONSTACK; flags += SA_ONSTACK) {
        pair = tcp_pair();
        say(pair.client, "whole");
        char *room = trapped(close_and_try_more, flags);
        IS(vppcom_session_read(pair.server, room, PAGE), 5);
        IS(strcmp(room, "whole"), 0);
        IS(vppcom_session_read(pair.server, room, PAGE), VPPCOM_EBADFD);
        await_end(pair.client);
    }
    OK(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL));
}

static sigjmp_buf escape;

static void jump(void) { siglongjmp(escape, 1); }

CASE(the_worker_outlives_a_jump_from_the_middle_of_a_call) {
    pair = tcp_pair();
    if (sigsetjmp(escape, 1) == 0) {
        vppcom_poll(trapped(jump, 0), 1, 0);
        HOLDS(!"the call has ended");
    }
    say(pair.client, "x");
    hear(pair.server, "x");
}
