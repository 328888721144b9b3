/* Connecting to one address after another. */
#include <errno.h>
#include <string.h>

#include "link.h"

#define CONNECT_MS 2000

static bool is_unreachable(int error)
{
    return error == ENETUNREACH || error == EHOSTUNREACH || error == EADDRNOTAVAIL || error == EAFNOSUPPORT;
}

static const char *why_of(int error)
{
    if (is_unreachable(error))
        return "the network has no route to it";
    switch (error) {
    case 0:
        return "it has no address";
    case ECONNREFUSED:
        return "nothing listens on its port";
    case ETIMEDOUT:
        return "connecting to it timed out: the machine is down, or a firewall is in the way";
    case EMFILE:
        return "this task has too many open files to connect to it (ulimit -n)";
    default:
        return strerror(error);
    }
}

/* A name often has an IPv6 address that cannot be reached; what happened at the other one says more. */
static void note_error(struct dial *dial, int error)
{
    if (!dial->error || !is_unreachable(error))
        dial->error = error;
}

static int start_connecting(struct link *link, const char *host)
{
    const int on = 1;
    if (!address_parse(host, link->dial->port, &link->remote))
        return EADDRNOTAVAIL;
    link->fd = socket(link->remote.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link->fd < 0)
        return errno;
    /* The kernel may pick a local port that a trainer on this machine is about to bind. */
    setsockopt(link->fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (connect(link->fd, (const struct sockaddr *)&link->remote.storage, link->remote.length) < 0 &&
        errno != EINPROGRESS)
        return errno;
    return 0;
}

/* Where nothing listens, the kernel may pick the very port that is dialled, and connect the socket to itself. */
static bool is_connected_to_itself(int fd)
{
    struct address local = {.length = sizeof local.storage}, remote = local;
    return getsockname(fd, (struct sockaddr *)&local.storage, &local.length) == 0 &&
           getpeername(fd, (struct sockaddr *)&remote.storage, &remote.length) == 0 &&
           memcmp(&local.storage, &remote.storage, local.length) == 0;
}

static int connect_result(int fd)
{
    int error = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) < 0)
        return errno;
    if (error || !is_connected_to_itself(fd))
        return error;
    /* A reset leaves nothing of it on the port. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    return ECONNREFUSED;
}

static void on_step(evutil_socket_t fd, short what, void *argument)
{
    struct link *link = argument;
    struct dial *dial = link->dial;
    if (fd >= 0) {
        int error = what & EV_WRITE ? connect_result(fd) : ETIMEDOUT;
        if (!error) {
            link_end_dial(link);
            stream_start(link);
            return;
        }
        note_error(dial, error);
    }
    while (dial->next < dial->addresses.count) {
        fd_close(&link->fd);
        int error = start_connecting(link, dial->addresses.items[dial->next++]);
        if (!error) {
            struct timeval patience = timeval_of_ms(CONNECT_MS);
            event_assign(dial->event, link->transport->config.base, link->fd, EV_WRITE, on_step, link);
            event_add(dial->event, &patience);
            return;
        }
        note_error(dial, error);
    }
    link_fail(link, why_of(dial->error));
}

void transport_dial(struct transport *transport, const struct strlist *addresses, uint16_t port, int tag,
                    const struct buf *first)
{
    struct link *link = link_new(transport, LINK_DIALLING);
    link->tag = tag;
    buf_add(&link->first, buf_text(first), first->length);
    link->dial = mem_alloc(1, sizeof *link->dial);
    link->dial->port = port;
    for (size_t i = 0; i < addresses->count; i++)
        strlist_add(&link->dial->addresses, addresses->items[i]);
    /* It starts from the loop, since even the first step may end in a callback. */
    link->dial->event = evtimer_new(transport->config.base, on_step, link);
    evtimer_add(link->dial->event, &(struct timeval){0});
}
