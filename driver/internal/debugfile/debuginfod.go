package debugfile

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"pmprof/driver/internal/elffile"
)

// downloadPatience is how long one download may take.
const downloadPatience = 10 * time.Minute

// Server is a debuginfod server, or a file:// folder that is laid out like one.
type Server struct {
	URL string
	// Enforcing says that only files with a valid IMA signature may be taken from it.
	Enforcing bool
}

// Servers reads $DEBUGINFOD_URLS. A word that starts with "ima:" sets the policy for the servers after it:
//
//	ima:enforcing https://debuginfod.fedoraproject.org/ ima:ignore file:///srv/debuginfod
func Servers() (servers []Server) {
	enforcing := false
	for word := range strings.FieldsSeq(os.Getenv("DEBUGINFOD_URLS")) {
		switch {
		case word == "ima:enforcing":
			enforcing = true
		case word == "ima:ignore":
			enforcing = false
		case strings.HasPrefix(word, "ima:"): // elfutils skips a policy that it does not know.
		case strings.Contains(word, ":/"):
			servers = append(servers, Server{word, enforcing})
		default:
			servers = append(servers, Server{"http://" + word, enforcing})
		}
	}
	return servers
}

// FindOrFetch returns the debug file of a module that is known only by its build id, or nil. If the folders have none
// with debug info, it asks debuginfod servers. It can return a file along with the first error of another server.
func (id Identity) FindOrFetch(given []string, servers []Server) (file *elffile.File, err error) {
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

// fetch returns nil if the server does not have the debug file.
func (id Identity) fetch(server Server) (*elffile.File, error) {
	address, err := url.Parse(server.URL)
	if err != nil {
		return nil, errors.Unwrap(err) // The URL may hold a password.
	}
	address = address.JoinPath("buildid", id.BuildID, "debuginfo")
	switch {
	case address.Scheme == "file" && server.Enforcing:
		return nil, fmt.Errorf("%s gives no signatures, and ima:enforcing asks for one", server.URL)
	case address.Scheme == "file":
		return id.open(address.Path), nil
	}
	client := http.Client{Timeout: downloadPatience}
	response, err := client.Get(address.String())
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, nil
	} else if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", address.Redacted(), response.Status)
	}
	file, err := os.CreateTemp("", "pmprof-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name())
	size, err := io.Copy(file, response.Body)
	if err == nil && server.Enforcing {
		err = checkSignature(io.NewSectionReader(file, 0, size), response.Header.Get("X-Debuginfod-Imasignature"))
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", address.Redacted(), err)
	}
	return id.adopt(file), nil
}
