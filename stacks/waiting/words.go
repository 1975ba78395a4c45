package waiting

import (
	"cmp"
	"regexp"
	"strings"

	"pmprof/stacks"
)

// Label returns the frame label that stands for a sample's wait, such as "[lock ledger_lock]" or
// "[runnable]". It is "" for a thread that is on a CPU, or of which nothing is known.
func Label(s *stacks.Sample) string {
	switch {
	case s.Wait != nil && s.Wait.Kind == stacks.WaitFrozen:
		return "[" + Subject(s.Wait) + "]"
	case s.Activity == stacks.Throttled:
		return "[throttled]"
	case s.Activity == stacks.Runnable, s.Activity == stacks.Stopped:
		return "[" + s.Activity.String() + "]"
	case s.Wait != nil:
		return "[" + Subject(s.Wait) + "]"
	case s.Activity == stacks.Uninterruptible:
		return "[disk]"
	}
	return ""
}

var waitLabel = regexp.MustCompile(
	`(?s)^\[(runnable|throttled|stopped|disk|lock|condition|join|child|file|pipe|socket|poll|timer|signal|fault|frozen|other)( .*)?\]$`)

func isWaitLabel(label string) bool {
	return label != stacks.SignalHandler && waitLabel.MatchString(label)
}

// Subject returns the kind of a wait and its object, as in "lock ledger_lock". A wait of no known kind
// goes by its system call if it has no object.
func Subject(wait *stacks.Wait) string {
	object := wait.Object
	if wait.Kind == stacks.WaitOther {
		object = cmp.Or(object, wait.Call)
	}
	return strings.TrimSpace(string(wait.Kind) + " " + object)
}

// IsAddress says whether the object of a wait has no name, and goes by its address.
func IsAddress(object string) bool { return strings.HasPrefix(object, "0x") }

// String returns a holder as "keeper (4122)", or "" for nobody.
func (h Holder) String() string {
	if h.ID == 0 {
		return ""
	}
	return stacks.NameAndID("thread", h.Name, h.ID)
}

// Owner returns the owner of a wait as "keeper (4122)", or "" if it has none.
func Owner(wait *stacks.Wait) string { return Holder{ID: wait.Owner, Name: wait.OwnerName}.String() }

// OwnerOrWaker is Owner, or for a wait without one gives its waker as "keeper (4122), the waker".
func OwnerOrWaker(wait *stacks.Wait) string {
	if wait.Owner == 0 && wait.Waker != 0 {
		return Holder{ID: wait.Waker, Name: wait.WakerName}.String() + ", the waker"
	}
	return Owner(wait)
}

// Describe returns a phrase such as "waits for lock ledger_lock, held by keeper (4122)". It holds the
// target's text, which may not be printable.
func Describe(wait *stacks.Wait) string {
	if wait.Peer != 0 {
		return describeWithoutPeer(wait) + ", with " + Holder{ID: wait.Peer, Name: wait.PeerName}.String() + " at the other end"
	}
	return describeWithoutPeer(wait)
}

func describeWithoutPeer(wait *stacks.Wait) string {
	owner := Owner(wait)
	switch kind := wait.Kind; {
	case kind == stacks.WaitJoin && owner != "":
		return "waits for thread " + owner + " to end"
	case kind == stacks.WaitJoin:
		return "waits for a thread to end"
	case kind == stacks.WaitChild && owner != "":
		return "waits for child " + owner
	case owner != "":
		return "waits for " + Subject(wait) + ", held by " + owner
	case kind == stacks.WaitFrozen:
		return strings.TrimSpace("is frozen with its control group " + wait.Object)
	case kind == stacks.WaitFault:
		return "waits for a page fault"
	case kind == stacks.WaitPoll, kind == stacks.WaitOther:
		text := "waits in " + cmp.Or(wait.Call, "the kernel")
		if wait.Object != "" {
			text += " on " + wait.Object
		}
		return text
	case kind == stacks.WaitFile, kind == stacks.WaitPipe, kind == stacks.WaitSocket:
		return "waits for " + Subject(wait) + ", in " + wait.Call
	case wait.Object == "":
		return "waits for a " + string(kind)
	}
	return "waits for " + Subject(wait)
}
