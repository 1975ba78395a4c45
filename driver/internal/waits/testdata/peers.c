// Each thread is named after what it waits for, for ever. The other end is in the child "server", which never
// answers but where a thread says so, or in the child "worker". The argument is a folder for files.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define CHECK(call) ({ long result = (call); if (result < 0) perror(#call), exit(1); result; })

struct address { union { struct sockaddr any; struct sockaddr_in tcp; struct sockaddr_un local; }; socklen_t size; };
struct address server, backlog, own, worker = {.local = {AF_UNIX, "worker.sock"}, sizeof(struct sockaddr_un)};
int from_server[2], to_server[2], own_listener;
char buffer[1 << 16];

static int listen_at(struct address *a) {
	if (!a->size) *a = (struct address){.tcp = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, sizeof a->tcp};
	int fd = CHECK(socket(a->any.sa_family, SOCK_STREAM, 0));
	CHECK(bind(fd, &a->any, a->size));
	CHECK(listen(fd, 32));
	CHECK(getsockname(fd, &a->any, &a->size));
	return fd;
}

// dial sends a request of one byte, unless that is 0. The server answers an 'a'.
static int dial(struct address *a, char request) {
	int fd = CHECK(socket(a->any.sa_family, SOCK_STREAM, 0));
	CHECK(connect(fd, &a->any, a->size));
	if (request) CHECK(write(fd, &request, 1));
	return fd;
}

static int receive(int fd) { return CHECK(read(fd, buffer, 1)), fd; }

static int fill(int fd) {
	CHECK(fcntl(fd, F_SETFL, O_NONBLOCK));
	while (write(fd, buffer, sizeof buffer) > 0) {}
	return fd;
}

static int full_pair(void) {
	int pair[2];
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	return fill(pair[0]);
}

static void in_poll(int fd, int events, int others) {
	struct pollfd fds[9];
	for (int i = 0; i < others; i++) fds[i] = (struct pollfd){eventfd(0, 0), POLLIN};
	fds[others] = (struct pollfd){fd, events};
	poll(fds, others + 1, -1);
}

static void in_select(int fd, int writes) {
	fd_set sets[2] = {0};
	FD_SET(fd, &sets[writes]);
	select(fd + 1, &sets[0], &sets[1], NULL, NULL);
}

static void in_epoll(int fd, int events) {
	int epoll = CHECK(epoll_create1(0));
	struct epoll_event event = {events};
	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, eventfd(0, 0), &(struct epoll_event){EPOLLIN}));
	for (;;) epoll_wait(epoll, &event, 1, -1);
}

static int asked_again(int fd) { return usleep(30000), CHECK(write(fd, "q", 1)), fd; }

#define WAITERS(X) \
	X(asks, receive(dial(&server, 'q'))) \
	X(asks_again, receive(asked_again(receive(dial(&server, 'a'))))) \
	X(asks_in_poll, in_poll(dial(&server, 'q'), POLLIN, 0)) \
	X(asks_among, in_poll(dial(&server, 'q'), POLLIN, 8)) \
	X(asks_in_select, in_select(dial(&server, 'q'), 0)) \
	X(asks_in_epoll, in_epoll(dial(&server, 'q'), EPOLLIN | EPOLLOUT | EPOLLET)) \
	X(unaccepted, receive(dial(&backlog, 'q'))) \
	X(asks_worker, in_epoll(dial(&worker, 'q'), EPOLLIN)) \
	X(answered, receive(receive(dial(&server, 'a')))) \
	X(pooled, in_epoll(receive(dial(&server, 'a')), EPOLLIN | EPOLLOUT | EPOLLET)) \
	X(serves, int fd = accept(own_listener, NULL, NULL); CHECK(write(fd, "a", 1)); receive(fd)) \
	X(reads_pipe, receive(from_server[0])) \
	X(reads_fifo, receive(open("fifo", O_RDONLY))) \
	X(fills_pipe, in_poll(fill(to_server[1]), POLLOUT, 0)) \
	X(poll_out, in_poll(full_pair(), POLLOUT, 8)) \
	X(select_out, in_select(full_pair(), 1)) \
	X(epoll_out, in_epoll(full_pair(), EPOLLOUT))

#define DEFINE(name, body) static void *wait_##name(void *unused) { prctl(PR_SET_NAME, #name); body; abort(); }
#define START(name, body) pthread_create(&thread, NULL, wait_##name, NULL);
WAITERS(DEFINE)

static void serve(int listener) {
	prctl(PR_SET_NAME, "server");
	close(own_listener), close(from_server[0]), close(to_server[1]);
	CHECK(open("fifo", O_WRONLY));
	dial(&own, 0);
	for (;;) {
		int fd = receive(CHECK(accept(listener, NULL, NULL)));
		if (buffer[0] == 'a') usleep(30000), CHECK(write(fd, "a", 1));
	}
}

int main(int count, char **arguments) {
	CHECK(chdir(arguments[1]));
	int listener = listen_at(&worker);
	if (!fork()) prctl(PR_SET_NAME, "worker"), receive(CHECK(accept(listener, NULL, NULL))), pause();
	close(listener);

	CHECK(mkfifo("fifo", 0600));
	CHECK(pipe(from_server));
	CHECK(pipe(to_server));
	own_listener = listen_at(&own);
	listener = listen_at(&server);
	int unserved = listen_at(&backlog);
	if (!fork()) serve(listener);
	close(listener), close(unserved), close(from_server[1]), close(to_server[0]);

	pthread_t thread;
	WAITERS(START)
	printf("%d\n", ntohs(server.tcp.sin_port));
	fflush(stdout);
	pause();
}
