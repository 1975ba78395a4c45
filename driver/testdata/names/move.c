// When it is loaded, it puts an anonymous copy in the place of the program's code, as users of huge pages do.
#define _GNU_SOURCE
#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

__attribute__((constructor)) static void move_code(void) {
	Elf64_Phdr *segments = (Elf64_Phdr *)getauxval(AT_PHDR);
	unsigned long bias = (unsigned long)segments - segments[0].p_vaddr, page = getauxval(AT_PAGESZ);
	for (Elf64_Phdr *s = segments; s < segments + getauxval(AT_PHNUM); s++) {
		if (s->p_type != PT_LOAD || !(s->p_flags & PF_X)) continue;
		unsigned long start = (bias + s->p_vaddr) / page * page;
		unsigned long size = (bias + s->p_vaddr + s->p_memsz - start + page - 1) / page * page;
		char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		memcpy(copy, (char *)start, size);
		if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) abort();
	}
}
