package debugfile

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"pmprof/driver/internal/elffile"
)

// downloadPatience is how long one download may take.
const downloadPatience = 10 * time.Minute

// FindOrFetch returns the debug file of a module that is known only by its build id, or nil. If the folders have none
// with debug info, it asks debuginfod servers. It can return a file along with the first error of another server.
func (id Identity) FindOrFetch(given, servers []string) (file *elffile.File, err error) {
	if _, notHex := hex.DecodeString(id.BuildID); id.BuildID == "" || notHex != nil {
		return nil, nil
	}
	if found := id.find(given, true); found != nil {
		file = found.File
	}
	for _, server := range servers {
		if file != nil && file.HasDebugInfo() {
			break
		}
		fetched, failure := id.fetch(server)
		err = cmp.Or(err, failure)
		if fetched != nil && file != nil {
			file.Close()
		}
		file = cmp.Or(fetched, file)
	}
	return file, err
}

// fetch downloads the debug file from a debuginfod server, which gdb would do only if it had the module.
// It returns nil if the server has none.
func (id Identity) fetch(server string) (*elffile.File, error) {
	client := http.Client{Timeout: downloadPatience}
	response, err := client.Get(strings.TrimSuffix(server, "/") + "/buildid/" + id.BuildID + "/debuginfo")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, nil
	} else if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", response.Request.URL.Redacted(), response.Status)
	}
	file, err := os.CreateTemp("", "pmprof-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name())
	if _, err := io.Copy(file, response.Body); err != nil {
		_ = file.Close()
		return nil, err
	}
	return id.adopt(file), nil
}
