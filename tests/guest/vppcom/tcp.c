/* TCP sessions, from bind to close. */
#include "check.h"

CASE(accepting_in_both_families) {
    const char *any[] = {"0.0.0.0", "::"}, *here[] = {HERE, HERE6};
    for (int family = 0; family < 2; family++) {
        int listener = listener_on(VPPCOM_PROTO_TCP, any[family], 7000);
        IS(vppcom_session_listen(listener, 1), 0);
        int client = connect_to(VPPCOM_PROTO_TCP, here[family], 7000);
        IS(vppcom_session_connect(client, at(here[family], 7000)), 0);
        char *name = strdup(address_attribute(client, VPPCOM_ATTR_GET_LCL_ADDR));
        vppcom_endpt_t *peer = at("::", 0);
        int server = OK(vppcom_session_accept(listener, peer, O_NONBLOCK));
        IS(strcmp(text_of(peer), name), 0);
        IS(strcmp(address_attribute(server, VPPCOM_ATTR_GET_PEER_ADDR), name), 0);
        IS(get(server, VPPCOM_ATTR_GET_DOMAIN), family ? AF_INET6 : AF_INET);
        IS(vppcom_session_read(server, name, 1), VPPCOM_EAGAIN);
        IS(vppcom_session_listener(server), listener);
        IS(vppcom_session_listener(client), VPPCOM_EBADFD);
        IS(vppcom_session_n_accepted(listener), 1);
        IS(vppcom_session_close(server), 0);
        IS(vppcom_session_n_accepted(listener), 0);
        IS(vppcom_session_read(client, name, 1), 0);
    }
}

CASE(a_port_has_one_listener_in_a_worker_and_in_all_programs) {
    listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    int second = OK(vppcom_session_create(VPPCOM_PROTO_TCP, 0));
    IS(vppcom_session_bind(second, NULL), VPPCOM_EINVAL);
    IS(vppcom_session_bind(second, at(HERE, 7000)), 0);
    IS(vppcom_session_listen(second, 1), VPPCOM_EADDRINUSE);
    IS(vppcom_session_get_error(second), VPPCOM_EADDRINUSE);
    IS(vppcom_session_accept(second, NULL, 0), VPPCOM_EBADFD);
    IS(vppcom_session_bind(second, at("198.18.9.9", 7000)), 0);
    IS(vppcom_session_listen(second, 1), VPPCOM_ECONNREFUSED);
    IS(system("./server 7000 2>&1 | grep -q VPPCOM_EADDRINUSE"), 0);
}

CASE(failing_to_connect) {
    start_again((vppcom_cfg_t){.session_timeout = 0.05});
    int client = OK(vppcom_session_create(VPPCOM_PROTO_TCP, 0));
    char byte = 0;
    IS(vppcom_session_read(client, &byte, 1), VPPCOM_ENOTCONN);
    IS(vppcom_session_write(client, &byte, 1), VPPCOM_ENOTCONN);
    IS(vppcom_session_connect(client, at("198.18.0.77", 7000)), VPPCOM_ETIMEDOUT);
    IS(vppcom_session_connect(client, at("198.19.0.1", 7000)), VPPCOM_ECONNREFUSED);
    IS(get(client, VPPCOM_ATTR_GET_ERROR), ENETUNREACH);
    IS(vppcom_session_get_error(client), VPPCOM_EFAULT);

    start_again((vppcom_cfg_t){0});
    client = OK(vppcom_session_create(VPPCOM_PROTO_TCP, 0));
    IS(vppcom_session_connect(client, at("198.18.0.2", 7000)), VPPCOM_ECONNREFUSED);
    OK(set(client, VPPCOM_ATTR_SET_FLAGS, O_NONBLOCK));
    int set = watching(client, EPOLLIN | EPOLLOUT);
    IS(next_event(set, 0), 0);
    IS(vppcom_session_connect(client, at("198.18.0.2", 7000)), VPPCOM_EINPROGRESS);
    IS(next_event(set, MILLISECONDS), EPOLLOUT | EPOLLHUP);
    IS(next_event(set, 0), 0);
    IS(vppcom_session_read(client, &byte, 1), VPPCOM_ENOTCONN);
    for (int again = 0; again < 2; again++)
        IS(vppcom_session_get_error(client), VPPCOM_ECONNREFUSED);
}

CASE(peeking_and_half_closing) {
    pair_t pair = tcp_pair();
    char bytes[8];
    IS(vppcom_session_read(pair.server, NULL, 1), VPPCOM_EFAULT);
    IS(vppcom_session_recvfrom(pair.server, bytes, 8, MSG_DONTWAIT, NULL), VPPCOM_EAGAIN);
    IS(vppcom_session_recvfrom(pair.server, bytes, 8, MSG_OOB, NULL), VPPCOM_EAFNOSUPPORT);
    IS(vppcom_session_write(pair.client, bytes, 0), 0);
    IS(vppcom_session_sendto(pair.client, "x", 1, 0, at(HERE, 1)), VPPCOM_EINVAL);
    IS(vppcom_session_write_msg(pair.client, "ask", 3), 3);
    IS(vppcom_session_shutdown(pair.client, SHUT_WR), 0);
    IS(vppcom_session_write(pair.client, "x", 1), VPPCOM_EPIPE);
    IS(vppcom_session_recvfrom(pair.server, bytes, 8, MSG_PEEK, NULL), 3);
    hear(pair.server, "ask");
    hear(pair.server, "");
    IS(vppcom_session_sendto(pair.server, "answer", 6, 0, NULL), 6);
    hear(pair.client, "answer");
    IS(vppcom_session_shutdown(pair.client, SHUT_RD), 0);
    hear(pair.client, "");
}

CASE(a_reset_is_reported_for_ever) {
    pair_t pair = tcp_pair();
    IS(vppcom_session_terminate(pair.client), 0);
    char byte = 0;
    for (int again = 0; again < 2; again++) {
        IS(vppcom_session_read(pair.server, &byte, 1), VPPCOM_ECONNRESET);
        IS(vppcom_session_write(pair.server, &byte, 1), VPPCOM_ECONNRESET);
        IS(count_of(pair.server, VPPCOM_ATTR_GET_NREAD), VPPCOM_ECONNRESET);
    }
    int listener = listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    IS(vppcom_session_terminate(listener), VPPCOM_EBADFD);
    IS(vppcom_session_shutdown(listener, SHUT_RDWR), VPPCOM_EBADFD);
    IS(vppcom_session_connect(listener, at(HERE, 1)), VPPCOM_EINVAL);
}

CASE(a_blocking_write_takes_what_fits) {
    static char bytes[64 << 20];
    int count = OK(vppcom_session_write(tcp_pair().client, bytes, sizeof bytes));
    HOLDS(0 < count && count < (int)sizeof bytes);
}

CASE(segments_lend_bytes_in_order_until_they_are_freed) {
    enum { TOTAL = 100000 };
    static unsigned char sent[TOTAL];
    for (int i = 0; i < TOTAL; i++)
        sent[i] = i % 251;
    pair_t pair = tcp_pair();
    vppcom_data_segment_t parts[] = {{sent, 1}, {NULL, 0}, {sent + 1, TOTAL - 1}};
    IS(vppcom_session_write_segments(pair.client, parts, 3), TOTAL);
    await_queued(pair.server, TOTAL);

    vppcom_data_segments_t first, next;
    IS(vppcom_session_read_segments(pair.server, first, 2, 10), 10);
    IS(first[1].len, 0);
    for (int lent = 10; lent < TOTAL;) {
        int count = OK(vppcom_session_read_segments(pair.server, next, 2, ~0));
        IS(next[0].len + next[1].len, count);
        for (int i = 0; i < 2 && next[i].len; lent += next[i++].len)
            IS(memcmp(next[i].data, sent + lent, next[i].len), 0);
    }
    IS(memcmp(first[0].data, sent, 10), 0);
    OK(set(pair.server, VPPCOM_ATTR_SET_FLAGS, O_NONBLOCK));
    IS(vppcom_session_read_segments(pair.server, next, 2, ~0), VPPCOM_EAGAIN);
    vppcom_session_free_segments(pair.server, 30000);
    IS(count_of(pair.server, VPPCOM_ATTR_GET_NREAD), TOTAL - 30000);

    say(pair.client, "not yet lent");
    await_queued(pair.server, TOTAL - 30000 + 12);
    vppcom_session_free_segments(pair.server, ~0);
    hear(pair.server, "not yet lent");
    OK(vppcom_session_close(pair.client));
    await_end(pair.server);
    IS(vppcom_session_read_segments(pair.server, next, 2, ~0), 0);
}

CASE(segments_are_written_whole_or_not_at_all) {
    static unsigned char bytes[300001];
    pair_t pair = tcp_pair();
    OK(set(pair.client, VPPCOM_ATTR_SET_FLAGS, O_NONBLOCK));
    vppcom_data_segment_t part = {bytes, sizeof bytes};
    int result;
    while ((result = vppcom_session_write_segments(pair.client, &part, 1)) > 0)
        IS(result, sizeof bytes);
    IS(result, VPPCOM_EAGAIN);
}
