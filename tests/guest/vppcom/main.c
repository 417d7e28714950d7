/* With no argument, lists the cases. With one, runs that case. */
#include "check.h"

#include <sched.h>

static struct {
    const char *name;
    void (*run)(void);
} cases[128];
static int case_count;

void enrol(const char *name, void (*run)(void)) {
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

int main(int argc, char **argv) {
    for (int i = 0; i < case_count; i++) {
        if (argc == 1) {
            puts(cases[i].name);
        } else if (strcmp(argv[1], cases[i].name) == 0) {
            OK(vppcom_app_create("cases"));
            cases[i].run();
            vppcom_app_destroy();
            return 0;
        }
    }
    return argc != 1;
}

void check_equal(long actual, long expected, const char *text, const char *file, int line) {
    if (actual != expected) {
        fprintf(stderr, "%s:%d: %s is %ld, not %ld\n", file, line, text, actual, expected);
        exit(1);
    }
}

int check_success(int result, const char *text, const char *file, int line) {
    check_equal(result < 0 ? result : 0, 0, text, file, line);
    return result;
}

vppcom_endpt_t *at(const char *address, int port) {
    static __thread uint8_t bytes[16];
    static __thread vppcom_endpt_t endpoint;
    endpoint = (vppcom_endpt_t){.is_ip4 = !strchr(address, ':'), .ip = bytes, .port = htons(port)};
    IS(inet_pton(endpoint.is_ip4 ? AF_INET : AF_INET6, address, bytes), 1);
    return &endpoint;
}

const char *text_of(const vppcom_endpt_t *endpoint) {
    static __thread char text[INET6_ADDRSTRLEN + 8];
    inet_ntop(endpoint->is_ip4 ? AF_INET : AF_INET6, endpoint->ip, text, sizeof text);
    sprintf(strchr(text, 0), " %d", ntohs(endpoint->port));
    return text;
}

const char *address_attribute(int session, int operation) {
    vppcom_endpt_t *endpoint = at("::", 0);
    uint32_t len = sizeof *endpoint;
    OK(vppcom_session_attr(session, operation, endpoint, &len));
    return text_of(endpoint);
}

int get(int session, int operation) {
    int value[2] = {-1, -1};
    uint32_t len = sizeof value;
    int result = vppcom_session_attr(session, operation, value, &len);
    HOLDS(result < 0 || (len == sizeof(int) && value[1] == -1));
    return result < 0 ? result : value[0];
}

int set(int session, int operation, int value) {
    return vppcom_session_attr(session, operation, &value, &(uint32_t){sizeof value});
}

int count_of(int session, int operation) {
    return vppcom_session_attr(session, operation, NULL, NULL);
}

void start_again(vppcom_cfg_t config) {
    vppcom_app_destroy();
    OK(vppcom_app_create_with_config(&config));
}

int listener_on(int protocol, const char *address, int port) {
    int listener = OK(vppcom_session_create(protocol, 0));
    OK(vppcom_session_bind(listener, at(address, port)));
    OK(vppcom_session_listen(listener, 1));
    return listener;
}

int connect_to(int protocol, const char *address, int port) {
    int client = OK(vppcom_session_create(protocol, 0));
    OK(vppcom_session_connect(client, at(address, port)));
    return client;
}

pair_t tcp_pair(void) {
    int listener = listener_on(VPPCOM_PROTO_TCP, HERE, 7000);
    pair_t pair = {.client = connect_to(VPPCOM_PROTO_TCP, HERE, 7000)};
    pair.server = OK(vppcom_session_accept(listener, NULL, 0));
    OK(vppcom_session_close(listener));
    return pair;
}

void say(int session, const char *text) {
    IS(vppcom_session_write(session, (void *)text, strlen(text)), strlen(text));
}

void hear(int session, const char *text) {
    char heard[100] = "";
    IS(vppcom_session_read(session, heard, sizeof heard - 1), strlen(text));
    IS(strcmp(heard, text), 0);
}

void await_queued(int session, int count) {
    while (OK(count_of(session, VPPCOM_ATTR_GET_NREAD)) < count)
        sched_yield();
}

void await_end(int session) {
    vcl_si_set ended = 1ul << vppcom_session_index(session);
    IS(vppcom_select(64, NULL, NULL, &ended, -1), 1);
}

int watching(int session, uint32_t events) {
    int set = OK(vppcom_epoll_create());
    OK(vppcom_epoll_ctl(set, EPOLL_CTL_ADD, session, &(struct epoll_event){events, {.u64 = 42}}));
    return set;
}

uint32_t next_event(int set, double milliseconds) {
    struct epoll_event events[2];
    int count = OK(vppcom_epoll_wait(set, events, 2, milliseconds));
    HOLDS(count == 0 || (count == 1 && events[0].data.u64 == 42));
    return count ? events[0].events : 0;
}
