package push

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"pmprof/internal/message"
)

const (
	// standardPath is where receivers take profiles while that signal is in development.
	standardPath   = "/v1development/profiles"
	defaultTimeout = 10 * time.Second
)

// setting returns the variable OTEL_EXPORTER_OTLP_PROFILES_NAME, or else OTEL_EXPORTER_OTLP_NAME.
func setting(name string) (variable, value string) {
	variable = "OTEL_EXPORTER_OTLP_PROFILES_" + name
	if os.Getenv(variable) == "" {
		variable = "OTEL_EXPORTER_OTLP_" + name
	}
	return variable, strings.TrimSpace(os.Getenv(variable))
}

// newReceiver reads the URL and the environment. No error repeats either, since they can hold credentials.
func newReceiver(text string) (*receiver, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User == nil && strings.Contains(text, "@") {
		return nil, message.Misuse("--push needs a URL such as http://localhost:4318; write any @, /, ? or # of a password with %%, as %%40")
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = standardPath
	}
	r := &receiver{name: u.Scheme + "://" + u.Host, header: http.Header{}}
	if err := r.readHeaders(); err != nil {
		return nil, err
	}
	r.takeCredentials(u)
	r.url = u.String()
	r.header.Set("Content-Type", "application/x-protobuf")
	r.header.Set("User-Agent", cmp.Or(r.header.Get("User-Agent"), "pmprof"))
	switch variable, value := setting("COMPRESSION"); strings.ToLower(value) {
	case "gzip":
		r.gzip = true
		r.header.Set("Content-Encoding", "gzip")
	case "", "none":
	default:
		return nil, fmt.Errorf("%s is %q; choose gzip or none", variable, value)
	}
	r.client, err = newClient()
	return r, err
}

func (r *receiver) readHeaders() error {
	variable, list := setting("HEADERS")
	headers, err := parsePairs(variable, list)
	for name, value := range headers {
		if !headerName.MatchString(name) || strings.ContainsFunc(value, unicode.IsControl) {
			return fmt.Errorf("%s has a name or a value that HTTP does not allow", variable)
		}
		r.header.Set(name, value)
		r.addSecrets(value, value[strings.LastIndex(value, " ")+1:]) // the token in "Bearer TOKEN"
	}
	return err
}

var headerName = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

// takeCredentials moves the URL's user and password into a header, and notes all of it that may be secret.
func (r *receiver) takeCredentials(u *url.URL) {
	if u.User != nil {
		password, _ := u.User.Password()
		encoded := base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))
		r.header.Set("Authorization", "Basic "+encoded)
		r.addSecrets(encoded, cmp.Or(password, u.User.Username()))
		u.User = nil
	}
	r.addSecrets(u.RawQuery)
	for _, values := range u.Query() {
		r.addSecrets(values...)
	}
	if u.Path != standardPath {
		r.addSecrets(u.Path, u.EscapedPath())
	}
}

func (r *receiver) addSecrets(secrets ...string) {
	const shortest = 4 // hiding a value such as 1 would only garble the log
	for _, secret := range secrets {
		if len(secret) >= shortest {
			r.secrets = append(r.secrets, secret)
		}
	}
	slices.SortFunc(r.secrets, func(a, b string) int { return len(b) - len(a) }) // one may hold another
}

func newClient() (*http.Client, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	var err error
	if transport.TLSClientConfig, err = readTLS(); err != nil {
		return nil, err
	}
	client := &http.Client{
		Transport: transport, Timeout: defaultTimeout,
		// A redirect would hand the credentials and the stacks to a host that the user did not name.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	if variable, value := setting("TIMEOUT"); value != "" {
		milliseconds, err := strconv.ParseUint(value, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("%s is %q; give a number of milliseconds", variable, value)
		}
		client.Timeout = time.Duration(milliseconds) * time.Millisecond
	}
	return client, nil
}

func readTLS() (*tls.Config, error) {
	config := new(tls.Config)
	if variable, path := setting("CERTIFICATE"); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", variable, err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s: %s holds no certificate in PEM format", variable, path)
		}
	}
	certificateVariable, certificate := setting("CLIENT_CERTIFICATE")
	keyVariable, key := setting("CLIENT_KEY")
	if certificate != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil { // the path is left out, in case someone has put the key itself there
			return nil, fmt.Errorf("%s and %s must name two PEM files: %w", certificateVariable, keyVariable, message.WithoutPath(err))
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// parsePairs reads a variable such as "tenant=a,authorization=Bearer%20b".
func parsePairs(variable, list string) (map[string]string, error) {
	pairs := map[string]string{}
	for i, pair := range strings.Split(list, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, encoded, found := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		if !found || key == "" || err != nil {
			return nil, fmt.Errorf("%s: write entry %d as KEY=VALUE, with %%2C for a comma and %%25 for a %%", variable, i+1)
		}
		pairs[key] = value
	}
	return pairs, nil
}

// parseLabels returns the attributes that the user gives to all profiles. The flags go before the environment.
func parseLabels(flags []string) (map[string]string, error) {
	const variable = "OTEL_RESOURCE_ATTRIBUTES"
	labels, err := parsePairs(variable, os.Getenv(variable))
	if err != nil {
		return nil, err
	}
	if service := os.Getenv("OTEL_SERVICE_NAME"); service != "" {
		labels["service.name"] = service
	}
	for _, pair := range flags {
		key, value, found := strings.Cut(pair, "=")
		if !found || key == "" {
			return nil, message.Misuse("--label %q: write it as KEY=VALUE", pair)
		}
		labels[key] = value
	}
	return labels, nil
}
