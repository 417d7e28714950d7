/* The application, its workers, and the calls that need neither. */
#include "check.h"

CASE(names) {
    uint8_t protocol = 99;
    IS(vppcom_unformat_proto(&protocol, "sctp"), 1);
    IS(vppcom_unformat_proto(&protocol, "unknown"), 1);
    IS(protocol, 99);
    for (int known = VPPCOM_PROTO_TLS; known <= VPPCOM_PROTO_HTTP; known++) {
        IS(vppcom_unformat_proto(&protocol, (char *)vppcom_proto_str(known)), 0);
        IS(protocol, known);
    }
    IS(vppcom_unformat_proto(&protocol, "udp"), 0);
    IS(protocol, VPPCOM_PROTO_UDP);
    IS(strcmp(vppcom_proto_str(VPPCOM_PROTO_NONE), "UNKNOWN"), 0);
    IS(strcmp(vppcom_retval_str(VPPCOM_OK), "VPPCOM_OK"), 0);
    IS(strcmp(vppcom_retval_str(VPPCOM_EAGAIN), "VPPCOM_EAGAIN"), 0);
    IS(strcmp(vppcom_retval_str(7), "UNKNOWN_STATE"), 0);
}

CASE(missing_protocols_are_refused) {
    int lacking[] = {VPPCOM_PROTO_NONE, VPPCOM_PROTO_QUIC, VPPCOM_PROTO_DTLS, VPPCOM_PROTO_SRTP,
                     VPPCOM_PROTO_HTTP, 200};
    for (int i = 0; i < 6; i++)
        IS(vppcom_session_create(lacking[i], 0), VPPCOM_ENOTSUP);
    pair_t pair = tcp_pair();
    IS(vppcom_session_stream_connect(pair.server, pair.client), VPPCOM_ENOTSUP);
    IS(vppcom_session_is_stream(pair.client), 0);
    IS(vppcom_session_is_connectable_listener(pair.client), 0);
}

CASE(handles_are_small_reused_and_checked) {
    IS(vppcom_session_create(VPPCOM_PROTO_TCP, 0), 0);
    IS(vppcom_epoll_create(), 1);
    IS(vppcom_session_close(0), 0);
    IS(vppcom_session_close(0), VPPCOM_EBADFD);
    IS(vppcom_session_create(VPPCOM_PROTO_UDP, 0), 0);
    char byte;
    uint32_t bad[] = {1, 2, 1 << 24, INVALID_SESSION_ID};
    for (int i = 0; i < 4; i++) {
        IS(vppcom_session_read(bad[i], &byte, 1), VPPCOM_EBADFD);
        IS(vppcom_session_listen(bad[i], 1), VPPCOM_EBADFD);
        IS(vppcom_session_listener(bad[i]), VPPCOM_EBADFD);
        IS(count_of(bad[i], VPPCOM_ATTR_GET_NREAD), VPPCOM_EBADFD);
    }
}

CASE(destroying_the_app_frees_its_ports_and_descriptors) {
    IS(vppcom_app_create(NULL), VPPCOM_EEXIST);
    listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    vppcom_app_destroy();
    IS(vppcom_worker_index(), -1);
    IS(vppcom_session_create(VPPCOM_PROTO_TCP, 0), VPPCOM_EBADFD);
    for (int fd = 3; fd < 2048; fd++)
        HOLDS(fcntl(fd, F_GETFD) != FD_CLOEXEC); /* What was inherited lacks that flag. */
    OK(vppcom_app_create_with_config(NULL));
    IS(listener_on(VPPCOM_PROTO_TCP, HERE, 7000), 0);
}

CASE(a_config_names_the_host_and_the_sizes) {
    start_again((vppcom_cfg_t){.namespace_id = "b", .rx_fifo_size = 1 << 16});
    int listener = listener_on(VPPCOM_PROTO_TCP, "198.18.0.2", 7000);
    IS(get(listener, VPPCOM_ATTR_GET_RX_FIFO_LEN), 1 << 16);
    IS(get(listener, VPPCOM_ATTR_GET_TX_FIFO_LEN), 1 << 20);
    start_again((vppcom_cfg_t){.vpp_app_socket_api = "/run/vpp/app_ns_sockets/b"});
    listener_on(VPPCOM_PROTO_UDP, "198.18.0.2", 7000);
    vppcom_app_destroy();
    IS(vppcom_app_create_with_config(&(vppcom_cfg_t){.namespace_id = "nowhere"}), -1);
}

static void in_a_thread(void *(*run)(void *), int *argument) {
    pthread_t thread;
    IS(pthread_create(&thread, NULL, run, argument), 0);
    IS(pthread_join(thread, NULL), 0);
}

static void *listen_as_second_worker(void *listener) {
    IS(vppcom_worker_index(), -1);
    IS(vppcom_worker_register(), 0);
    IS(vppcom_worker_register(), VPPCOM_EEXIST);
    IS(vppcom_worker_index(), 1);
    *(int *)listener = listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    return NULL;
}

static void *find_no_room(void *unused) {
    IS(vppcom_worker_register(), VPPCOM_EEXIST);
    return unused;
}

CASE(workers_share_an_endpoint_and_nothing_else) {
    start_again((vppcom_cfg_t){.max_workers = 2});
    int first = listener_on(VPPCOM_PROTO_TCP, HERE, 7000), second;
    in_a_thread(listen_as_second_worker, &second);
    in_a_thread(find_no_room, NULL);
    IS(vppcom_session_worker(second), 1);
    IS(vppcom_session_index(second), 0);
    IS(vppcom_session_close(second), VPPCOM_EBADFD);

    for (int i = 0; i < 64; i++)
        connect_to(VPPCOM_PROTO_TCP, HERE, 7000);
    HOLDS(vppcom_session_accept(first, NULL, 0) >= 0);
    vppcom_worker_index_set(1);
    IS(vppcom_session_worker(OK(vppcom_session_accept(second, NULL, 0))), 1);
    vppcom_worker_unregister();
    IS(vppcom_worker_index(), -1);
    vppcom_worker_index_set(0);
    in_a_thread(listen_as_second_worker, &second);
}

CASE(the_workers_descriptor_is_readable_when_there_is_news) {
    IS(vppcom_worker_mqs_epfd(), -1);
    IS(vppcom_worker_is_detached(), VPPCOM_ENOTSUP);
    start_again((vppcom_cfg_t){.use_mq_eventfd = 1});
    struct pollfd news = {.fd = OK(vppcom_worker_mqs_epfd()), .events = POLLIN};
    IS(vppcom_mq_epoll_fd(), news.fd);
    pair_t pair = tcp_pair();
    int set = watching(pair.server, EPOLLIN);
    for (int round = 0; round < 100; round++) {
        /* News of the round before may still come, but not for ever. */
        do
            IS(next_event(set, 0), 0);
        while (poll(&news, 1, 0) == 1);
        say(pair.client, "x");
        do
            IS(poll(&news, 1, MILLISECONDS), 1);
        while (next_event(set, 0) == 0);
        /* The event stands, so the descriptor is readable still. */
        IS(poll(&news, 1, MILLISECONDS), 1);
        hear(pair.server, "x");
    }
}

CASE(listeners_move_to_a_new_daemon) {
    start_again((vppcom_cfg_t){.use_mq_eventfd = 1});
    pair_t pair = tcp_pair();
    int listener = listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    int listeners = watching(listener, EPOLLIN), connections = watching(pair.server, EPOLLIN);
    struct pollfd news = {.fd = OK(vppcom_worker_mqs_epfd()), .events = POLLIN};
    IS(vppcom_worker_is_detached(), 0);

    IS(system("fastsock down"), 0);
    IS(vppcom_worker_is_detached(), 1);
    IS(next_event(listeners, 0), 0);
    IS(vppcom_session_write(pair.client, "x", 1), VPPCOM_ECONNRESET);
    IS(system("fastsock up"), 0);
    while (vppcom_worker_is_detached()) {
        IS(poll(&news, 1, MILLISECONDS), 1);
        IS(next_event(listeners, 0), 0);
    }
    IS(next_event(connections, 0), EPOLLERR | EPOLLHUP);
    IS(next_event(connections, 0), 0);
    say(connect_to(VPPCOM_PROTO_TCP, HERE, 7000), "again");
    IS(next_event(listeners, MILLISECONDS), EPOLLIN);
    hear(OK(vppcom_session_accept(listener, NULL, 0)), "again");
}

CASE(a_listener_that_only_accepts_moves_too) {
    start_again((vppcom_cfg_t){.use_mq_eventfd = 1});
    int listener = listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    IS(system("fastsock down && fastsock up"), 0);
    IS(system("printf again | fastsock run -- socat -u - TCP:" HERE ":7000,forever &"), 0);
    hear(OK(vppcom_session_accept(listener, NULL, 0)), "again");
}

CASE(without_eventfd_a_dead_daemon_ends_every_session) {
    int listener = listener_on(VPPCOM_PROTO_TCP, HERE, 7000), set = watching(listener, EPOLLIN);
    IS(system("fastsock down"), 0);
    IS(next_event(set, -1), EPOLLERR | EPOLLHUP);
    IS(vppcom_session_accept(listener, NULL, 0), VPPCOM_ECONNABORTED);
    IS(vppcom_session_create(VPPCOM_PROTO_TCP, 0), -ENETDOWN);
    IS(system("fastsock up"), 0);
    start_again((vppcom_cfg_t){0});
    tcp_pair();
}
