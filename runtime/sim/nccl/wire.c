/* Each rank listens at an abstract Unix socket, which leaves no file behind. A sender connects at
 * its first message and says who it is. The receiver answers each message with one byte. */
#define _GNU_SOURCE
#include "nccl/wire.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC, NO_SOCKET = -1, BUFFER_BYTES = 4 << 20 };

typedef struct {
    int rank;
    channel way;
} greeting;

typedef struct {
    int64_t label;
    uint64_t bytes;
} header;

typedef struct transit transit;

/* One direction of one channel between two ranks. */
typedef struct {
    wire *line;
    int socket, peer;
    channel way;
    bool outgoing, connected, cut;
    transit *first, *unsent; /* not yet delivered, in order; an incoming link has at most one */
} connection;

struct transit {
    parcel base;
    transit *next;
    connection *carrier; /* NULL once it is delivered */
    size_t moved;        /* of the header and the bytes behind it */
    _Alignas(max_align_t) header head;
    char storage[];
};

struct wire {
    wire_name name;
    int ranks, rank, listener;
    int stranger; /* accepted, but its greeting has yet to come */
    connection links[];
};

static int link_count(const wire *line) {
    return 2 * CHANNELS * line->ranks;
}

static connection *link_of(wire *line, channel way, int peer, bool outgoing) {
    return &line->links[2 * (CHANNELS * peer + (int)way) + outgoing];
}

static struct sockaddr_un address_of(const wire *line, int rank) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
             "spgen-sim-%016" PRIx64 "%016" PRIx64 "-%d", line->name.words[0], line->name.words[1],
             rank);
    return address;
}

/* An abstract socket has no permissions, so each end checks the other. */
static bool is_same_user(int socket) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

bool sim_wire_name(wire_name *name) {
    return getentropy(name, sizeof *name) == 0;
}

wire *sim_wire_open(wire_name name, int ranks, int rank) {
    wire *line = malloc(sizeof *line + (size_t)ranks * 2 * CHANNELS * sizeof(connection));
    if (!line)
        return NULL;
    *line = (wire){name, ranks, rank, socket(AF_UNIX, SOCK_STREAM | FLAGS, 0), NO_SOCKET};
    for (int i = 0; i < link_count(line); i++)
        line->links[i] = (connection){line, NO_SOCKET, i / 2 / CHANNELS,
                                      (channel)(i / 2 % CHANNELS), .outgoing = i % 2};
    const struct sockaddr_un own = address_of(line, rank);
    if (line->listener >= 0 &&
        bind(line->listener, (const struct sockaddr *)&own, sizeof own) == 0 &&
        listen(line->listener, SOMAXCONN) == 0)
        return line;
    const int reason = errno;
    sim_wire_close(line);
    errno = reason;
    return NULL;
}

/* Closing alone would not do if a forked process holds the socket too. */
static void cut(connection *link) {
    if (link->socket >= 0) {
        shutdown(link->socket, SHUT_RDWR);
        close(link->socket);
    }
    link->socket = NO_SOCKET;
    link->first = link->unsent = NULL;
    link->cut = true;
}

static bool has_ended(int socket) {
    char discarded[4096];
    ssize_t got = 1;
    while (got > 0)
        got = recv(socket, discarded, sizeof discarded, 0);
    return got == 0 || (errno != EAGAIN && errno != EINTR);
}

bool sim_wire_hang_up(wire *line) {
    bool alone = true;
    for (connection *link = line->links; link < line->links + link_count(line); link++)
        if (link->outgoing)
            cut(link);
        else if (link->way == CHANNEL_DATA && link->socket >= 0)
            alone &= has_ended(link->socket);
    return alone;
}

void sim_wire_close(wire *line) {
    if (!line)
        return;
    for (int i = 0; i < link_count(line); i++)
        cut(&line->links[i]);
    if (line->stranger >= 0)
        close(line->stranger);
    if (line->listener >= 0)
        close(line->listener);
    free(line);
}

static transit *new_transit(connection *carrier, header head) {
    transit *fresh = malloc(sizeof *fresh + head.bytes);
    if (fresh)
        *fresh = (transit){{(int)head.label, head.bytes, fresh->storage}, NULL, carrier, 0, head};
    return fresh;
}

/* Whether all of it has now gone, or come. */
static bool move(transit *each) {
    const int socket = each->carrier->socket;
    char *start = (char *)each + offsetof(transit, head);
    const size_t size = sizeof each->head + each->head.bytes;
    while (each->moved < size) {
        const ssize_t moved =
            each->carrier->outgoing
                ? send(socket, start + each->moved, size - each->moved, MSG_NOSIGNAL)
                : recv(socket, start + each->moved, size - each->moved, 0);
        if (moved <= 0)
            return false;
        each->moved += (size_t)moved;
    }
    return true;
}

static void deliver_first(connection *link) {
    link->first->carrier = NULL;
    link->first = link->first->next;
}

/* The peer may not be listening yet. */
static bool reach_peer(connection *link) {
    const struct sockaddr_un address = address_of(link->line, link->peer);
    const greeting hello = {link->line->rank, link->way};
    if (connect(link->socket, (const struct sockaddr *)&address, sizeof address) != 0)
        return false;
    setsockopt(link->socket, SOL_SOCKET, SO_SNDBUF, &(int){BUFFER_BYTES}, sizeof(int));
    link->connected = is_same_user(link->socket) &&
                      send(link->socket, &hello, sizeof hello, MSG_NOSIGNAL) == sizeof hello;
    return link->connected;
}

static void pump_out(connection *link) {
    if (!link->connected && !reach_peer(link))
        return;
    while (link->unsent && move(link->unsent))
        link->unsent = link->unsent->next;
    for (char answer; link->first != link->unsent && recv(link->socket, &answer, 1, 0) == 1;)
        deliver_first(link);
}

static void pump_in(connection *link) {
    if (move(link->first) && (send(link->socket, "", 1, MSG_NOSIGNAL) == 1 || errno == EPIPE))
        deliver_first(link);
}

parcel *sim_wire_send(wire *line, channel way, int peer, parcel content) {
    connection *link = link_of(line, way, peer, true);
    if (link->socket < 0 && !link->cut &&
        (link->socket = socket(AF_UNIX, SOCK_STREAM | FLAGS, 0)) < 0)
        return NULL;
    transit *fresh = new_transit(link, (header){content.label, content.bytes});
    if (!fresh)
        return NULL;
    if (content.bytes)
        memcpy(fresh->storage, content.data, content.bytes);
    if (link->cut)
        return &fresh->base;
    transit **end = &link->first;
    while (*end)
        end = &(*end)->next;
    *end = fresh;
    if (!link->unsent)
        link->unsent = fresh;
    pump_out(link);
    return &fresh->base;
}

/* False if its greeting has yet to come. */
static bool place_stranger(wire *line) {
    greeting hello;
    const bool trusted = is_same_user(line->stranger);
    const ssize_t got = trusted ? recv(line->stranger, &hello, sizeof hello, 0) : 0;
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    const bool valid = got == sizeof hello && hello.rank >= 0 && hello.rank < line->ranks &&
                       (unsigned)hello.way < CHANNELS;
    connection *link = valid ? link_of(line, hello.way, hello.rank, false) : NULL;
    if (link && link->socket < 0 && !link->cut)
        link->socket = line->stranger;
    else
        close(line->stranger);
    line->stranger = NO_SOCKET;
    return true;
}

static bool accept_peers(wire *line) {
    do {
        if (line->stranger < 0)
            line->stranger = accept4(line->listener, NULL, NULL, FLAGS);
        if (line->stranger < 0)
            return errno == EAGAIN || errno == EINTR || errno == ECONNABORTED;
    } while (place_stranger(line));
    return true;
}

bool sim_wire_receive(wire *line, channel way, int peer, parcel **next) {
    connection *link = link_of(line, way, peer, false);
    header head;
    if (link->socket < 0 && !accept_peers(line))
        return false;
    if (link->socket < 0 || link->first ||
        recv(link->socket, &head, sizeof head, MSG_PEEK) != sizeof head)
        return true;
    link->first = new_transit(link, head);
    *next = (parcel *)link->first;
    return *next != NULL;
}

bool sim_parcel_delivered(parcel *self) {
    connection *link = ((transit *)self)->carrier;
    if (link && !link->cut)
        (link->outgoing ? pump_out : pump_in)(link);
    return !((transit *)self)->carrier;
}

void sim_parcel_drop(parcel *self) {
    if (self && ((transit *)self)->carrier)
        cut(((transit *)self)->carrier);
    free(self);
}
