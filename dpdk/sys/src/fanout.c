/* af_packet's driver asks the kernel to reassemble IPv4 fragments, and then truncates each packet
 * that is longer than a ring slot. No device argument turns that off. So the program defines
 * setsockopt, the dynamic linker gives that to the driver, and it clears
 * PACKET_FANOUT_FLAG_DEFRAG while a device is probed. */
#define _GNU_SOURCE
#include "glue.h"

#include <dlfcn.h>
#include <linux/if_packet.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local bool is_probing;
/* Looked up at load, since setsockopt may be called in a signal handler. */
static __typeof__(&setsockopt) next_setsockopt;

__attribute__((constructor)) static void find_next(void)
{
    next_setsockopt = (__typeof__(&setsockopt))dlsym(RTLD_NEXT, "setsockopt");
}

int fs_dev_probe(const char *device)
{
    is_probing = true;
    int result = rte_dev_probe(device);
    is_probing = false;
    return result;
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
    unsigned fanout;
    if (level == SOL_PACKET && name == PACKET_FANOUT && size == sizeof(fanout) && is_probing) {
        fanout = *(const unsigned *)value & ~((unsigned)PACKET_FANOUT_FLAG_DEFRAG << 16);
        value = &fanout;
    }
    if (!next_setsockopt)
        return syscall(SYS_setsockopt, fd, level, name, value, size);
    return next_setsockopt(fd, level, name, value, size);
}
