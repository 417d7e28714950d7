/* Sends its standard input to an echo server, and prints what comes back.
 *
 *   export PKG_CONFIG_PATH=target/release/pkgconfig
 *   cc -o client examples/vppcom/client.c $(pkg-config --cflags --libs vppcom)
 *   echo hello | ./client 198.18.0.2 7000
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <vcl/vppcom.h>

static int must(int result, const char *what) {
    if (result < 0) {
        fprintf(stderr, "cannot %s: %s\n", what, vppcom_retval_str(result));
        exit(1);
    }
    return result;
}

static void exchange(int session, char *bytes, int len) {
    /* Even a blocking write may be short. */
    for (int sent = 0; sent < len;)
        sent += must(vppcom_session_write(session, bytes + sent, len - sent), "write");
    while (len > 0) {
        int count = vppcom_session_read(session, bytes, len);
        must(count == 0 ? VPPCOM_ENOTCONN : count, "read");
        fwrite(bytes, 1, count, stdout);
        len -= count;
    }
}

int main(int argc, char **argv) {
    uint8_t address[4];
    if (argc != 3 || inet_pton(AF_INET, argv[1], address) != 1) {
        fprintf(stderr, "usage: %s IPV4-ADDRESS PORT\n", argv[0]);
        return 2;
    }
    must(vppcom_app_create("echo-client"), "attach");

    vppcom_endpt_t server = {.is_ip4 = 1, .ip = address, .port = htons(atoi(argv[2]))};
    int session = must(vppcom_session_create(VPPCOM_PROTO_TCP, 0), "make a session");
    must(vppcom_session_connect(session, &server), "connect");

    static char bytes[64 << 10];
    for (int len; (len = read(STDIN_FILENO, bytes, sizeof bytes)) > 0;)
        exchange(session, bytes, len);

    vppcom_session_close(session);
    vppcom_app_destroy();
    return 0;
}
