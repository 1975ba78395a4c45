package debugfile

import (
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/elffile"
)

// Shared finds the file into which dwz has moved the debug info that a file shares with others. It returns the name
// that it has in a folder of debug files, and its path, or "". root is that of the process.
//
// The link to it is often relative, and gdb is not told where a file really is. gdb checks the build id.
func Shared(file *elffile.File, root string) (name, path string) {
	section := file.ELF().Section(".gnu_debugaltlink")
	if section == nil {
		return "", ""
	}
	data, _ := io.ReadAll(io.LimitReader(section.Open(), unix.PathMax))
	link, buildID, _ := strings.Cut(string(data), "\x00")
	if len(buildID) < 2 {
		return "", ""
	}
	if !filepath.IsAbs(link) {
		realPath, _ := os.Readlink(file.OpenPath())
		link = filepath.Join(filepath.Dir(realPath), link)
	}
	for _, path := range []string{root + link, link} {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return nameByBuildID(hex.EncodeToString([]byte(buildID))), path
		}
	}
	return "", ""
}

func nameByBuildID(id string) string { return ".build-id/" + id[:2] + "/" + id[2:] + ".debug" }
