/* epoll, select and poll. */
#include "check.h"

#include <setjmp.h>
#include <signal.h>
#include <time.h>

CASE(epoll_ctl_keeps_a_session_in_one_set) {
    int session = tcp_pair().client, set = watching(session, EPOLLOUT);
    int other = OK(vppcom_epoll_create());
    struct epoll_event event = {EPOLLOUT, {.u64 = 42}};
    IS(vppcom_epoll_ctl(other, EPOLL_CTL_ADD, session, &event), VPPCOM_EEXIST);
    IS(vppcom_epoll_ctl(other, EPOLL_CTL_DEL, session, NULL), VPPCOM_EINVAL);
    IS(vppcom_epoll_ctl(other, EPOLL_CTL_ADD, set, &event), VPPCOM_EINVAL);
    IS(vppcom_epoll_ctl(set, EPOLL_CTL_MOD, session, NULL), VPPCOM_EINVAL);
    IS(vppcom_epoll_wait(set, &event, 0, 0), VPPCOM_EINVAL);
    IS(next_event(set, -2), EPOLLOUT);
    IS(vppcom_epoll_ctl(set, EPOLL_CTL_DEL, session, NULL), 0);
    IS(vppcom_epoll_ctl(set, EPOLL_CTL_MOD, session, &event), VPPCOM_ENOENT);
    IS(next_event(set, -2), 0);
    IS(vppcom_epoll_ctl(other, EPOLL_CTL_ADD, session, &event), 0);
    IS(vppcom_session_close(other), 0);
    IS(vppcom_epoll_ctl(set, EPOLL_CTL_ADD, session, &event), 0);
    IS(vppcom_session_close(session), 0);
    IS(next_event(set, 0), 0);
}

CASE(levels_edges_and_single_shots) {
    uint32_t modes[] = {0, EPOLLET, EPOLLONESHOT};
    for (int i = 0; i < 3; i++) {
        pair_t pair = tcp_pair();
        int set = watching(pair.server, EPOLLIN | modes[i]);
        say(pair.client, "a");
        IS(next_event(set, MILLISECONDS), EPOLLIN);
        IS(next_event(set, 0), modes[i] ? 0 : EPOLLIN);
        say(pair.client, "b");
        await_queued(pair.server, 2);
        IS(next_event(set, modes[i] == EPOLLONESHOT ? 0 : -1), modes[i] == EPOLLONESHOT ? 0 : EPOLLIN);
        struct epoll_event again = {EPOLLIN | modes[i], {.u64 = 42}};
        OK(vppcom_epoll_ctl(set, EPOLL_CTL_MOD, pair.server, &again));
        IS(next_event(set, 0), EPOLLIN);
    }
}

CASE(each_connection_is_an_edge) {
    int listener = listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    int set = watching(listener, EPOLLIN | EPOLLOUT | EPOLLET);
    for (int i = 0; i < 3; i++)
        connect_to(VPPCOM_PROTO_TCP, HERE, 7000);
    await_queued(listener, 3);
    for (int i = 0; i < 3; i++) {
        IS(next_event(set, 0), EPOLLIN);
        OK(vppcom_session_accept(listener, NULL, 0));
    }
    IS(next_event(set, 0), 0);
}

CASE(the_end_is_reported_once_and_after_the_data) {
    struct {
        uint32_t interest, last;
        int (*end)(uint32_t);
    } ways[] = {
        {EPOLLIN, EPOLLHUP, vppcom_session_close},
        {EPOLLIN | EPOLLET | EPOLLRDHUP, EPOLLRDHUP, vppcom_session_close},
        {EPOLLIN | EPOLLET, EPOLLERR | EPOLLHUP, vppcom_session_terminate},
    };
    for (int i = 0; i < 3; i++) {
        pair_t pair = tcp_pair();
        int set = watching(pair.server, ways[i].interest);
        say(pair.client, "last words");
        await_queued(pair.server, 10);
        OK(ways[i].end(pair.client));
        await_end(pair.server);
        IS(next_event(set, 0), EPOLLIN);
        hear(pair.server, "last words");
        IS(next_event(set, 0), ways[i].last);
        IS(next_event(set, 0), 0);
    }
}

CASE(room_after_being_full_is_an_edge) {
    static char bytes[1 << 16];
    pair_t pair = tcp_pair();
    OK(set(pair.client, VPPCOM_ATTR_SET_FLAGS, O_NONBLOCK));
    int set = watching(pair.client, EPOLLOUT | EPOLLET);
    IS(next_event(set, 0), EPOLLOUT);
    long unread = 0;
    for (int count; (count = vppcom_session_write(pair.client, bytes, sizeof bytes)) > 0;)
        unread += count;
    while (unread > 0)
        unread -= OK(vppcom_session_read(pair.server, bytes, sizeof bytes));
    IS(next_event(set, MILLISECONDS), EPOLLOUT);
}

CASE(select_and_poll) {
    pair_t pair = tcp_pair();
    vcl_si_set client = 1ul << pair.client, server = 1ul << pair.server;
    vcl_si_set readable = client | server, writable = client, unknown = 1ul << 40;
    IS(vppcom_select(64, &unknown, NULL, NULL, 0), VPPCOM_EBADFD);
    IS(vppcom_select(64, &readable, &writable, NULL, 0), 1);
    HOLDS(readable == 0 && writable == client);
    say(pair.client, "x");
    readable = client | server;
    IS(vppcom_select(64, &readable, NULL, NULL, SECONDS), 1);
    IS(readable, server);

    int idle = OK(vppcom_session_create(VPPCOM_PROTO_TCP, 0));
    vcl_poll_t entries[] = {{7, pair.server, POLLIN | POLLOUT, 0},
                            {8, pair.client, POLLIN, -1},
                            {9, idle, POLLIN, 0},
                            {10, 40, POLLIN, 0}};
    IS(vppcom_poll(NULL, 1, 0), VPPCOM_EFAULT);
    IS(vppcom_poll(entries, 4, 0), 4);
    short expected[] = {POLLIN | POLLOUT, 0, POLLERR, POLLHUP};
    for (int i = 0; i < 4; i++)
        HOLDS(entries[i].revents == expected[i] && (int)entries[i].fds_ndx == 7 + i);
    OK(vppcom_session_terminate(pair.server));
    IS(vppcom_poll(entries + 1, 1, -1), 1);
    IS(entries[1].revents, POLLHUP);
}

static double milliseconds_since(double start) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6 - start;
}

static void do_nothing(int signal) { (void)signal; }

/* A wait in the wrong unit would end at once, or outlast the test. */
CASE(timeouts_have_their_units_and_outlast_signals) {
    signal(SIGALRM, do_nothing);
    ualarm(5000, 5000);
    for (int eventfd = 0; eventfd < 2; eventfd++) {
        start_again((vppcom_cfg_t){.use_mq_eventfd = eventfd});
        pair_t pair = tcp_pair();
        double start = milliseconds_since(0);
        IS(next_event(watching(pair.server, EPOLLIN), 80), 0);
        IS(vppcom_poll(&(vcl_poll_t){0, pair.server, POLLIN, 0}, 1, 0.08), 0);
        IS(vppcom_select(64, &(vcl_si_set){1ul << pair.server}, NULL, NULL, eventfd ? 80 : 0.08), 0);
        HOLDS(milliseconds_since(start) >= 239);
    }
}

static sigjmp_buf escape;

static void jump(int signal) { siglongjmp(escape, signal); }

CASE(a_handler_may_jump_out_of_a_wait) {
    pair_t pair = tcp_pair();
    int set = watching(pair.server, EPOLLIN);
    IS(next_event(set, 1), 0);
    signal(SIGALRM, jump);
    if (sigsetjmp(escape, 1) == 0) {
        ualarm(20000, 0);
        next_event(set, -1);
        HOLDS(!"the wait has ended");
    }
    say(pair.client, "x");
    IS(next_event(set, MILLISECONDS), EPOLLIN);
    OK(vppcom_session_close(pair.server));
    await_end(pair.client);
}
