#include "dns_channel.h"

#include <stdlib.h>
#include <string.h>

#include "tfsup/base/clock.h"

enum { TRY_MS = 1000, TRIES = 3, SILENCE_MS = 3000 };

static void watch_socket(void *data, ares_socket_t fd, int readable, int writable)
{
    struct dns_channel *channel = data;
    size_t at = 0;

    while (at < channel->socket_count && channel->sockets[at].fd != fd)
        at++;
    if (at == channel->socket_count)
        (void)ARRAY_ADD(channel->sockets, channel->socket_count);
    channel->sockets[at] =
        (struct pollfd){.fd = fd, .events = (short)((readable ? POLLIN : 0) | (writable ? POLLOUT : 0))};
    if (!readable && !writable)
        channel->sockets[at] = channel->sockets[--channel->socket_count];
}

int dns_channel_open(struct dns_channel *channel, const char *server, enum dns_route route)
{
    char lookups[] = {route == DNS_HOSTS_FILE ? 'f' : 'b', '\0'};
    struct ares_options options = {
        .flags = ARES_FLAG_EDNS | ARES_FLAG_STAYOPEN | (route == DNS_TCP ? ARES_FLAG_USEVC : 0),
        .timeout = TRY_MS,
        .tries = TRIES,
        .ndots = 1,
        .lookups = lookups,
        .sock_state_cb = watch_socket,
        .sock_state_cb_data = channel,
    };
    int mask = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB;

    *channel = (struct dns_channel){.give_up_ms = clock_now_ms() + SILENCE_MS};
    /* A server such as Consul refuses the search list's domains, which ends the search: so a dotted name goes first. */
    int status = ares_init_options(&channel->ares, &options, server ? mask | ARES_OPT_NDOTS : mask);
    return status == ARES_SUCCESS && server ? ares_set_servers_ports_csv(channel->ares, server) : status;
}

void dns_channel_close(struct dns_channel *channel)
{
    if (channel->ares)
        ares_destroy(channel->ares);
    free(channel->sockets);
    *channel = (struct dns_channel){0};
}

void dns_channel_asking(struct dns_channel *channel)
{
    channel->pending++;
}

void dns_channel_answered(struct dns_channel *channel, int status)
{
    channel->pending--;
    if (!dns_is_silence(status))
        channel->give_up_ms = clock_now_ms() + SILENCE_MS;
}

static void step(struct dns_channel *channel)
{
    struct timeval limit = {.tv_sec = 0, .tv_usec = 250000}, until;
    const struct timeval *wait = ares_timeout(channel->ares, &limit, &until);
    auto_free ares_fd_events_t *events = mem_alloc(channel->socket_count + 1, sizeof *events);
    size_t count = 0;

    if (poll(channel->sockets, channel->socket_count, (int)(wait->tv_usec / 1000) + 1) > 0) {
        for (size_t i = 0; i < channel->socket_count; i++) {
            const struct pollfd *ready = &channel->sockets[i];
            unsigned seen = (ready->revents & ~POLLOUT ? ARES_FD_EVENT_READ : 0U) |
                            (ready->revents & POLLOUT ? ARES_FD_EVENT_WRITE : 0U);
            if (seen)
                events[count++] = (ares_fd_events_t){.fd = ready->fd, .events = seen};
        }
    }
    ares_process_fds(channel->ares, events, count, ARES_PROCESS_FLAG_NONE);
}

bool dns_channel_run(struct dns_channel *channel, size_t pending)
{
    while (channel->pending > pending) {
        step(channel);
        if (channel->pending > pending && clock_now_ms() >= channel->give_up_ms)
            return false;
    }
    return true;
}

bool dns_is_silence(int status)
{
    return status == ARES_ETIMEOUT || status == ARES_ECONNREFUSED || status == ARES_EDESTRUCTION ||
           status == ARES_ECANCELLED;
}

const char *dns_status_text(int status)
{
    if (status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA)
        return "no DNS record";
    if (status == ARES_ECONNREFUSED)
        return "the DNS server cannot be reached";
    return dns_is_silence(status) ? "the DNS server does not answer" : ares_strerror(status);
}
