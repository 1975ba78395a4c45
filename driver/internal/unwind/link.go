package unwind

import (
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/epilogue/arm64"
)

// rowWithLinkRegister is rowWithoutCFI for arm64. There a frame record may lie anywhere in its frame, so
// the frame pointer does not give the caller's stack pointer. Only JITs put the record at the top.
func (w *Walk) rowWithLinkRegister(pc PC, place *Place) *cfi.Row {
	row := place.Inferred
	if place.Generated {
		row = bodyRow
		if !pc.Return {
			row = w.interruptedJITRow(pc.Address)
		}
	}
	if row == nil {
		return nil
	}
	if _, ok := w.leadsToCaller(row); !ok {
		return nil
	}
	return row
}

// interruptedJITRow allows for generated code that has not set up its frame yet, or has taken it down.
func (w *Walk) interruptedJITRow(pc uint64) *cfi.Row {
	if row := arm64.Row(w.code.Bytes, pc, false); row != nil {
		return row
	}
	return bodyRow
}

// returnAddress reads the return address that an inferred row leads to, and changes no register.
func (w *Walk) returnAddress(row *cfi.Row) (address uint64, ok bool) {
	base, ok := w.Register(row.CFA.Register)
	if !ok {
		return 0, false
	}
	if i := slices.IndexFunc(row.Rules, func(rule cfi.Rule) bool { return rule.Column == arch.PC }); i >= 0 {
		address, ok = w.Word(base + uint64(row.CFA.Offset+row.Rules[i].Offset))
	} else {
		address, ok = w.Register(arch.Host.Link)
	}
	return address &^ arch.Host.SignatureBits, ok
}
