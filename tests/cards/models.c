/* The models, with their rules as the drivers of DPDK 22.11 or 25.11 have them, and the files of card.h. */
#include "card.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INTEL .max_descriptors = 4096, .trusts_extension_headers = true
#define IXGBE INTEL, .max_segments = 40, .key_size = 40, .descriptor_align = 8, \
    .descriptor_multiple = 32, .shares_interrupt_mask = true
#define AVF INTEL, .max_segments = 255, .key_size = 52, .descriptor_align = 32, \
    .descriptor_multiple = 32, .has_fast_free = true

static const struct model MODELS[] = {
    {"ixgbe", "net_ixgbe", IXGBE, .reported_queues = 64, .table_size = 128, .shares_rx_fifo = true},
    {"ixgbevf", "net_ixgbe_vf", IXGBE, .reported_queues = 4, .table_size = 64, .is_untrusted_vf = true,
     .hides_rss = true, .hides_missed = true},
    {"i40e", "net_i40e", AVF, .reported_queues = 320, .table_size = 512, .refill = 32, .min_tso = 256,
     .needs_interrupts_enabled = true},
    {"iavf", "net_iavf", AVF, .reported_queues = 256, .table_size = 64, .refill = 32, .min_tso = 256,
     .is_untrusted_vf = true, .max_groups = 16, .resets_to_add_queues = true,
     .keeps_stale_interrupts = true},
    {"ice", "net_ice", AVF, .reported_queues = 256, .table_size = 512, .refill = 64, .min_tso = 64},
    {"mlx5", "mlx5_pci", .reported_queues = 1024, .max_descriptors = 8192, .max_segments = 40,
     .table_size = 512, .key_size = 40, .descriptor_align = 1, .descriptor_multiple = 1,
     .has_fast_free = true, .needs_mtu_call = true, .pauses = true},
    {"ena", "net_ena", .reported_queues = 8, .max_descriptors = 1024, .max_segments = 17,
     .table_size = 128, .key_size = 40, .descriptor_align = 1, .has_fast_free = true,
     .refuses_ipv6_offloads = true, .has_no_filters = true, .needs_mtu_call = true,
     .hides_missed = true, .has_watchdog = true},
};

const struct model *model;
struct card cards[PORTS];

__attribute__((constructor)) static void plug_in(void)
{
    for (size_t at = 0; at < RTE_DIM(MODELS); at++) {
        if (strcmp(MODELS[at].name, getenv("CARD")) == 0)
            model = &MODELS[at];
    }
    if (!model)
        abort();
    for (struct card *card = cards; card < cards + PORTS; card++) {
        pthread_mutex_init(&card->lock, NULL);
        card->has_flow_control = model->pauses;
    }
}

long setting(const char *name, long otherwise)
{
    return getenv(name) ? atol(getenv(name)) : otherwise;
}

/* `port` is negative for a file that all ports share. The path lasts until the thread's next call. */
const char *path_of(const char *name, int port)
{
    static _Thread_local char path[PATH_MAX];
    snprintf(path, sizeof(path), port < 0 ? "%s/%s" : "%s/%s%d", getenv("CARD_FOLDER"), name, port);
    return path;
}

void note(const char *file, uint16_t port, const char *format, ...)
{
    /* A rule of the data path would otherwise be reported millions of times. */
    static atomic_uint faults;
    if (strcmp(file, "faults") == 0 && faults++ >= 100)
        return;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    int fd = open(path_of(file, -1), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    dprintf(fd, "%u %s\n", port, text);
    close(fd);
}
