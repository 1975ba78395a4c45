// A process whose address-space lock gets stuck on demand. Each line on stdin starts or ends the stall.
//
// One thread maps a FUSE file while another waits for a read of that file, which the server holds back.
// Usage: hungmap FOLDER [UID], as root. It mounts in a namespace of its own, and then takes the UID.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static int fuse, cached, uncached, held[2], release[2];
static sem_t may_read, may_map;

static void answer(uint64_t request, int error, const void *body, size_t size) {
  char reply[sizeof(struct fuse_out_header) + 256];
  struct fuse_out_header header = {.len = sizeof header + size, .error = -error, .unique = request};
  memcpy(reply, &header, sizeof header);
  if (size) memcpy(reply + sizeof header, body, size);
  if (write(fuse, reply, header.len) < 0) perror("answer");
}

// serve has one file. It tells of a read on the pipe held, and answers it after a byte on the pipe release.
static void serve(void) {
  static char request[1 << 17];
  struct fuse_in_header *header = (void *)request;
  struct fuse_attr file = {.ino = 2, .size = 4096, .mode = S_IFREG | 0444, .nlink = 1};
  char byte;
  for (int opens = 0; read(fuse, request, sizeof request) > 0;) {
    if (header->opcode == FUSE_INIT) {
      struct fuse_init_out out = {.major = 7, .minor = 31, .max_write = 4096, .max_readahead = 4096, .flags = FUSE_ASYNC_READ};
      answer(header->unique, 0, &out, sizeof out);
    } else if (header->opcode == FUSE_LOOKUP) {
      struct fuse_entry_out out = {.nodeid = 2, .attr = file, .entry_valid = 9999, .attr_valid = 9999};
      answer(header->unique, 0, &out, sizeof out);
    } else if (header->opcode == FUSE_GETATTR) {
      struct fuse_attr_out out = {.attr = file, .attr_valid = 9999};
      answer(header->unique, 0, &out, sizeof out);
    } else if (header->opcode == FUSE_OPEN) {
      struct fuse_open_out out = {.open_flags = FOPEN_KEEP_CACHE | (opens++ ? FOPEN_DIRECT_IO : 0)};
      answer(header->unique, 0, &out, sizeof out);
    } else if (header->opcode == FUSE_READ) {
      if (write(held[1], "", 1) != 1 || read(release[0], &byte, 1) != 1) return;
      answer(header->unique, 0, 0, 0);
    } else if (header->opcode != FUSE_INTERRUPT) {
      answer(header->unique, ENOSYS, 0, 0);
    }
  }
}

KEEP static void rest(void) {
  for (;;) pause();
}

KEEP static void *reader(void *unused) {
  char byte;
  prctl(PR_SET_NAME, "reader");
  while (sem_wait(&may_read)) continue;
  if (read(cached, &byte, 1) < 0) perror("read");
  rest();
  return unused;
}

// With the lock held for writing, this mmap waits to drop the page that the reader has locked.
KEEP static void *mapper(void *unused) {
  prctl(PR_SET_NAME, "mapper");
  while (sem_wait(&may_map)) continue;
  mmap(0, 4096, PROT_READ, MAP_PRIVATE, uncached, 0);
  rest();
  return unused;
}

KEEP static void *spinner(void *unused) {
  prctl(PR_SET_NAME, "spinner");
  for (volatile int forever = 1; forever;) continue;
  return unused;
}

static void await_line(void) {
  // If the test has died, the stall must not outlive it.
  for (char byte = 0; byte != '\n';)
    if (read(0, &byte, 1) == 0) _exit(1);
}

static void say(const char *line) {
  if (write(1, line, strlen(line)) < 0) exit(1);
}

int main(int argc, char **argv) {
  char text[4096], byte;
  fuse = open("/dev/fuse", O_RDWR);
  snprintf(text, sizeof text, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", fuse);
  if (unshare(CLONE_NEWNS) || mount(0, "/", 0, MS_REC | MS_PRIVATE, 0) || mount("hungmap", argv[1], "fuse", 0, text) || pipe(held) || pipe(release)) {
    perror("hungmap");
    return 1;
  }
  if (fork() == 0) {
    close(release[1]);
    serve();
    _exit(0);
  }
  close(fuse);
  snprintf(text, sizeof text, "%s/file", argv[1]);
  cached = open(text, O_RDONLY);
  uncached = open(text, O_RDONLY);
  if (argc > 2 && (setgid(atoi(argv[2])) || setuid(atoi(argv[2])) || prctl(PR_SET_DUMPABLE, 1))) return 1;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  pthread_t thread;
  pthread_create(&thread, 0, reader, 0);
  pthread_create(&thread, 0, mapper, 0);
  pthread_create(&thread, 0, spinner, 0);
  usleep(50000); // The threads' first page faults are over by then.
  say("ready\n");
  await_line();
  sem_post(&may_read);
  while (read(held[0], &byte, 1) != 1) continue;
  sem_post(&may_map);
  say("stalling\n");
  await_line();
  if (write(release[1], "", 1) != 1) return 1;
  say("released\n");
  rest();
}
