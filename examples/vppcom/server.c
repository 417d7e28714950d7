/* An echo server on epoll that reads without copying.
 *
 *   export PKG_CONFIG_PATH=target/release/pkgconfig
 *   cc -o server examples/vppcom/server.c $(pkg-config --cflags --libs vppcom)
 *   FASTSOCK_HOST=b ./server 7000
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <vcl/vppcom.h>

enum { EVENTS = 64, SEGMENTS = 8 };

static int must(int result, const char *what) {
    if (result < 0) {
        fprintf(stderr, "cannot %s: %s\n", what, vppcom_retval_str(result));
        exit(1);
    }
    return result;
}

static void watch(int set, int operation, int session, uint32_t events) {
    struct epoll_event event = {.events = events, .data.u32 = session};
    must(vppcom_epoll_ctl(set, operation, session, &event), "watch a session");
}

/* Sends back what has come. Bytes that find no room stay in the receive queue. */
static void echo(int set, int session) {
    vppcom_data_segment_t segments[SEGMENTS];
    int room = vppcom_session_attr(session, VPPCOM_ATTR_GET_NWRITE, NULL, NULL);
    int count = room > 0 ? vppcom_session_read_segments(session, segments, SEGMENTS, room) : 0;
    if (count > 0) {
        vppcom_session_write_segments(session, segments, SEGMENTS);
        vppcom_session_free_segments(session, count);
    }
    int is_full = room == 0;
    watch(set, EPOLL_CTL_MOD, session, is_full ? EPOLLOUT : EPOLLIN);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s PORT\n", argv[0]);
        return 2;
    }
    must(vppcom_app_create("echo-server"), "attach");

    uint8_t any[4] = {0};
    vppcom_endpt_t local = {.is_ip4 = 1, .ip = any, .port = htons(atoi(argv[1]))};
    int listener = must(vppcom_session_create(VPPCOM_PROTO_TCP, 1), "make a session");
    must(vppcom_session_bind(listener, &local), "bind");
    must(vppcom_session_listen(listener, 128), "listen");

    int set = must(vppcom_epoll_create(), "make an epoll set");
    watch(set, EPOLL_CTL_ADD, listener, EPOLLIN);
    for (;;) {
        struct epoll_event events[EVENTS];
        int count = must(vppcom_epoll_wait(set, events, EVENTS, -1), "wait");
        for (int i = 0; i < count; i++) {
            int session = events[i].data.u32;
            if (session == listener) {
                int client = must(vppcom_session_accept(listener, NULL, O_NONBLOCK), "accept");
                watch(set, EPOLL_CTL_ADD, client, EPOLLIN);
            } else if (events[i].events & (EPOLLHUP | EPOLLERR)) {
                vppcom_session_close(session);
            } else {
                echo(set, session);
            }
        }
    }
}
