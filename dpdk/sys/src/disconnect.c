/* Hooks into the drivers' handling of a peer that leaves.
 *
 * vhost raises an event at the right moment. memif raises none, but it calls the EAL there. So the
 * program defines two of the EAL's functions, the dynamic linker gives those to the driver, and they
 * pass each call on. */
#define _GNU_SOURCE
/* rte_intr_fd_get is experimental in DPDK 22.11, and internal later. */
#define ALLOW_EXPERIMENTAL_API
#define ALLOW_INTERNAL_API
#include "glue.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define EAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static void (*_Atomic disconnect_hook)(void);

void fs_on_disconnect(void (*hook)(void)) { disconnect_hook = hook; }

static void call_hook(void)
{
    void (*hook)(void) = disconnect_hook;
    if (hook)
        hook();
}

bool fs_memif_is_hooked(void)
{
    return dlsym(RTLD_DEFAULT, "rte_intr_callback_unregister") != EAL(rte_intr_callback_unregister);
}

static int on_link_change(uint16_t port __rte_unused, enum rte_eth_event_type event __rte_unused,
                          void *argument __rte_unused, void *result __rte_unused)
{
    call_hook();
    return 0;
}

int fs_hook_vhost(uint16_t port)
{
    return rte_eth_dev_callback_register(port, RTE_ETH_EVENT_INTR_LSC, on_link_change, NULL);
}

/* memif_disconnect() marks the link down, calls this, and then unmaps the rings. */
int rte_intr_callback_unregister(const struct rte_intr_handle *handle, rte_intr_callback_fn callback,
                                 void *argument)
{
    call_hook();
    return EAL(rte_intr_callback_unregister)(handle, callback, argument);
}

struct registration {
    const struct rte_intr_handle *handle;
    rte_intr_callback_fn callback;
    void *argument;
    int fd;
    struct stat socket;
};

/* Whether `fd` is a connection that a memif server has accepted. Those have the listener's name. */
static bool is_accepted_by_memif(int fd)
{
    int type, listens;
    struct sockaddr_un name;
    socklen_t size = sizeof(int), name_size = sizeof(name);
    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET &&
           getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && !listens &&
           getsockname(fd, (struct sockaddr *)&name, &name_size) == 0 &&
           name.sun_family == AF_UNIX && name_size > sizeof(sa_family_t);
}

static void register_if_open(void *pending)
{
    struct registration *it = pending;
    struct stat now;
    if (fstat(it->fd, &now) == 0 && now.st_dev == it->socket.st_dev && now.st_ino == it->socket.st_ino)
        EAL(rte_intr_callback_register)(it->handle, it->callback, it->argument);
    free(it);
}

/* A memif server registers a new connection and then greets it. If the client has gone by then, it
 * closes the socket but leaves it registered, and the EAL aborts. So that registration is deferred
 * until the driver has returned: alarms run on the same thread. */
int rte_intr_callback_register(const struct rte_intr_handle *handle, rte_intr_callback_fn callback,
                               void *argument)
{
    int fd = handle ? rte_intr_fd_get(handle) : -1;
    if (!is_accepted_by_memif(fd))
        return EAL(rte_intr_callback_register)(handle, callback, argument);

    struct registration *pending = malloc(sizeof(*pending));
    if (!pending)
        return -ENOMEM;
    *pending = (struct registration){.handle = handle, .callback = callback, .argument = argument, .fd = fd};
    int result = fstat(fd, &pending->socket) < 0 ? -errno : rte_eal_alarm_set(1, register_if_open, pending);
    if (result < 0)
        free(pending);
    return result;
}
