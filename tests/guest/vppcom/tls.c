/* TLS sessions. The test has made here.crt and here.key for this host, and another pair. */
#include "check.h"

static char *contents(const char *path) {
    char *text = NULL;
    FILE *file = fopen(path, "r");
    HOLDS(file && getdelim(&text, &(size_t){0}, 0, file) > 0);
    fclose(file);
    return text;
}

static int add_pair(const char *certificate, const char *key) {
    vppcom_cert_key_pair_t pair = {.cert = contents(certificate), .key = contents(key)};
    /* Programs pass `sizeof`, which counts the NUL. */
    pair.cert_len = strlen(pair.cert) + 1;
    pair.key_len = strlen(pair.key) + 1;
    return vppcom_add_cert_key_pair(&pair);
}

static int tls_listener(int pair) {
    int listener = OK(vppcom_session_create(VPPCOM_PROTO_TLS, 0));
    OK(set(listener, VPPCOM_ATTR_SET_CKPAIR, pair));
    OK(vppcom_session_bind(listener, at(HERE, 7000)));
    OK(vppcom_session_listen(listener, 1));
    return listener;
}

CASE(tls_sessions_talk_and_outlive_their_certificates_index) {
    setenv("FASTSOCK_TLS_CA_FILE", "here.crt", 1);
    int pair = OK(add_pair("here.crt", "here.key")), listener = tls_listener(pair);
    IS(vppcom_del_cert_key_pair(pair), 0);
    IS(vppcom_del_cert_key_pair(pair), VPPCOM_EINVAL);
    /* Enough to reach each of several lcores. */
    for (int i = 0; i < 16; i++) {
        int client = connect_to(VPPCOM_PROTO_TLS, HERE, 7000);
        int server = OK(vppcom_session_accept(listener, NULL, 0));
        IS(get(server, VPPCOM_ATTR_GET_PROTOCOL), VPPCOM_PROTO_TLS);
        say(client, "secret");
        hear(server, "secret");
        say(server, "goodbye");
        OK(vppcom_session_close(server));
        hear(client, "goodbye");
        hear(client, "");
    }
}

CASE(tls_is_what_goes_on_the_wire) {
    setenv("FASTSOCK_TLS_VERIFY", "0", 1);
    int listener = listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    int client = OK(vppcom_session_create(VPPCOM_PROTO_TLS, 1)), set = watching(client, EPOLLOUT);
    IS(vppcom_session_connect(client, at(HERE, 7000)), VPPCOM_EINPROGRESS);
    int server = OK(vppcom_session_accept(listener, NULL, 0));
    char start[2];
    IS(vppcom_session_read(server, start, 2), 2);
    IS(memcmp(start, "\x16\x03", 2), 0);
    IS(next_event(set, 0), 0);
    say(server, "HTTP/1.1 400 Bad Request\r\n");
    IS(next_event(set, MILLISECONDS), EPOLLOUT | EPOLLHUP);
    IS(get(client, VPPCOM_ATTR_GET_ERROR), EPROTO);
}

CASE(tls_refuses_a_strangers_certificate) {
    setenv("FASTSOCK_TLS_CA_FILE", "other.crt", 1);
    tls_listener(OK(add_pair("here.crt", "here.key")));
    int client = OK(vppcom_session_create(VPPCOM_PROTO_TLS, 0));
    IS(vppcom_session_connect(client, at(HERE, 7000)), VPPCOM_ECONNREFUSED);
    IS(get(client, VPPCOM_ATTR_GET_ERROR), EKEYREJECTED);
}

CASE(tls_needs_a_pair_that_matches) {
    IS(vppcom_add_cert_key_pair(NULL), VPPCOM_EFAULT);
    IS(add_pair("here.crt", "other.key"), VPPCOM_EINVAL);
    IS(add_pair("here.key", "here.crt"), VPPCOM_EINVAL);
    int listener = OK(vppcom_session_create(VPPCOM_PROTO_TLS, 0));
    IS(set(listener, VPPCOM_ATTR_SET_CKPAIR, 9), VPPCOM_EINVAL);
    OK(vppcom_session_bind(listener, at(HERE, 7000)));
    IS(vppcom_session_listen(listener, 1), VPPCOM_EINVAL);
}
