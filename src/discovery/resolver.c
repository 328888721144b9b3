#include "resolver.h"

#include <ares.h>
#include <ctype.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/clock.h"

enum { TRY_MS = 1000, TRIES = 3, SILENCE_MS = 3000 };
/* Each name is two questions. Many more at once overflow a small server's socket. */
enum { NAMES_AT_ONCE = 32 };

enum dns_route { DNS_HOSTS_FILE, DNS_UDP, DNS_TCP };

/* A c-ares channel for one batch of questions. It must not move while it is open. */
struct dns_channel {
    ares_channel_t *ares;
    struct pollfd *sockets;
    size_t socket_count;
    size_t pending;     /* questions that await their callback */
    int64_t give_up_ms; /* moves on with each answer, so a long list is not cut short while the server responds */
};

struct host_question {
    struct dns_channel *channel;
    struct lookup *lookup;
    int status;
};

struct srv_question {
    struct dns_channel *channel;
    struct entries *entries;
    struct err *err;
    int status;
    bool unusable; /* `err` says why */
};

/* Whether no server answered at all. */
static bool dns_is_silence(int status)
{
    return status == ARES_ETIMEOUT || status == ARES_ECONNREFUSED || status == ARES_EDESTRUCTION ||
           status == ARES_ECANCELLED;
}

static const char *dns_status_text(int status)
{
    if (status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA)
        return "no DNS record";
    if (status == ARES_ECONNREFUSED)
        return "the DNS server cannot be reached";
    return dns_is_silence(status) ? "the DNS server does not answer" : ares_strerror(status);
}

static void on_socket_state(void *data, ares_socket_t fd, int readable, int writable)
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

/* Returns a c-ares status. The channel must be closed even after a failure. */
static int dns_channel_open(struct dns_channel *channel, const char *server, enum dns_route route)
{
    char lookups[] = {route == DNS_HOSTS_FILE ? 'f' : 'b', '\0'};
    struct ares_options options = {
        .flags = ARES_FLAG_EDNS | ARES_FLAG_STAYOPEN | (route == DNS_TCP ? ARES_FLAG_USEVC : 0),
        .timeout = TRY_MS,
        .tries = TRIES,
        .ndots = 1,
        .lookups = lookups,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = channel,
    };
    int mask = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB;

    *channel = (struct dns_channel){.give_up_ms = clock_now_ms() + SILENCE_MS};
    /* A server such as Consul refuses the search list's domains, which ends the search: so a dotted name goes first. */
    int status = ares_init_options(&channel->ares, &options, server ? mask | ARES_OPT_NDOTS : mask);
    return status == ARES_SUCCESS && server ? ares_set_servers_ports_csv(channel->ares, server) : status;
}

/* Questions that are still open get their callback, with a status for which dns_is_silence() holds. */
static void dns_channel_close(struct dns_channel *channel)
{
    if (channel->ares)
        ares_destroy(channel->ares);
    free(channel->sockets);
    *channel = (struct dns_channel){0};
}

static void dns_channel_answered(struct dns_channel *channel, int status)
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

/* Runs until at most `pending` questions are open. False if the servers fell silent first. */
static bool dns_channel_run(struct dns_channel *channel, size_t pending)
{
    while (channel->pending > pending) {
        step(channel);
        if (channel->pending > pending && clock_now_ms() >= channel->give_up_ms)
            return false;
    }
    return true;
}

static void add_address(struct strlist *addresses, const struct sockaddr *address)
{
    struct endpoint endpoint = address_endpoint(address);
    if (*endpoint.host && !strlist_has(addresses, endpoint.host))
        strlist_add(addresses, endpoint.host);
}

/* With the port at 0, a socket address sorts by family and then by value. */
static int compare_addresses(const void *left, const void *right)
{
    struct address a, b;
    address_parse(*(char *const *)left, 0, &a);
    address_parse(*(char *const *)right, 0, &b);
    return memcmp(&a.storage, &b.storage, sizeof a.storage);
}

static void on_addresses(void *data, int status, int timeouts, struct ares_addrinfo *answer)
{
    struct host_question *question = data;
    struct strlist *addresses = question->lookup->addresses;

    (void)timeouts;
    question->status = status;
    dns_channel_answered(question->channel, status);
    if (!answer)
        return;
    for (const struct ares_addrinfo_node *node = answer->nodes; node; node = node->ai_next)
        add_address(addresses, node->ai_addr);
    ares_freeaddrinfo(answer);
    if (addresses->count)
        qsort(addresses->items, addresses->count, sizeof *addresses->items, compare_addresses);
}

/* Asks for those that have no address yet. Returns whether the last of them met silence. */
static bool ask_hosts(const char *server, enum dns_route route, struct lookup *lookups, size_t count)
{
    static const struct ares_addrinfo_hints hints = {.ai_family = AF_UNSPEC, .ai_flags = ARES_AI_NOSORT};
    auto_free struct host_question *questions = mem_alloc(count + 1, sizeof *questions);
    struct dns_channel channel;
    size_t open = 0;

    for (size_t i = 0; i < count; i++)
        if (!lookups[i].addresses->count)
            questions[open++] = (struct host_question){&channel, &lookups[i], ARES_ETIMEOUT};
    if (!open)
        return false;

    int status = dns_channel_open(&channel, server, route);
    bool going = status == ARES_SUCCESS;
    for (size_t i = 0; i < open && going; i++) {
        channel.pending++;
        ares_getaddrinfo(channel.ares, questions[i].lookup->host, NULL, &hints, on_addresses, &questions[i]);
        going = dns_channel_run(&channel, i + 1 < open ? NAMES_AT_ONCE - 1 : 0);
    }
    dns_channel_close(&channel);

    for (size_t i = 0; i < open && route != DNS_HOSTS_FILE; i++)
        questions[i].lookup->failure = dns_status_text(status == ARES_SUCCESS ? questions[i].status : status);
    return dns_is_silence(questions[open - 1].status);
}

void resolver_hosts(const char *server, struct lookup *lookups, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct address numeric;
        if (address_parse(lookups[i].host, 0, &numeric))
            add_address(lookups[i].addresses, (const struct sockaddr *)&numeric.storage);
    }
    /* A chosen server's addresses go into TF_CONFIG, where all tasks must agree: so it comes before our own file. */
    ask_hosts(server, server ? DNS_UDP : DNS_HOSTS_FILE, lookups, count);
    ask_hosts(server, server ? DNS_HOSTS_FILE : DNS_UDP, lookups, count);
}

const char *resolver_host(const char *server, const char *host, struct strlist *addresses)
{
    struct lookup lookup = {.host = host, .addresses = addresses};
    resolver_hosts(server, &lookup, 1);
    return addresses->count ? NULL : lookup.failure;
}

const char *resolver_tasks(const char *server, struct cluster *cluster)
{
    auto_free struct lookup *lookups = mem_alloc(cluster->count, sizeof *lookups);

    for (uint32_t rank = 0; rank < cluster->count; rank++)
        lookups[rank] =
            (struct lookup){.host = cluster->tasks[rank].host, .addresses = &cluster->tasks[rank].addresses};
    resolver_hosts(server, lookups, cluster->count);
    for (uint32_t rank = 0; rank < cluster->count; rank++)
        if (!cluster->tasks[rank].addresses.count)
            return lookups[rank].failure;
    return NULL;
}

/*
 * Whole sets are asked for over TCP, since Consul cuts UDP answers without saying so. UDP is only for networks that
 * pass nothing else; the expected count then shows a cut.
 */
int resolver_addresses(const char *server, const char *name, struct strlist *addresses, struct err *err)
{
    auto_strlist struct strlist found = {0};
    struct lookup lookup = {.host = name, .addresses = &found};

    if (ask_hosts(server, DNS_TCP, &lookup, 1))
        ask_hosts(server, DNS_UDP, &lookup, 1);
    /* Last, since a container's file may give its service's name just its own address. */
    ask_hosts(server, DNS_HOSTS_FILE, &lookup, 1);
    if (!found.count)
        return err_set(err, "%s", lookup.failure);

    bool ipv6_only = strchr(found.items[0], ':') != NULL;
    for (size_t i = 0; i < found.count; i++)
        if (ipv6_only || !strchr(found.items[i], ':'))
            strlist_add(addresses, found.items[i]);
    return 0;
}

static int add_target(struct entries *entries, const ares_dns_rr_t *record, struct err *err)
{
    const char *target = ares_dns_rr_get_str(record, ARES_RR_SRV_TARGET);
    struct endpoint entry;

    if (!target || !*target || strcmp(target, ".") == 0)
        return 0; /* "there is no such service" */
    if (entry_parse(target, &entry, err) < 0)
        return -1;
    /* Servers need not keep a name's case, and the order must not depend on it. */
    for (char *at = entry.host; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    entry.port = ares_dns_rr_get_u16(record, ARES_RR_SRV_PORT);
    return entries_add(entries, &entry, err);
}

static void on_srv(void *data, ares_status_t status, size_t timeouts, const ares_dns_record_t *answer)
{
    struct srv_question *question = data;
    size_t count = status == ARES_SUCCESS ? ares_dns_record_rr_cnt(answer, ARES_SECTION_ANSWER) : 0;

    (void)timeouts;
    question->status = (int)status;
    dns_channel_answered(question->channel, question->status);
    for (size_t i = 0; i < count && !question->unusable; i++) {
        const ares_dns_rr_t *record = ares_dns_record_rr_get_const(answer, ARES_SECTION_ANSWER, i);
        if (ares_dns_rr_get_type(record) == ARES_REC_TYPE_SRV)
            question->unusable = add_target(question->entries, record, question->err) < 0;
    }
}

static int send_srv(struct srv_question *question, const char *name)
{
    ares_dns_record_t *query = NULL;
    ares_status_t status = ares_dns_record_create(&query, 0, ARES_FLAG_RD, ARES_OPCODE_QUERY, ARES_RCODE_NOERROR);

    if (status == ARES_SUCCESS)
        status = ares_dns_record_query_add(query, name, ARES_REC_TYPE_SRV, ARES_CLASS_IN);
    if (status == ARES_SUCCESS) {
        question->channel->pending++;
        status = ares_search_dnsrec(question->channel->ares, query, on_srv, question);
    }
    ares_dns_record_destroy(query);
    return (int)status;
}

static void ask_srv(const char *server, enum dns_route route, const char *name, struct srv_question *question)
{
    int status = dns_channel_open(question->channel, server, route);
    if (status == ARES_SUCCESS)
        status = send_srv(question, name);
    if (status == ARES_SUCCESS)
        dns_channel_run(question->channel, 0);
    dns_channel_close(question->channel);
    if (status != ARES_SUCCESS)
        question->status = status;
}

int resolver_srv(const char *server, const char *name, struct entries *entries, struct err *err)
{
    struct dns_channel channel;
    struct srv_question question = {.channel = &channel, .entries = entries, .err = err};

    ask_srv(server, DNS_TCP, name, &question);
    if (dns_is_silence(question.status))
        ask_srv(server, DNS_UDP, name, &question);
    if (question.unusable)
        return -1;
    if (!entries->count)
        return err_set(err, "%s", dns_status_text(question.status));

    entries_sort_targets(entries);
    return 0;
}
