package stacks

// ReadWarning is the error of a reader that had to leave out a part of its file. The rounds that
// it delivered and the Info that it returns are good.
type ReadWarning string

func (w ReadWarning) Error() string { return string(w) }
