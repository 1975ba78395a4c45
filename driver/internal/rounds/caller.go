package rounds

import "pmprof/driver/internal/module"

// Caller returns the site that called the innermost function, or nil if that is not known yet or at all.
func (r *Reading) Caller() *module.Site {
	if !r.IsFinished() || r.result.Addresses == nil || len(r.result.Addresses.Sites) < 2 {
		return nil
	}
	return r.result.Addresses.Sites[1]
}
