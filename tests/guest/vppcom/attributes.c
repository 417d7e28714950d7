/* vppcom_session_attr. */
#include "check.h"

CASE(attributes_read_back_as_set) {
    int session = OK(vppcom_session_create(VPPCOM_PROTO_TCP, 0));
    struct {
        int get, set, before, after;
    } pairs[] = {
#define PAIR(name, before, after) {VPPCOM_ATTR_GET_##name, VPPCOM_ATTR_SET_##name, before, after}
        PAIR(FLAGS, O_RDWR, O_RDWR | O_NONBLOCK),
        PAIR(TX_FIFO_LEN, 1 << 20, 1 << 16),
        PAIR(RX_FIFO_LEN, 1 << 20, 1 << 22),
        PAIR(REUSEADDR, 0, 1),
        PAIR(REUSEPORT, 0, 1),
        PAIR(BROADCAST, 0, 1),
        PAIR(V6ONLY, 0, 1),
        PAIR(KEEPALIVE, 0, 1),
        PAIR(TCP_NODELAY, 0, 1),
        PAIR(TCP_KEEPIDLE, 7200, 30),
        PAIR(TCP_KEEPINTVL, 75, 5),
        PAIR(TCP_USER_MSS, 0, 536),
        PAIR(IP_PKTINFO, 0, 1),
        PAIR(STREAM_FLAGS, 0, VPPCOM_STREAM_F_UNIDIRECTIONAL),
        PAIR(VRF, 0, 0),
    };
    for (unsigned i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        IS(get(session, pairs[i].get), pairs[i].before);
        IS(set(session, pairs[i].set, pairs[i].after), 0);
        IS(get(session, pairs[i].get), pairs[i].after);
        uint64_t value = 0;
        IS(vppcom_session_attr(session, pairs[i].set, &value, &(uint32_t){8}), VPPCOM_EINVAL);
        IS(vppcom_session_attr(session, pairs[i].get, &value, &(uint32_t){3}), VPPCOM_EINVAL);
        IS(count_of(session, pairs[i].get), VPPCOM_EINVAL);
    }
}

CASE(attributes_shape_and_describe_a_connection) {
    int listener = listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    int client = OK(vppcom_session_create(VPPCOM_PROTO_TCP, 0));
    IS(count_of(client, VPPCOM_ATTR_GET_NWRITE), VPPCOM_ENOTCONN);
    uint32_t len = sizeof(vppcom_endpt_t);
    OK(vppcom_session_attr(client, VPPCOM_ATTR_SET_LCL_ADDR, at(HERE, 7001), &len));
    OK(set(client, VPPCOM_ATTR_SET_TCP_USER_MSS, 536));
    OK(set(client, VPPCOM_ATTR_SET_TX_FIFO_LEN, 1 << 16));
    OK(vppcom_session_connect(client, at(HERE, 7000)));
    int server = OK(vppcom_session_accept(listener, NULL, 0));
    IS(strcmp(address_attribute(server, VPPCOM_ATTR_GET_PEER_ADDR), HERE " 7001"), 0);
    IS(strcmp(address_attribute(client, VPPCOM_ATTR_GET_PEER_ADDR), HERE " 7000"), 0);
    int mss = get(server, VPPCOM_ATTR_GET_TCP_USER_MSS);
    HOLDS(500 < mss && mss <= 536);
    IS(count_of(client, VPPCOM_ATTR_GET_NWRITE), 1 << 16);
    IS(get(client, VPPCOM_ATTR_GET_NWRITEQ), 0);
    IS(get(client, VPPCOM_ATTR_GET_PROTOCOL), VPPCOM_PROTO_TCP);
    IS(get(client, VPPCOM_ATTR_GET_LISTEN), 0);
    IS(get(listener, VPPCOM_ATTR_GET_LISTEN), 1);
}

CASE(attributes_with_nothing_behind_them) {
    int session = OK(vppcom_session_create(VPPCOM_PROTO_UDP, 0));
    int invalid[] = {VPPCOM_ATTR_GET_UNUSED,    VPPCOM_ATTR_SET_UNUSED, VPPCOM_ATTR_GET_ORIGINAL_DST,
                     VPPCOM_ATTR_GET_EXT_ENDPT, VPPCOM_ATTR_SET_CKPAIR, 52};
    for (int i = 0; i < 6; i++)
        IS(set(session, invalid[i], 0), VPPCOM_EINVAL);
    IS(set(session, VPPCOM_ATTR_SET_VRF, 1), VPPCOM_ENOTSUP);
    IS(set(session, VPPCOM_ATTR_SET_ENDPT_EXT_CFG, 1), VPPCOM_ENOTSUP);
    IS(get(session, VPPCOM_ATTR_GET_TCP_USER_MSS), VPPCOM_ENOPROTOOPT);
    IS(get(session, VPPCOM_ATTR_GET_APP_PROTO_ERR_CODE), VPPCOM_ENOPROTOOPT);
    IS(set(session, VPPCOM_ATTR_SET_APP_PROTO_ERR_CODE, 1), VPPCOM_ENOPROTOOPT);
    IS(set(session, VPPCOM_ATTR_SET_DSCP, 46), 0);
    IS(set(session, VPPCOM_ATTR_SET_DSCP, 64), VPPCOM_EINVAL);
    uint64_t cookie = 7;
    OK(vppcom_session_attr(session, VPPCOM_ATTR_SET_COOKIE, &cookie, &(uint32_t){8}));
    OK(vppcom_session_attr(session, VPPCOM_ATTR_GET_COOKIE, &cookie, &(uint32_t){8}));
    IS(cookie, 0);
}
