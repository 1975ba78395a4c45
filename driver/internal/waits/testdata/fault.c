// The main thread touches a page that userfaultfd never fills.
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
	long size = getpagesize();
	volatile char *page = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int faults = syscall(SYS_userfaultfd, 0);
	struct uffdio_register range = {{(long)page, size}, UFFDIO_REGISTER_MODE_MISSING};
	if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API}) || ioctl(faults, UFFDIO_REGISTER, &range)) return 1;
	puts("ready");
	fflush(stdout);
	return *page;
}
