// Package redact keeps passwords and tokens out of the command lines that pmprof shows and saves: those of
// the sampled processes, and its own, whose --push may hold credentials.
package redact

import (
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

const hidden = "***"

// secretEndings end the names of options and variables whose values are secret, such as --password,
// --requirepass, PGPASSWORD and -Dstore.api_key.
var secretEndings = []string{
	"password", "passwd", "pass", "passphrase", "pwd", "secret", "token", "credentials", "masterauth",
	"apikey", "api-key", "api_key", "secret-key", "secret_key", "access-key", "access_key",
}

var (
	urlPassword = regexp.MustCompile(`(://[^/:@]*:).*@`)
	// A parameter of a URL or of a connection string.
	secretParameter = regexp.MustCompile(`(?i)([?&;,=][\w.-]*(?:` + strings.Join(secretEndings, "|") + `)=)[^&;]*`)
	// These clients take a password as -pSECRET. Their servers, whose names end in d, do not.
	mysqlClient = regexp.MustCompile(`^(mysql|mariadb|mariabackup|xtrabackup)(.*[^d])?$`)
)

// Command returns a command line with *** in place of each secret. Of the URL of --push it leaves only
// the scheme and the host.
func Command(command []string) []string {
	redacted := slices.Clone(command)
	var afterMySQL, afterRedis bool
	previous := ""
	for i, arg := range command {
		name, value, assigns := strings.Cut(arg, "=")
		switch {
		case previous == "--push":
			redacted[i] = schemeAndHost(arg)
		case name == "--push" && assigns:
			redacted[i] = name + "=" + schemeAndHost(value)
		case takesSecret(previous) && !strings.HasPrefix(arg, "--"), afterRedis && previous == "-a":
			redacted[i] = hidden
		case afterMySQL && strings.HasPrefix(arg, "-p") && arg != "-p":
			redacted[i] = "-p" + hidden
		case assigns && isSecret(name) && !strings.ContainsAny(name, " \t\n"):
			redacted[i] = name + "=" + hidden
		case strings.ContainsAny(arg, " \t\n"): // It may be a script for a shell.
			redacted[i] = Line(arg)
		case assigns || strings.Contains(arg, "://"):
			redacted[i] = secretParameter.ReplaceAllString(urlPassword.ReplaceAllString(arg, "${1}"+hidden+"@"), "${1}"+hidden)
		}
		program := path.Base(arg)
		afterMySQL = afterMySQL || mysqlClient.MatchString(program)
		afterRedis = afterRedis || program == "redis-cli" || program == "redis-benchmark"
		previous = arg
	}
	return redacted
}

// Line is Command for words that are joined by spaces.
func Line(line string) string {
	words := strings.Fields(line)
	redacted := Command(words)
	if slices.Equal(words, redacted) {
		return line
	}
	var kept []string
	for i := 0; i < len(words); i++ {
		kept = append(kept, redacted[i])
		if redacted[i] != words[i] {
			i += quotedRest(words[i], words[i+1:])
		}
	}
	return strings.Join(kept, " ")
}

// quotedRest counts the following words that belong to a quotation which the word leaves open.
func quotedRest(word string, following []string) int {
	at := strings.IndexAny(word, `'"`)
	if at < 0 || strings.Count(word, word[at:at+1])%2 == 0 {
		return 0
	}
	return 1 + slices.IndexFunc(following, func(next string) bool { return strings.Contains(next, word[at:at+1]) })
}

func isSecret(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(secretEndings, func(ending string) bool { return strings.HasSuffix(name, ending) })
}

// takesSecret reports whether an argument is an option whose secret value is the next argument.
func takesSecret(arg string) bool {
	return strings.HasPrefix(arg, "-") && !strings.Contains(arg, "=") && isSecret(arg)
}

func schemeAndHost(address string) string {
	if !strings.Contains(address, "://") && !strings.Contains(address, "@") { // Other programs have a --push too.
		return address
	}
	u, err := url.Parse(address)
	if err != nil || u.User == nil && strings.Contains(address, "@") {
		return hidden
	}
	return u.Scheme + "://" + u.Host
}
