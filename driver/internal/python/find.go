package python

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"strings"

	"pmprof/driver/internal/module"
)

// exports holds what a module exports of CPython, by name. It is empty for most modules.
type exports map[string]elf.Symbol

// readExports looks only into programs, and into libraries that have Python in their name.
func readExports(m *module.Module) exports {
	if !m.IsNative() || !m.IsProgram() && !isNamedPython(m.Path) {
		return nil
	}
	names := m.ELF().Section(".dynstr")
	if names == nil {
		return nil
	}
	if data, _ := names.Data(); !bytes.Contains(data, []byte("PyCode_Type\x00")) && !bytes.Contains(data, []byte("PyFunction_Type\x00")) {
		return nil
	}
	found := exports{}
	symbols, _ := m.ELF().DynamicSymbols()
	for _, symbol := range symbols {
		switch symbol.Name {
		case "_PyRuntime", "_PyEval_EvalFrameDefault", "Py_GetVersion", "Py_Version", "Py_NewRef", "PyCode_Type", "PyFunction_Type":
			if symbol.Section != elf.SHN_UNDEF {
				found[symbol.Name] = symbol
			}
		}
	}
	return found
}

// isNamedPython is true of python3.12 and libpython3.so, and false of an extension such as _json.cpython-312.so.
func isNamedPython(file string) bool {
	name := path.Base(file)
	return strings.Contains(name, "python") && !strings.Contains(name, ".cpython-")
}

func (e exports) isInterpreter() bool { return e["Py_GetVersion"].Value != 0 }

// readLayout finds out which version a module is, from its file.
func (e exports) readLayout(m *module.Module) (*layout, error) {
	var version [4]byte
	switch {
	case e["Py_Version"].Value != 0: // It came with 3.11.
		m.Read(e["Py_Version"].Value, version[:])
	case e["Py_NewRef"].Value != 0: // It came with 3.10.
		binary.LittleEndian.PutUint32(version[:], 0x030a00f0)
	default:
		return nil, fmt.Errorf("it is older than Python 3.%d", oldestMinor)
	}
	const finalRelease = 0xf
	major, minor := int(version[3]), int(version[2])
	switch {
	case major != 3 || minor < oldestMinor || minor > newestMinor:
		return nil, fmt.Errorf("it is Python %d.%d, and pmprof reads 3.%d to 3.%d", major, minor, oldestMinor, newestMinor)
	case version[0]>>4 != finalRelease:
		return nil, fmt.Errorf("it is a pre-release of Python 3.%d", minor)
	case e["_PyRuntime"].Value == 0:
		return nil, errors.New("it does not export _PyRuntime")
	case minor < 13:
		return fixedLayout(minor), nil
	}
	published := make([]byte, publishedSize)
	m.Read(e["_PyRuntime"].Value, published)
	return publishedLayout(minor, published)
}
