package push

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/profiles/v1development"
	"google.golang.org/protobuf/proto"

	"pmprof/stacks"
)

// maxAnswer bounds what is read of a receiver's answer, and maxQuote what is logged of it.
const (
	maxAnswer = 64 << 10
	maxQuote  = 300
)

// receiver is an OTLP/HTTP endpoint.
type receiver struct {
	// name is the URL without all that may be secret.
	name    string
	url     string
	header  http.Header
	gzip    bool
	client  *http.Client
	secrets []string
}

// answer is how one attempt went.
type answer struct {
	// taken says that the receiver has the request. Otherwise it is dropped, unless retry is set.
	taken, retry bool
	// throttled says that the status was 429.
	throttled bool
	// retryAfter is the wait that the receiver asks for, or 0.
	retryAfter time.Duration
	// problem is for the log, and kind is the same for all problems of one sort. Both are "" if there is none.
	problem, kind string
}

// post sends a request once, and judges the answer as the OTLP specification says.
func (r *receiver) post(ctx context.Context, body []byte) answer {
	response, content, err := r.exchange(ctx, body)
	if err != nil {
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		return answer{retry: true, kind: "no answer", problem: r.quote(err.Error()) + "; trying again"}
	}
	code := response.StatusCode
	status := fmt.Sprintf("%d %s", code, http.StatusText(code))
	switch {
	case code/100 == 2:
		return r.judgeSuccess(response.Header, content)
	case code == http.StatusTooManyRequests, code == http.StatusBadGateway, code == http.StatusServiceUnavailable, code == http.StatusGatewayTimeout:
		return answer{retry: true, throttled: code == http.StatusTooManyRequests, retryAfter: retryAfter(response.Header), kind: status, problem: status + "; trying again"}
	}
	problem := status
	if why := explanation(response.Header, content); why != "" {
		problem += ": " + r.quote(why)
	}
	return answer{kind: status, problem: problem + "; such periods are dropped"}
}

func (r *receiver) exchange(ctx context.Context, body []byte) (*http.Response, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url, bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	request.Header = r.header.Clone()
	request.Host = r.header.Get("Host")
	response, err := r.client.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswer)) // the status alone says whether to send again
	return response, content, nil
}

// judgeSuccess looks for a partial success, which must not be retried. The receiver does not say
// which profiles it rejected, so the whole period then counts as dropped.
func (r *receiver) judgeSuccess(header http.Header, content []byte) answer {
	var response collector.ExportProfilesServiceResponse
	// An empty answer is a full success. Parca, and many a proxy, answer any path with a web page.
	if proto.Unmarshal(content, &response) != nil || strings.HasPrefix(header.Get("Content-Type"), "text/html") {
		problem := fmt.Sprintf("the answer (%s) is not that of an OTLP/HTTP receiver; check the URL, as such periods are dropped", r.quote(header.Get("Content-Type")))
		return answer{kind: "not OTLP", problem: problem}
	}
	partial := response.GetPartialSuccess()
	why := r.quote(partial.GetErrorMessage())
	switch rejected := partial.GetRejectedProfiles(); {
	case rejected > 0:
		problem := fmt.Sprintf("the receiver rejected %s: %s", stacks.CountOf(rejected, "profile"), cmp.Or(why, "it gave no reason"))
		return answer{kind: "rejected", problem: problem}
	case why != "":
		return answer{taken: true, kind: "warning", problem: "the receiver warns: " + why}
	}
	return answer{taken: true}
}

// retryAfter reads the header of that name, which holds seconds or a date.
func retryAfter(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(text); err == nil {
		return max(0, time.Until(date))
	}
	return 0
}

// explanation returns the text of a failure. OTLP sends a google.rpc.Status, whose field 2 is its
// message, and a proxy may send plain text.
func explanation(header http.Header, content []byte) string {
	if strings.HasPrefix(header.Get("Content-Type"), "text/plain") {
		return string(content)
	}
	// This message has the same two fields first, which saves a dependency.
	var status collector.ExportProfilesPartialSuccess
	_ = proto.Unmarshal(content, &status)
	return status.GetErrorMessage()
}

// quote makes a text from outside fit for the log. A receiver may repeat the credentials that it refuses.
func (r *receiver) quote(text string) string {
	for _, secret := range r.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return strings.TrimSpace(stacks.Printable(text[:min(len(text), maxQuote)]))
}

// pack encodes a request as the receiver is to get it.
func (r *receiver) pack(m proto.Message) ([]byte, error) {
	body, err := proto.Marshal(m)
	if err != nil || !r.gzip {
		return body, err
	}
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	_, err = zip.Write(body)
	err = cmp.Or(err, zip.Close())
	return packed.Bytes(), err
}
