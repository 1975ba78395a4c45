package attach

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
)

// mappedFile is a file as a foreign process has it mapped.
type mappedFile struct {
	path       string
	start, end uint64
}

var (
	// mappingLine matches "  0x401000  0x402000  0x1000  0x1000  r-xp  /usr/bin/app". A core file has no permissions.
	mappingLine = regexp.MustCompile(`(?m)^ *0x(\w+) +0x(\w+) +0x\w+ +0x(\w+) +(?:[-rwxps]{4} +)?(/.*?) *$`)
	// auxvLine matches "33   AT_SYSINFO_EHDR      System-supplied DSO's ELF header 0x7ffff7fc8000".
	auxvLine = regexp.MustCompile(`(?m)^\d+ +(AT_\w+) .* 0x(\w+)$`)
)

func parseHex(text string) uint64 {
	n, _ := strconv.ParseUint(text, 16, 64)
	return n
}

func parseMappedFiles(text string) (files []mappedFile) {
	for _, match := range mappingLine.FindAllStringSubmatch(text, -1) {
		file := mappedFile{strings.TrimSuffix(match[4], " (deleted)"), parseHex(match[1]), parseHex(match[2])}
		if last := len(files) - 1; last >= 0 && files[last].path == file.path {
			files[last].end = file.end
		} else if parseHex(match[3]) == 0 {
			files = append(files, file)
		}
	}
	return files
}

// loadModules gives gdb the modules that the process has now.
func (f *Foreign) loadModules() error {
	listing, err := f.debugger.Run(patience, gdb.CLI("info proc mappings"))
	if err != nil {
		return gdb.UnlessRefused(err)
	}
	auxv, _ := f.debugger.Run(patience, gdb.CLI("info auxv"))
	aux := map[string]uint64{}
	for _, match := range auxvLine.FindAllStringSubmatch(auxv.Text, -1) {
		aux[match[1]] = parseHex(match[2])
	}
	const maxVDSO = 64 << 10
	vdso := mappedFile{start: aux["AT_SYSINFO_EHDR"]}
	if _, known := f.files[vdso]; !known && vdso.start != 0 {
		f.files[vdso] = f.Modules.ForeignVDSO(vdso.start, f.memory(vdso.start, maxVDSO))
	}
	mappings := slices.Clone(f.files[vdso])
	for _, file := range parseMappedFiles(listing.Text) {
		if _, known := f.files[file]; !known {
			if f.files[file], err = f.openModule(file, aux["AT_ENTRY"]-file.start < file.end-file.start); err != nil {
				return err
			}
		}
		mappings = append(mappings, f.files[file]...)
	}
	slices.SortFunc(mappings, func(a, b *module.Mapping) int { return cmp.Compare(a.Start, b.Start) })
	f.code.SetMappings(mappings)
	return f.debugger.Layout.Match(mappings)
}

// openModule fails only for an executable that the user named.
func (f *Foreign) openModule(mapped mappedFile, isMain bool) ([]*module.Mapping, error) {
	header := f.memory(mapped.start, 4096)
	if len(header) > 0 && !bytes.HasPrefix(header, []byte(elf.ELFMAG)) {
		return nil, nil
	}
	path, open := mapped.path, f.open
	if isMain {
		f.program = mapped.path
	}
	named := isMain && f.Executable != ""
	if named {
		path = f.Executable
		open = openRegular
	}
	file, err := open(path)
	var code []*module.Mapping
	if err == nil {
		code, err = f.Modules.Foreign(mapped.path, file, mapped.start, header)
	}
	switch {
	case err == nil:
		return code, nil
	case named:
		return nil, fmt.Errorf("use %s for %s: %w; name the very build that ran", path, mapped.path, err)
	case len(header) > 0:
		f.Meter.Note("frames in %s have no names: %v", path, err)
	}
	return []*module.Mapping{module.Unreadable(mapped.path, mapped.start, mapped.end)}, nil
}

// openRegular opens no device or pipe, whatever path a core file holds.
func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.Open(path)
}

// fetch copies a file from gdbserver's host.
func (f *Foreign) fetch(path string) (*os.File, error) {
	file, err := os.CreateTemp("", "pmprof-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	if _, err := f.debugger.Run(gdb.Patience, gdb.CLI("remote get %s %s", gdb.Word(path), gdb.Word(file.Name()))); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// memory returns as much as gdb can read from an address on.
func (f *Foreign) memory(address uint64, size int) []byte {
	reply, _ := f.debugger.Run(patience, fmt.Sprintf("-data-read-memory-bytes %#x %d", address, size))
	for _, block := range reply.Get("memory").Items {
		if block.Uint("begin") == address {
			data, _ := hex.DecodeString(block.Str("contents"))
			return data
		}
	}
	return nil
}
