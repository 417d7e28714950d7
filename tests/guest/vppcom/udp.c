/* UDP sessions: unconnected, connected, and accepted for each peer. */
#include "check.h"

CASE(datagrams_keep_their_bounds_and_name_their_sender) {
    int server = listener_on(VPPCOM_PROTO_UDP, "0.0.0.0", 7000);
    OK(set(server, VPPCOM_ATTR_SET_IP_PKTINFO, 1));
    int client = OK(vppcom_session_create(VPPCOM_PROTO_UDP, 0));
    IS(vppcom_session_bind(client, at("0.0.0.0", 7000)), VPPCOM_EADDRINUSE);
    IS(vppcom_session_bind(client, at(HERE, 7001)), 0);
    IS(vppcom_session_write(client, "x", 1), VPPCOM_ENOTCONN);
    IS(vppcom_session_sendto(client, "too long", 8, 0, at(HERE, 7000)), 8);
    IS(vppcom_session_sendto(client, "next", 4, 0, at(HERE, 7000)), 4);
    await_queued(server, 8);

    char bytes[3];
    vppcom_endpt_t *sender = at("::", 0);
    IS(vppcom_session_recvfrom(server, bytes, 3, 0, sender), 3);
    IS(strcmp(text_of(sender), HERE " 7001"), 0);
    IS(vppcom_session_sendto(server, "reply", 5, 0, sender), 5);
    IS(strcmp(address_attribute(server, VPPCOM_ATTR_GET_LCL_ADDR), HERE " 7000"), 0);
    hear(server, "next");
    hear(client, "reply");
    say(server, "to the last sender");
    hear(client, "to the last sender");
    static char huge[70000];
    IS(vppcom_session_sendto(client, huge, sizeof huge, 0, at(HERE, 7000)), -EMSGSIZE);
}

CASE(tlvs_cut_a_buffer_and_choose_its_source) {
    int server = listener_on(VPPCOM_PROTO_UDP, "0.0.0.0", 7000);
    int client = OK(vppcom_session_create(VPPCOM_PROTO_UDP, 0));
    uint32_t words[] = {VCL_IP_PKTINFO, 4, inet_addr("127.0.0.9"), VCL_UDP_SEGMENT, 2, 3};
    vppcom_endpt_t *to = at("127.0.0.1", 7000);
    to->app_tlvs = (void *)words;
    to->app_tlv_len = 22;
    vppcom_endpt_tlv_t *second = VCL_EP_NEXT_APP_TLV(to, to->app_tlvs);
    IS(second->data_type, VCL_UDP_SEGMENT);
    HOLDS(VCL_EP_NEXT_APP_TLV(to, second) == NULL);
    IS(vppcom_session_sendto(client, "onetwo3", 7, 0, to), 7);
    hear(server, "one");
    hear(server, "two");
    hear(server, "3");
    IS(strncmp(address_attribute(server, VPPCOM_ATTR_GET_PEER_ADDR), "127.0.0.9 ", 10), 0);
}

CASE(datagrams_as_segments) {
    int server = listener_on(VPPCOM_PROTO_UDP, HERE6, 7000);
    int client = connect_to(VPPCOM_PROTO_UDP, HERE6, 7000);
    vppcom_data_segments_t parts = {{(void *)"one ", 4}, {(void *)"whole", 5}}, first, second;
    IS(vppcom_session_write_segments(client, parts, 2), 9);
    say(client, "another");
    IS(vppcom_session_read_segments(server, first, 2, ~0), 9);
    IS(vppcom_session_read_segments(server, second, 2, ~0), 7);
    IS(memcmp(first[0].data, "one whole", 9), 0);
    vppcom_session_free_segments(server, 9);
    IS(memcmp(second[0].data, "another", 7), 0);
}

CASE(a_closed_port_resets_a_connected_session) {
    int client = connect_to(VPPCOM_PROTO_UDP, "198.18.0.2", 7000), set = watching(client, EPOLLIN);
    IS(vppcom_session_sendto(client, "x", 1, 0, at(HERE, 1)), VPPCOM_EINVAL);
    say(client, "anyone?");
    IS(next_event(set, MILLISECONDS), EPOLLERR | EPOLLHUP);
    IS(vppcom_session_read(client, &(char){0}, 1), VPPCOM_ECONNRESET);
}

CASE(a_connected_listener_accepts_each_peer_with_all_its_datagrams) {
    enum { PEERS = 3 };
    int listener = OK(vppcom_session_create(VPPCOM_PROTO_UDP, 0)), clients[PEERS];
    OK(count_of(listener, VPPCOM_ATTR_SET_CONNECTED));
    OK(vppcom_session_bind(listener, at("0.0.0.0", 7000)));
    int listeners = watching(listener, EPOLLIN | EPOLLET);
    for (int i = 0; i < PEERS; i++) {
        clients[i] = connect_to(VPPCOM_PROTO_UDP, HERE, 7000);
        say(clients[i], "first");
        await_queued(listener, i + 1);
    }
    for (int i = 0; i < PEERS; i++)
        say(clients[i], "second");

    for (int i = 0; i < PEERS; i++) {
        IS(next_event(listeners, MILLISECONDS), EPOLLIN);
        int server = OK(vppcom_session_accept(listener, NULL, 0));
        int set = watching(server, EPOLLIN);
        say(clients[i], "third");
        const char *texts[] = {"first", "second", "third"};
        for (int k = 0; k < 3; k++) {
            IS(next_event(set, MILLISECONDS), EPOLLIN);
            hear(server, texts[k]);
        }
        IS(next_event(set, 0), 0);
        say(server, "welcome");
        hear(clients[i], "welcome");
    }
    IS(next_event(listeners, 0), 0);
    OK(set(listener, VPPCOM_ATTR_SET_FLAGS, O_NONBLOCK));
    IS(vppcom_session_accept(listener, NULL, 0), VPPCOM_EAGAIN);
    IS(vppcom_session_n_accepted(listener), PEERS);
}
