// Each thread is named after what it waits for, for ever. The thread "keeper" holds the locks, and so does the
// child process "other". The argument is a folder for files.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef F_OFD_SETLKW // glibc 2.17 lacks it.
#define F_OFD_SETLKW 38
#endif

#define CHECK(call) ((call) < 0 ? (perror(#call), exit(1)) : (void)0)

pthread_mutex_t plain, recursive, robust, inheriting, abandoned, first, second, spare, *shared;
struct { long balance; pthread_mutex_t lock; } account;
pthread_rwlock_t written = PTHREAD_RWLOCK_INITIALIZER, being_read = PTHREAD_RWLOCK_INITIALIZER;
struct { char jobs[64]; pthread_cond_t filled; } queue;
pthread_cond_t work;
pthread_mutex_t joiners_lock;
pthread_t joiner_thread;
sem_t empty, step;
pthread_barrier_t both;
pthread_t keeper_thread;
pid_t child;
// This is no mutex of libc's, though it looks exactly like one that keeper holds.
int lookalike[10] = {2, 0, 0, 1};
char buffer[1 << 20];
int closed_pipe[2];
struct sockaddr_in tcp_address = {AF_INET};
struct sockaddr_un unix_address = {AF_UNIX, "server.sock"};
int tcp_listener, unix_listener;

static void init(pthread_mutex_t *mutex, int (*set)(pthread_mutexattr_t *, int), int value) {
	pthread_mutexattr_t attributes;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE); // musl's default type stores no owner
	set(&attributes, value);
	pthread_mutex_init(mutex, &attributes);
}

static void lock_range(int command, int start) {
	struct flock range = {.l_type = F_WRLCK, .l_start = start, .l_len = 10};
	CHECK(fcntl(open("ranges", O_RDWR | O_CREAT, 0600), command, &range));
}

static int dial(int family, int type, void *address, socklen_t size) {
	int fd = socket(family, type, 0);
	CHECK(connect(fd, address, size));
	return fd;
}

static void drain(int fd) { CHECK(read(fd, buffer, 1)); }

static void *keeper(void *unused) {
	prctl(PR_SET_NAME, "keeper");
	pthread_mutex_t *all[] = {&plain, &recursive, &robust, &inheriting, &account.lock};
	for (int i = 0; i < 5; i++) pthread_mutex_lock(all[i]);
	pthread_rwlock_wrlock(&written);
	pthread_rwlock_rdlock(&being_read);
	lookalike[2] = syscall(SYS_gettid);
	sem_post(&step);
	for (;;) pause();
}

static void *abandon(void *unused) { return pthread_mutex_lock(&abandoned), NULL; }

static void *joined(void *unused) {
	prctl(PR_SET_NAME, "joined");
	return pthread_mutex_lock(&joiners_lock), NULL;
}

static pid_t start_child(const char *name, int range) {
	int ready[2];
	CHECK(pipe(ready));
	pid_t pid = fork();
	if (pid) return drain(ready[0]), pid;
	prctl(PR_SET_NAME, name);
	if (range == 100) {
		pthread_mutex_lock(shared);
		CHECK(flock(open("whole", O_RDWR | O_CREAT, 0600), LOCK_EX));
	}
	lock_range(F_SETLK, range);
	CHECK(write(ready[1], "", 1));
	for (;;) pause();
}

#define WAITERS(X) \
	X(mutex, pthread_mutex_lock(&plain)) \
	X(recursive, pthread_mutex_lock(&recursive)) \
	X(robust, pthread_mutex_lock(&robust)) \
	X(inheriting, pthread_mutex_lock(&inheriting)) \
	X(member, pthread_mutex_lock(&account.lock)) \
	X(timed, pthread_mutex_timedlock(&recursive, &(struct timespec){time(NULL) + 9999})) \
	X(abandoned, pthread_mutex_lock(&abandoned)) \
	X(shared, pthread_mutex_lock(shared)) \
	X(reader, pthread_rwlock_rdlock(&written)) \
	X(writer, pthread_rwlock_wrlock(&written)) \
	X(after_readers, pthread_rwlock_wrlock(&being_read)) \
	X(handmade, syscall(SYS_futex, lookalike, 128, 2, NULL)) \
	X(condition, pthread_mutex_lock(&spare); pthread_cond_wait(&queue.filled, &spare)) \
	X(pool_1, pthread_mutex_lock(&spare); pthread_cond_wait(&work, &spare)) \
	X(pool_2, pthread_mutex_lock(&spare); pthread_cond_wait(&work, &spare)) \
	X(pool_timed, pthread_mutex_lock(&spare); pthread_cond_timedwait(&work, &spare, &(struct timespec){time(NULL) + 9999})) \
	X(joiner, pthread_mutex_lock(&joiners_lock); pthread_create(&joiner_thread, NULL, joined, NULL); pthread_join(joiner_thread, NULL)) \
	X(semaphore, sem_wait(&empty)) \
	X(join, pthread_join(keeper_thread, NULL)) \
	X(left, pthread_mutex_lock(&first); pthread_barrier_wait(&both); pthread_mutex_lock(&second)) \
	X(right, pthread_mutex_lock(&second); pthread_barrier_wait(&both); pthread_mutex_lock(&first)) \
	X(child, waitpid(child, NULL, 0)) \
	X(any_child, wait(NULL)) \
	X(flock, flock(open("whole", O_RDWR), LOCK_SH)) \
	X(fcntl, lock_range(F_SETLKW, 105)) \
	X(ofd, lock_range(F_OFD_SETLKW, 205)) \
	X(full_pipe, int p[2]; CHECK(pipe(p)); CHECK(write(p[1], buffer, 65536)); CHECK(write(p[1], buffer, 1))) \
	X(fifo, drain(open("fifo", O_RDWR))) \
	X(open, open("lonely", O_RDONLY)) \
	X(terminal, drain(open("/dev/ptmx", O_RDWR | O_NOCTTY))) \
	X(reused, drain(closed_pipe[0])) \
	X(tcp, drain(dial(AF_INET, SOCK_STREAM, &tcp_address, sizeof tcp_address))) \
	X(accept, drain(accept(tcp_listener, NULL, NULL))) \
	X(udp, recv(dial(AF_INET, SOCK_DGRAM, &tcp_address, sizeof tcp_address), buffer, 1, 0)) \
	X(unix_client, drain(dial(AF_UNIX, SOCK_STREAM, &unix_address, sizeof unix_address))) \
	X(unix_server, int fd = accept(unix_listener, NULL, NULL); CHECK(fd); accept(unix_listener, NULL, NULL)) \
	X(eventfd, CHECK(read(eventfd(0, 0), buffer, 8))) \
	X(poll, poll(NULL, 0, 9999999)) \
	X(timer, sleep(9999))

#define DEFINE(name, body) static void *wait_##name(void *unused) { prctl(PR_SET_NAME, #name); for (;;) { body; } }
#define START(name, body) pthread_create(&thread, &small, wait_##name, NULL);
WAITERS(DEFINE)

int main(int count, char **arguments) {
	CHECK(chdir(arguments[1]));
	shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	init(shared, pthread_mutexattr_setpshared, PTHREAD_PROCESS_SHARED);
	init(&robust, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
	init(&inheriting, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
	init(&recursive, pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE);
	init(&first, pthread_mutexattr_settype, PTHREAD_MUTEX_ERRORCHECK);
	init(&joiners_lock, pthread_mutexattr_settype, PTHREAD_MUTEX_ERRORCHECK);
	init(&second, pthread_mutexattr_settype, PTHREAD_MUTEX_ERRORCHECK);
	pthread_barrier_init(&both, NULL, 2);
	sem_init(&empty, 0, 0);
	sem_init(&step, 0, 0);
	child = start_child("other", 100);
	start_child("third", 200);

	CHECK(mkfifo("fifo", 0600));
	CHECK(mkfifo("lonely", 0600));
	CHECK(pipe(closed_pipe));
	socklen_t size = sizeof tcp_address;
	tcp_address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	tcp_listener = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(bind(tcp_listener, (void *)&tcp_address, size));
	CHECK(listen(tcp_listener, 9));
	CHECK(getsockname(tcp_listener, (void *)&tcp_address, &size));
	unix_listener = socket(AF_UNIX, SOCK_STREAM, 0);
	CHECK(bind(unix_listener, (void *)&unix_address, sizeof unix_address));
	CHECK(listen(unix_listener, 9));

	pthread_t thread;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	pthread_create(&keeper_thread, NULL, keeper, NULL);
	sem_wait(&step);
	pthread_create(&thread, NULL, abandon, NULL);
	pthread_join(thread, NULL);
	WAITERS(START)
	printf("%d\n", ntohs(tcp_address.sin_port));
	fflush(stdout);
	// Once all are asleep, the test has the descriptor of "reused" replaced.
	getchar();
	CHECK(dup2(open("/dev/ptmx", O_RDWR | O_NOCTTY), closed_pipe[0]));
	puts("replaced");
	fflush(stdout);
	for (;;) pause();
}
