// Runs a command as on a host that lacks something: "waitid" as before Linux 4.7, or "process_vm_readv".
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
	int waits = !strcmp(argv[1], "waitid");
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ, waits ? SYS_waitid : SYS_process_vm_readv, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[3])),
		BPF_JUMP(BPF_JMP | BPF_JSET, __WALL | __WCLONE | __WNOTHREAD, 0, waits),
		BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | (waits ? EINVAL : ENOSYS)),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, rules})) return 99;
	execv(argv[2], argv + 2);
	return 99;
}
