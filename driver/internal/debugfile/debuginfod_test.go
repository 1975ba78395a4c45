package debugfile

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pmprof/driver/internal/elffile"
	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func TestServers(t *testing.T) {
	t.Setenv("DEBUGINFOD_URLS", " https://a ima:enforcing https://b/\nima:future file:///c ima:ignore d:8002 ")
	want := []Server{{"https://a", false}, {"https://b/", true}, {"file:///c", true}, {"http://d:8002", false}}
	if got := Servers(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestFetch(t *testing.T) {
	program := testproc.Build(t, testproc.Source("shapes.c"))
	content := must(os.ReadFile(program))
	file := must(elffile.New(program, must(os.Open(program))))
	defer file.Close()
	folder := filepath.Join(t.TempDir(), "debug files")
	certificates := t.TempDir()
	t.Setenv("DEBUGINFOD_IMA_CERT_PATH", "/nonexistent:"+certificates)

	curve := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	stranger := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	prime := must(rsa.GenerateKey(rand.Reader, 1024))
	certificate := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, curve.Public(), curve))
	publicKey := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(prime.Public()))})
	served := filepath.Join(folder, "buildid", file.BuildID)
	if err := errors.Join(os.MkdirAll(served, 0o700), os.WriteFile(served+"/debuginfo", content, 0o600),
		os.WriteFile(certificates+"/a.der", certificate, 0o600), os.WriteFile(certificates+"/b.pem", publicKey, 0o600)); err != nil {
		t.Fatal(err)
	}
	serve := func(key crypto.Signer, signed []byte) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if key != nil {
				digest := sha256.Sum256(signed)
				signature := must(key.Sign(rand.Reader, digest[:], crypto.SHA256))
				w.Header().Set("X-DEBUGINFOD-IMASIGNATURE", fmt.Sprintf("030204aabbccdd%04x%x", len(signature), signature))
			}
			http.ServeFile(w, r, folder+r.URL.Path)
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	local := "file://" + strings.ReplaceAll(folder, " ", "%20")
	for name, c := range map[string]struct {
		server Server
		taken  bool
	}{
		"a folder":                    {Server{local, false}, true},
		"a folder, enforcing":         {Server{local, true}, false},
		"unsigned":                    {Server{serve(nil, nil) + "/", false}, true},
		"unsigned, enforcing":         {Server{serve(nil, nil), true}, false},
		"signed with ECDSA":           {Server{serve(curve, content), true}, true},
		"signed with RSA":             {Server{serve(prime, content), true}, true},
		"signed by a stranger":        {Server{serve(stranger, content), true}, false},
		"changed after it was signed": {Server{serve(curve, content[1:]), true}, false},
	} {
		got, err := Identity{BuildID: file.BuildID}.FindOrFetch(nil, []Server{c.server})
		if (got != nil) != c.taken || (err == nil) != c.taken {
			t.Errorf("%s: got a file: %v, and the error %v", name, got != nil, err)
		}
		if got != nil {
			got.Close()
		}
	}
}
