#include "server.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "routes.h"
#include "tfsup/base/limits.h"

enum {
    MAX_CLIENTS = 256,
    READ_BYTES = 4096,
    PAUSE_MS = 100,     /* before the next accept, when there was no room */
    FAREWELL_MS = 1000, /* for a client that ran out of time to read why */
};

/*
 * A client goes from ASKING through WAITING and READING to ANSWERED, and gets one reply at most. A scrape goes from
 * WAITING to SAMPLING and back, once. A refusal or the deadline leads straight to READING.
 */
enum client_state {
    CLIENT_ASKING,
    CLIENT_SAMPLING, /* a scrape, between the status that says what to measure and the one that it is shown */
    CLIENT_WAITING,  /* for the supervisor's status */
    CLIENT_READING,  /* our reply */
    CLIENT_ANSWERED, /* closing now, with its bytes unread, would reset the connection and could lose the reply */
};

struct client {
    TAILQ_ENTRY(client) link;
    struct health_server *server;
    int fd;
    enum client_state state;
    struct event *readable, *writable, *deadline;
    struct buf in, out;
    struct health_request request;
    health_route *route;
    bool sampled;
};

static void event_drop(struct event *event)
{
    if (event)
        event_free(event);
}

static void start_timer(struct event *timer, int ms)
{
    struct timeval delay = health_timeval(ms);
    event_add(timer, &delay);
}

static void client_free(struct client *client)
{
    TAILQ_REMOVE(&client->server->clients, client, link);
    client->server->count--;
    event_drop(client->readable);
    event_drop(client->writable);
    event_drop(client->deadline);
    fd_close(&client->fd);
    buf_done(&client->in);
    buf_done(&client->out);
    free(client);
}

static void client_reply(struct client *client, const struct health_reply *reply)
{
    assert(client->state < CLIENT_READING);
    health_reply_encode(reply, client->request.head_only, &client->out);
    client->state = CLIENT_READING;
    event_del(client->readable);
    event_add(client->writable, NULL);
}

static void client_parse(struct client *client)
{
    auto_done(health_reply_done) struct health_reply refusal = {0};
    enum health_parse result = health_request_parse(&client->in, &client->request, &refusal);

    if (result == PARSE_INCOMPLETE)
        return;
    if (result == PARSE_REFUSED || !(client->route = health_route_find(client->request.path, &refusal))) {
        client_reply(client, &refusal);
        return;
    }
    /* Reading pauses, since a client may close its sending side and still want the reply. */
    event_del(client->readable);
    client->state = CLIENT_WAITING;
    client->server->need_status(client->server->context);
}

static void on_readable(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct client *client = context;
    char bytes[READ_BYTES];
    ssize_t got = recv(fd, bytes, sizeof bytes, 0);

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
        client_free(client);
    } else if (got > 0 && client->state == CLIENT_ASKING) {
        buf_add(&client->in, bytes, (size_t)got);
        client_parse(client);
    }
}

static void on_writable(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct client *client = context;
    ssize_t sent = send(fd, client->out.data, client->out.length, MSG_NOSIGNAL);

    if (sent < 0) {
        if (errno != EAGAIN && errno != EINTR)
            client_free(client);
        return;
    }
    buf_drop_front(&client->out, (size_t)sent);
    if (client->out.length)
        return;
    shutdown(fd, SHUT_WR);
    client->state = CLIENT_ANSWERED;
    event_del(client->writable);
    event_add(client->readable, NULL);
}

static void on_deadline(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct client *client = context;
    auto_done(health_reply_done) struct health_reply refusal = {0};

    /* A connection that a browser opened in advance must not find a reply to a request that it never made. */
    if (client->state > CLIENT_WAITING || !client->in.length) {
        client_free(client);
        return;
    }
    health_reply_text(&refusal, CODE_TOO_SLOW, "a request may take at most %d s", LIMIT_HTTP_REQUEST_MS / 1000);
    client_reply(client, &refusal);
    start_timer(client->deadline, FAREWELL_MS);
}

static void client_new(struct health_server *server, int fd)
{
    struct client *client = mem_alloc(1, sizeof *client);

    client->server = server;
    client->fd = fd;
    TAILQ_INSERT_TAIL(&server->clients, client, link);
    server->count++;
    client->readable = event_new(server->base, fd, EV_READ | EV_PERSIST, on_readable, client);
    client->writable = event_new(server->base, fd, EV_WRITE | EV_PERSIST, on_writable, client);
    client->deadline = evtimer_new(server->base, on_deadline, client);
    if (!client->readable || !client->writable || !client->deadline || event_add(client->readable, NULL) < 0)
        client_free(client);
    else
        start_timer(client->deadline, LIMIT_HTTP_REQUEST_MS);
}

/* Idle is whoever is not owed a reply. */
static bool drop_oldest_idle(struct health_server *server)
{
    for (struct client *client = TAILQ_FIRST(&server->clients); client; client = TAILQ_NEXT(client, link)) {
        if (client->state == CLIENT_ASKING || client->state == CLIENT_ANSWERED) {
            client_free(client);
            return true;
        }
    }
    return false;
}

/* The listener stays readable while we cannot accept, so it has to leave the loop for a while. */
static void pause_accepting(struct health_server *server)
{
    event_del(server->accepting);
    start_timer(server->resuming, PAUSE_MS);
}

static void on_resume(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct health_server *server = context;
    event_add(server->accepting, NULL);
}

/* One client on each turn of the loop, so that a request that has arrived is read long before its client is oldest. */
static void on_connection(evutil_socket_t listener, short events, void *context)
{
    (void)events;
    struct health_server *server = context;

    if (server->count >= server->capacity && !drop_oldest_idle(server)) {
        pause_accepting(server);
        return;
    }
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        client_new(server, fd);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        bool out_of_descriptors = errno == EMFILE || errno == ENFILE;
        if (!out_of_descriptors || !drop_oldest_idle(server))
            pause_accepting(server);
    }
}

/* Half of a low limit is left for our other descriptors. */
static size_t client_capacity(void)
{
    struct rlimit files;
    bool low = getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur / 2 < MAX_CLIENTS;
    return low ? files.rlim_cur / 2 : MAX_CLIENTS;
}

int health_server_init(struct health_server *server, int listener, struct err *err)
{
    TAILQ_INIT(&server->clients);
    server->capacity = client_capacity();
    server->accepting = event_new(server->base, listener, EV_READ | EV_PERSIST, on_connection, server);
    server->resuming = evtimer_new(server->base, on_resume, server);
    if (!server->accepting || !server->resuming || event_add(server->accepting, NULL) < 0)
        return err_sys(err, "poll the listener");
    return 0;
}

void health_server_done(struct health_server *server)
{
    while (!TAILQ_EMPTY(&server->clients))
        client_free(TAILQ_FIRST(&server->clients));
    event_drop(server->accepting);
    event_drop(server->resuming);
}

bool health_server_answer(struct health_server *server, const struct task_status *status)
{
    bool needs_samples = false;

    for (struct client *client = TAILQ_FIRST(&server->clients); client; client = TAILQ_NEXT(client, link)) {
        if (client->state != CLIENT_WAITING)
            continue;
        if (status && client->route == health_route_metrics && !client->sampled) {
            client->state = CLIENT_SAMPLING;
            needs_samples = true;
            continue;
        }
        auto_done(health_reply_done) struct health_reply reply = {0};
        if (status)
            client->route(status, &reply);
        else
            health_reply_text(&reply, CODE_UNAVAILABLE, "the supervisor has stopped answering");
        if (status && client->sampled)
            metrics_add_samples(server->samples, &reply.body);
        client_reply(client, &reply);
    }
    return needs_samples;
}

void health_server_sampled(struct health_server *server)
{
    for (struct client *client = TAILQ_FIRST(&server->clients); client; client = TAILQ_NEXT(client, link)) {
        if (client->state != CLIENT_SAMPLING)
            continue;
        assert(!client->sampled);
        client->state = CLIENT_WAITING;
        client->sampled = true;
        server->need_status(server->context);
    }
}
