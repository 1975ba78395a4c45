// Package bpf is the kernel's side of the kernel engine. It loads the programs of c/sampler.c, keeps each CPU's
// clock on the schedule, and turns what the kernel reports into events. Everything hangs on file descriptors, so it
// is gone when pmprof is, however that ends.
//
// The compiled programs are committed, so that building pmprof needs no clang. After a change to the C files, run
// go generate here.
package bpf

//go:generate ./c/generate sampler c/sampler.c record_kind report change wakeup file_id settings schedule shared_data load_options cpu chunk_kind header identity copy register_layout origin read chain plan scratch
